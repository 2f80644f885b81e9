/* Finds NumPy's inner loop for a function and its operands, once, and remembers it. */
#ifndef TL_PYTHON_UFUNCS_H
#define TL_PYTHON_UFUNCS_H

#include "core/functions.h"
#include "python/base/dtypes.h"
#include "python/base/work.h"
#include "python/math/function_table.h"

enum { TL_MAX_INPUTS = TL_MAX_OPERANDS - 1 };
enum { TL_ALL_FLAGS = FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID };

/* What promotion knows of an operand: its dtype, or else which kind of Python number it is. */
enum { TL_PYTHON_INT = TL_DTYPE_COUNT, TL_PYTHON_FLOAT, TL_PYTHON_COMPLEX, TL_OPERAND_TYPES };

typedef struct {
    const char *name, *ufunc;
    int inputs, traits;
} tl_py_function_info;

extern const tl_py_function_info tl_py_functions[TL_FUNCTION_COUNT];

/* How one function is computed for one combination of operand types. */
typedef struct tl_py_dispatch {
    tl_function function; /* its loop is NULL if only the ufunc itself can do the work */
    tl_dtype result;
    tl_dtype numbers[TL_MAX_INPUTS]; /* what a Python number in each place is converted to */
    bool may_raise;                  /* unless the second input is known not to be negative */
    int watched;                     /* the FE_* flags to report */
    tl_loop_context context;         /* of a loop of our own */
} tl_py_dispatch;

/* Good for as long as the module lives. May run Python code. At least one of `types` is a dtype. */
const tl_py_dispatch *tl_py_find_dispatch(tl_py_state *state, tl_py_function function,
                                          const int *types);

void tl_py_free_dispatches(tl_py_state *state);

PyObject *tl_py_ufunc(tl_py_state *state, tl_py_function function);

#endif
