#include "python/exchange/foreign.h"

#include "python/base/hooks.h"
#include "python/exchange/dlpack.h"
#include "python/exchange/ndarray.h"
#include "python/exchange/torch.h"

/* _math/foreign.py knows where another library's __array__ drops a mask or garbles a null. */
static PyObject *array_from_method(tl_py_import *import, PyObject *object) {
    PyObject *arguments[] = {import->hint == TL_NO_DTYPE
                                 ? Py_None
                                 : (PyObject *)tl_py_descr(import->state, import->hint),
                             import->mode == TL_COPY_NEVER ? Py_False : Py_True};
    PyObject *array = arguments[0]
                          ? tl_py_call_hook(import->state, "to_array", object, arguments, 2, NULL)
                          : NULL;
    import->refused = !array;
    return array;
}

/* NumPy knows buffer formats and the array interfaces. It would take bytes for a string. */
static tl_tensor *import_through_numpy(tl_py_import *import, PyObject *object) {
    PyObject *source = PyBytes_Check(object) ? PyMemoryView_FromObject(object) : Py_NewRef(object);
    if (!source) return NULL;
    PyObject *array = PyObject_HasAttrString(source, "__array__")
                          ? array_from_method(import, source)
                          : PyArray_FromAny(source, NULL, 0, 0, 0, NULL);
    tl_tensor *tensor = NULL;
    if (array && PyArray_Check(array))
        tensor = tl_py_import_ndarray(import, (PyArrayObject *)array);
    else if (array)
        PyErr_Format(PyExc_TypeError, "numpy.array returned a %.100s", Py_TYPE(array)->tp_name);
    Py_XDECREF(array);
    Py_DECREF(source);
    return tensor;
}

bool tl_py_offers_array(PyObject *object) {
    return PyObject_CheckBuffer(object) || PyObject_HasAttrString(object, "__array__") ||
           PyObject_HasAttrString(object, "__array_interface__") ||
           PyObject_HasAttrString(object, "__array_struct__");
}

tl_tensor *tl_py_import_foreign(tl_py_import *import, PyObject *object) {
    int is_torch = tl_py_is_torch(object);
    if (is_torch) return is_torch < 0 ? NULL : tl_py_import_torch(import, object);
    bool has_fallback = tl_py_offers_array(object);
    if (PyObject_HasAttrString(object, "__dlpack__")) {
        tl_tensor *tensor = tl_py_import_dlpack(import, object, !has_fallback);
        bool was_declined =
            !tensor && !PyErr_ExceptionMatches(import->state->copy_error) &&
            (PyErr_ExceptionMatches(PyExc_BufferError) || PyErr_ExceptionMatches(PyExc_TypeError));
        if (!was_declined || !has_fallback) return tensor;
        PyErr_Clear();
    }
    return has_fallback ? import_through_numpy(import, object) : NULL;
}
