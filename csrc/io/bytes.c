#include "io/bytes.h"

#include <stdlib.h>

#include "core/layout.h"

bool tl_bytes_grow(tl_bytes *bytes, int64_t more) {
    int64_t capacity = tl_max(tl_max(bytes->size + more, 2 * bytes->capacity), 256);
    char *data = realloc(bytes->data, (size_t)capacity);
    if (!data) {
        bytes->out_of_memory = true;
        return false;
    }
    bytes->data = data;
    bytes->capacity = capacity;
    return true;
}

void tl_bytes_free(tl_bytes *bytes) {
    free(bytes->data);
    *bytes = (tl_bytes){0};
}
