/* The module's state, and how a file adds its functions, methods and types to the module. */
#ifndef TL_PYTHON_STATE_H
#define TL_PYTHON_STATE_H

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

/* CPython fixes the signatures of methods and slots, whatever they use. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

typedef struct {
    /* Strong references only, up to `dispatches`: the module visits and clears them as one array.
     */
    PyTypeObject *tensor_type, *pin_type, *info_type, *table_type, *plan_type;
    PyTypeObject *pieces_type, *index_type, *builder_type;
    PyTypeObject *descriptor_type, *record_type; /* tensorlib.Record, once Python has given it */
    PyObject *format_error, *copy_error, *copy_warning, *axis_error, *complex_warning;
    PyObject *numpy, *counter_type, *copy_mode, *from_pickle, *dispatch_owners;
    PyObject *decompress;                  /* once Python has given it */
    PyObject *metadata_name;               /* "_metadata" */
    PyObject *repr_class, *hooks;          /* made on first use */
    PyArray_Descr *descrs[TL_DTYPE_COUNT]; /* those of ml_dtypes are NULL until first used */

    const struct tl_py_dispatch ***dispatches; /* by function, then by the types of the operands */
} tl_py_state;

/* What one file adds to the Tensor type and to the module. Each list ends with a zeroed entry.
 * Only module.c refers to a family, so no header declares one. */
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
static inline bool tl_py_add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type) {
    spec->flags |= Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE;
    *type = (PyTypeObject *)PyType_FromModuleAndSpec(module, spec, NULL);
    return *type && PyModule_AddType(module, *type) == 0;
}

#endif
