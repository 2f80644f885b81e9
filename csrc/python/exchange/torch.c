#include "python/exchange/torch.h"

#include "python/exchange/dlpack.h"

int tl_py_is_torch(PyObject *object) {
    PyObject *torch = tl_py_dict_item(PyImport_GetModuleDict(), "torch");
    if (!torch) return 0;
    PyObject *type = PyObject_GetAttrString(torch, "Tensor");
    Py_DECREF(torch);
    if (!type) {
        if (!PyErr_ExceptionMatches(PyExc_AttributeError)) return -1;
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
static bool forbid_growth(PyObject *torch, PyObject *tensor) {
    PyObject *uint8 = PyObject_GetAttrString(torch, "uint8");
    PyObject *view = uint8 ? PyObject_CallMethod(tensor, "as_strided", "(i)(i)", 0, 1) : NULL;
    if (view) Py_SETREF(view, PyObject_CallMethod(view, "view", "O", uint8));
    bool ok = view && apply(&view, "numpy");
    Py_XDECREF(view);
    Py_XDECREF(uint8);
    return ok;
}

/* Returns 1 if two objects have the same object as an attribute, 0 if not, or -1. */
static int have_same(PyObject *a, const char *name, PyObject *b, const char *other_name) {
    PyObject *first = PyObject_GetAttrString(a, name);
    PyObject *second = first ? PyObject_GetAttrString(b, other_name) : NULL;
    const int same = second ? first == second : -1;
    Py_XDECREF(second);
    Py_XDECREF(first);
    return same;
}

/* Why the values are not one strided block of memory; "" if they are, or NULL. */
static const char *obstacle_to_reading(PyObject *torch, PyObject *tensor) {
    static const char *const KINDS[][2] = {
        {"is_nested", "it is nested. Use its to_padded_tensor() or unbind()"},
        {"is_quantized", "it is quantised, and would lose its scale. Use its dequantize()"},
        {"is_meta", "it is on the meta device, so it has no values"}};
    PyObject *base = PyObject_GetAttrString(torch, "Tensor");
    int is_plain = base ? have_same((PyObject *)Py_TYPE(tensor), "__torch_dispatch__", base,
                                    "__torch_dispatch__")
                        : -1;
    Py_XDECREF(base);
    if (is_plain < 0) return NULL;
    if (!is_plain)
        return strcmp(Py_TYPE(tensor)->tp_name, "DTensor") == 0
                   ? "it is spread over processes. Save it with torch.distributed.checkpoint and "
                     "tensorlib.torch.StorageWriter, or gather it with its full_tensor()"
                   : "it stands for other tensors. Make a plain one of it, as to_tensor() does of "
                     "a MaskedTensor and to_padded_tensor() of a NestedTensor";
    for (size_t i = 0; i < sizeof KINDS / sizeof *KINDS; i++) {
        const int is_of_kind = truth_of(PyObject_GetAttrString(tensor, KINDS[i][0]));
        if (is_of_kind) return is_of_kind < 0 ? NULL : KINDS[i][1];
    }
    if ((is_plain = have_same(tensor, "layout", torch, "strided")) < 0) return NULL;
    return is_plain ? "" : "its layout is sparse, or otherwise not strided. Use its to_dense()";
}

static bool refuse(const tl_py_import *import, PyObject *tensor, const char *reason) {
    return tl_py_fail(import->is_from_dlpack ? PyExc_BufferError : PyExc_TypeError,
                      "cannot take this PyTorch %.100s: %s", Py_TYPE(tensor)->tp_name, reason);
}

static bool check_kind(const tl_py_import *import, PyObject *torch, PyObject *tensor) {
    const char *obstacle = obstacle_to_reading(torch, tensor);
    if (!obstacle || (*obstacle && !refuse(import, tensor, obstacle))) return false;
    /* DLPack passes torch.uint4 and its kin off as bytes. */
    PyObject *spelling = PyObject_GetAttrString(tensor, "dtype");
    tl_dtype dtype;
    const bool is_held = spelling && tl_py_dtype_argument(spelling, &dtype);
    Py_XDECREF(spelling);
    return is_held;
}

static bool prepare(tl_py_import *import, PyObject **tensor) {
    if (!apply(tensor, "detach")) return false;
    int lazy = has_lazy_sign(*tensor), on_cpu = lazy < 0 ? -1 : is_on_cpu(*tensor);
    if (on_cpu < 0) return false;
    if (!on_cpu && !import->to_cpu)
        return tl_py_fail(PyExc_BufferError,
                          "%s: the PyTorch tensor is not on the CPU. Use its cpu() first",
                          import->function);
    if (!on_cpu && !(tl_py_permit_copy(import, "it is not on the CPU") && apply(tensor, "cpu")))
        return false;
    return !lazy || (tl_py_permit_hidden_copy(
                         import, "its conjugation or negation is still pending", true) &&
                     apply(tensor, "resolve_conj") && apply(tensor, "resolve_neg"));
}

static bool ask_number(PyObject *object, const char *method, int64_t *number) {
    PyObject *answer = PyObject_CallMethod(object, method, NULL);
    const bool ok = answer && tl_py_integer(answer, number);
    Py_XDECREF(answer);
    return ok;
}

/* A storage can be shrunk under its tensors, as FSDP does to free a parameter between uses. */
static bool check_backed(const tl_py_import *import, PyObject *tensor, const tl_tensor *shared) {
    if (tl_py_count(shared) == 0) return true;
    int64_t start = 0, nbytes = 0;
    PyObject *storage = PyObject_CallMethod(tensor, "untyped_storage", NULL);
    const bool ok = storage && ask_number(storage, "data_ptr", &start) &&
                    ask_number(storage, "nbytes", &nbytes);
    Py_XDECREF(storage);
    const tl_array array = tl_py_array(shared);
    const int64_t end = (int64_t)(uintptr_t)array.data - start + tl_array_span(&array).high;
    return ok && ((start && end <= nbytes) ||
                  refuse(import, tensor, "its storage has been freed, or is too small for it"));
}

tl_tensor *tl_py_import_torch(tl_py_import *import, PyObject *tensor) {
    PyObject *torch = PyImport_ImportModule("torch");
    Py_INCREF(tensor);
    tl_tensor *result = torch && check_kind(import, torch, tensor) && prepare(import, &tensor)
                            ? tl_py_share_dlpack(import, tensor)
                            : NULL;
    if (result && !check_backed(import, tensor, result)) Py_CLEAR(result);
    result = tl_py_align(import, result);
    /* A target that is read into lasts for one call. FSDP resizes storages after a restore. */
    const bool lasts = tl_py_import_stays_shared(import) && !import->any_alignment;
    if (result && lasts && !forbid_growth(torch, tensor)) Py_CLEAR(result);
    import->refused = !result;
    Py_XDECREF(tensor);
    Py_XDECREF(torch);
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
