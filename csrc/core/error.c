#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>

void tl_error_set(tl_error *error, tl_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error->status = status;
    error->os_errno = 0;
    error->item = -1;
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
}

tl_tuple_text tl_tuple(int count, const int64_t *numbers) {
    tl_tuple_text tuple = {"("};
    const size_t room = sizeof tuple.text, longest_step = sizeof ", -9223372036854775808, ...)";
    size_t used = 1;
    int shown = 0;
    for (; shown < count && used + longest_step <= room; shown++)
        used += (size_t)snprintf(tuple.text + used, room - used, "%s%lld", shown ? ", " : "",
                                 (long long)numbers[shown]);
    const char *end = count == 1 ? ",)" : ")";
    snprintf(tuple.text + used, room - used, "%s", shown < count ? ", ...)" : end);
    return tuple;
}
