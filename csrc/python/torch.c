/* What a PyTorch tensor needs before DLPack can carry it faithfully. */
#include "python/convert.h"

int tl_py_is_torch(PyObject *object) {
    PyObject *torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    PyObject *type = torch ? PyObject_GetAttrString(torch, "Tensor") : NULL;
    if (!type) {
        if (torch && !PyErr_ExceptionMatches(PyExc_AttributeError)) return -1;
        PyErr_Clear();
        return 0;
    }
    int is_torch = PyType_Check(type) && PyObject_TypeCheck(object, (PyTypeObject *)type);
    Py_DECREF(type);
    return is_torch;
}

/* Uses up `answer`, the result of a call. */
static int truth_of(PyObject *answer) {
    int truth = answer ? PyObject_IsTrue(answer) : -1;
    Py_XDECREF(answer);
    return truth;
}

/* Conjugation and negation can be flags on a tensor. DLPack refuses the one and drops the other. */
static int has_lazy_sign(PyObject *tensor) {
    int conjugated = truth_of(PyObject_CallMethod(tensor, "is_conj", NULL));
    return conjugated ? conjugated : truth_of(PyObject_CallMethod(tensor, "is_neg", NULL));
}

static int is_on_cpu(PyObject *tensor) {
    return truth_of(PyObject_GetAttrString(tensor, "is_cpu"));
}

static bool apply(PyObject **tensor, const char *method) {
    Py_SETREF(*tensor, PyObject_CallMethod(*tensor, method, NULL));
    return *tensor != NULL;
}

/* PyTorch frees a storage's memory when it grows, whoever else uses it, unless numpy() was called
 * on it. That call is made on an empty byte view, since it refuses some dtypes. */
static bool forbid_growth(PyObject *tensor) {
    PyObject *torch = PyImport_ImportModule("torch");
    PyObject *uint8 = torch ? PyObject_GetAttrString(torch, "uint8") : NULL;
    PyObject *view = uint8 ? PyObject_CallMethod(tensor, "as_strided", "(i)(i)", 0, 1) : NULL;
    if (view) Py_SETREF(view, PyObject_CallMethod(view, "view", "O", uint8));
    bool ok = view && apply(&view, "numpy");
    Py_XDECREF(view);
    Py_XDECREF(uint8);
    Py_XDECREF(torch);
    return ok;
}

static bool prepare(tl_py_import *import, PyObject **tensor, bool bring_to_cpu) {
    if (!apply(tensor, "detach")) return false;
    int lazy = has_lazy_sign(*tensor), on_cpu = lazy < 0 ? -1 : is_on_cpu(*tensor);
    if (on_cpu < 0) return false;
    if (!on_cpu && !bring_to_cpu)
        return tl_py_fail(PyExc_BufferError,
                          "%s: the PyTorch tensor is not on the CPU. Use its "
                          "cpu() first",
                          import->function);
    if (!on_cpu && !(tl_py_permit_copy(import, "it is not on the CPU") && apply(tensor, "cpu")))
        return false;
    return !lazy || (tl_py_permit_copy(import, "its conjugation or negation is still pending") &&
                     apply(tensor, "resolve_conj") && apply(tensor, "resolve_neg"));
}

tl_tensor *tl_py_import_torch(tl_py_import *import, PyObject *tensor, bool bring_to_cpu) {
    Py_INCREF(tensor);
    tl_tensor *result =
        prepare(import, &tensor, bring_to_cpu) ? tl_py_import_dlpack(import, tensor, false) : NULL;
    if (result && tl_py_import_lasts(import) && !forbid_growth(tensor)) Py_CLEAR(result);
    Py_XDECREF(tensor);
    return result;
}

PyObject *tl_py_torch_identity(PyObject *tensor) {
    static const char *const attributes[] = {"device", "dtype", "shape"};
    static const char *const methods[] = {"data_ptr", "stride", "is_conj", "is_neg"};
    enum { ATTRIBUTES = 3, PARTS = 7 };
    int lazy = has_lazy_sign(tensor), on_cpu = lazy < 0 ? -1 : is_on_cpu(tensor);
    if (on_cpu < 0) return NULL;
    if (on_cpu && !lazy) Py_RETURN_NONE;
    PyObject *parts = PyList_New(0);
    for (int i = 0; parts && i < PARTS; i++) {
        PyObject *part = i < ATTRIBUTES
                             ? PyObject_GetAttrString(tensor, attributes[i])
                             : PyObject_CallMethod(tensor, methods[i - ATTRIBUTES], NULL);
        if (!part || PyList_Append(parts, part) < 0) Py_CLEAR(parts);
        Py_XDECREF(part);
    }
    if (parts) Py_SETREF(parts, PyList_AsTuple(parts));
    return parts;
}
