#include "python/base/work.h"

bool tl_py_report_flags(const char *operation, int flags) {
    const int errors = (flags & FE_DIVBYZERO ? NPY_FPE_DIVIDEBYZERO : 0) |
                       (flags & FE_OVERFLOW ? NPY_FPE_OVERFLOW : 0) |
                       (flags & FE_UNDERFLOW ? NPY_FPE_UNDERFLOW : 0) |
                       (flags & FE_INVALID ? NPY_FPE_INVALID : 0);
    return PyUFunc_GiveFloatingpointErrors(operation, errors) == 0;
}

bool tl_py_warn_of_cast(tl_py_state *state, tl_dtype to, tl_dtype from) {
    const char kind = tl_dtypes[to].kind;
    return tl_dtypes[from].kind != 'c' || kind == 'c' || kind == 'b' ||
           PyErr_WarnEx(state->complex_warning,
                        "Casting complex values to real discards the imaginary part", 1) == 0;
}
