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
#include "core/lock.h"

#if defined(Py_GIL_DISABLED) != TL_FREE_THREADED
#error "TL_FREE_THREADED must be defined for free-threaded Python, and only for that"
#endif

/* CPython fixes the signatures of methods and slots, whatever they use. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

typedef struct {
    /* Strong references only, up to `dispatches`: the module visits and clears them as one array.
     */
    PyTypeObject *tensor_type, *pin_type, *info_type, *table_type, *plan_type;
    PyTypeObject *pieces_type, *index_type, *builder_type;
    PyTypeObject *descriptor_type;
    PyObject *format_error, *copy_error, *copy_warning, *axis_error, *complex_warning;
    PyObject *numpy, *counter_type, *copy_mode, *from_pickle, *dispatch_owners;
    PyObject *metadata_name, *implementation_name; /* "_metadata" and "_implementation" */
    PyObject *matmul, *dot;                        /* NumPy's */
    PyObject *ufunc_numbers;                       /* a dict from NumPy's ufuncs to our functions */
    PyObject *hooks;                               /* a dict of those that have been called */

    /* For methods/random.c, guarded by TL_PY_LOCK(module). */
    PyObject *choose_generator, *default_source;

    /* These are set later, by TL_PY_PUBLISH. */
    TL_ATOMIC(PyTypeObject *) record_type;             /* once Python has given it */
    TL_ATOMIC(PyObject *) decompress;                  /* the same */
    TL_ATOMIC(PyObject *) repr_class;                  /* on first use */
    TL_ATOMIC(PyArray_Descr *) descrs[TL_DTYPE_COUNT]; /* those of ml_dtypes on first use */

    struct tl_py_dispatches *dispatches;
} tl_py_state;

/* TL_PY_PUBLISH stores a strong reference in the state. Without the GIL another thread may be using
 * the one that it replaces, so that is never released.
 *
 * TL_PY_LOCK gives the rest of the block what the GIL would: no other thread changes `object`, a
 * list, a dict or one of ours, until this one runs Python code or waits. */
#if TL_FREE_THREADED
#define TL_PY_PUBLISH(place, object) ((place) = (object))
#define TL_PY_LOCK(object)                                                                         \
    __attribute__((cleanup(PyCriticalSection_End))) PyCriticalSection section;                     \
    PyCriticalSection_Begin(&section, (PyObject *)(object))
#else
#define TL_PY_PUBLISH(place, object) Py_XSETREF(place, object)
#define TL_PY_LOCK(object) (void)0
#endif

/* `container` for reading its items at leisure. Without the GIL, a list or a dict is copied. */
static inline PyObject *tl_py_steady_items(PyObject *container) {
    if (TL_FREE_THREADED && PyList_Check(container))
        return PyList_GetSlice(container, 0, PY_SSIZE_T_MAX);
    if (TL_FREE_THREADED && PyDict_CheckExact(container)) return PyDict_Copy(container);
    return Py_NewRef(container);
}

/* A new reference, or NULL with no exception. */
static inline PyObject *tl_py_dict_item(PyObject *dict, const char *key) {
#if TL_FREE_THREADED
    PyObject *item;
    if (PyDict_GetItemStringRef(dict, key, &item) < 0) PyErr_Clear();
    return item;
#else
    return Py_XNewRef(PyDict_GetItemString(dict, key));
#endif
}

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
