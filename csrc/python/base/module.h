/* What all of the binding shares: the module's state, and the way in and out of the core. */
#ifndef TL_PYTHON_MODULE_H
#define TL_PYTHON_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL tl_py_numpy_api
#define PY_UFUNC_UNIQUE_SYMBOL tl_py_ufunc_api
#ifndef TL_PY_DEFINE_NUMPY_API
#define NO_IMPORT_ARRAY
#define NO_IMPORT_UFUNC
#endif
#include <numpy/arrayobject.h>
#include <numpy/ufuncobject.h>

#include "core/layout.h"
#include "python/math/function_table.h"

/* CPython fixes the signatures of methods and slots, whatever they use. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

typedef struct {
    /* Strong references only, up to `recipes`: the module visits and clears them as one array. */
    PyTypeObject *tensor_type, *pin_type, *image_type, *index_type, *entries_type, *builder_type;
    PyTypeObject *descriptor_type, *record_type; /* tensorlib.Record, once Python has given it */
    PyObject *format_error, *copy_error, *copy_warning, *axis_error, *complex_warning;
    PyObject *numpy, *counter_type, *copy_mode, *from_pickle, *recipe_owners;
    PyObject *metadata_name;               /* "_metadata" */
    PyObject *repr_class, *hooks;          /* made on first use */
    PyArray_Descr *descrs[TL_DTYPE_COUNT]; /* those of ml_dtypes are NULL until first used */

    const struct tl_py_recipe **recipes[TL_FUNCTION_COUNT]; /* by the types of the operands */
} tl_py_state;

/* What one file adds to the Tensor type and to the module. Each list ends with a zeroed entry. */
typedef struct {
    const PyMethodDef *methods;
    const PyGetSetDef *properties;
    const PyType_Slot *slots;
    PyMethodDef *functions;
    bool (*init)(PyObject *module, tl_py_state *state);
} tl_py_family;

/* The parameters of a METH_FASTCALL | METH_KEYWORDS function, after `self`. */
#define TL_PY_ARGS PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames
#define TL_PY_CAST(function) ((PyCFunction)(void (*)(void))(function))
#define TL_PY_FAST(function) TL_PY_CAST(function), METH_FASTCALL | METH_KEYWORDS
#define TL_PY_NOARGS(function) TL_PY_CAST(function), METH_NOARGS
#define TL_PY_ONEARG(function) TL_PY_CAST(function), METH_O

/* Creates an immutable type and adds it to the module. */
bool tl_py_add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type);

/* Raises the exception for a core error. Returns NULL. */
void *tl_py_raise(tl_py_state *state, const tl_error *error);

/* PyErr_Format with C's conversions. Returns NULL. */
void *tl_py_fail(PyObject *type, const char *format, ...)
    __attribute__((format(printf, 2, 3), cold));

/* For recursive functions. Raises RecursionError if the thread's stack is nearly used up. */
bool tl_py_check_stack(void);

/* Clears the pending exception and returns it. */
PyObject *tl_py_take_exception(void);

/* A stretch of work without the GIL. Passing `interrupt` to the core lets Ctrl-C stop it. */
typedef struct {
    tl_interrupt interrupt;
    PyThreadState *thread;
} tl_py_unlocked;

/* The GIL is kept if the work, in bytes, is too little to be worth letting go of it. */
static inline bool tl_py_releases_gil(int64_t nbytes) { return nbytes >= 128 << 10; }
void tl_py_release_gil(tl_py_unlocked *unlocked, int64_t nbytes);
void tl_py_take_gil(tl_py_unlocked *unlocked);

/* An uninitialised bytes object that is quick to fill. */
PyObject *tl_py_new_bytes(int64_t nbytes);

#endif
