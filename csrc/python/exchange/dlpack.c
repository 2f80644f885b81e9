#include "python/exchange/dlpack.h"

#include "core/views.h"
#include "python/base/copying.h"

typedef struct {
    void *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* strides count elements */
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_legacy {
    dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_legacy *);
} dl_legacy;

typedef struct dl_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct dl_versioned *);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

enum { DEVICE_CPU = 1, DEVICE_CUDA_HOST = 3, DEVICE_ROCM_HOST = 11 };
enum { FLAG_READONLY = 1, FLAG_COPIED = 2 };
enum { MINOR_VERSION = 1 }; /* the first with float8 */

static const char LEGACY[] = "dltensor", VERSIONED[] = "dltensor_versioned";

/* Our export holds no Python object, so its deleter works on any thread and after finalisation. */
typedef struct {
    union {
        dl_legacy legacy;
        dl_versioned versioned;
    };
    int64_t dims[];
} export;

static void delete_our_legacy(dl_legacy *managed) {
    tl_py_end_loan(managed->context);
    free(managed);
}

static void delete_our_versioned(dl_versioned *managed) {
    tl_py_end_loan(managed->context);
    free(managed);
}

static void call_legacy_deleter(void *pointer) {
    dl_legacy *managed = pointer;
    if (managed->deleter) managed->deleter(managed);
}

static void call_versioned_deleter(void *pointer) {
    dl_versioned *managed = pointer;
    if (managed->deleter) managed->deleter(managed);
}

static void release_legacy(void *managed) { tl_py_call_with_gil(call_legacy_deleter, managed); }

static void release_versioned(void *managed) {
    tl_py_call_with_gil(call_versioned_deleter, managed);
}

static void destroy_unused_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, VERSIONED))
        delete_our_versioned(PyCapsule_GetPointer(capsule, VERSIONED));
    else if (PyCapsule_IsValid(capsule, LEGACY))
        delete_our_legacy(PyCapsule_GetPointer(capsule, LEGACY));
}

static const char *obstacle_to_export(const tl_tensor *self, bool versioned) {
    tl_array array = tl_py_array(self);
    if (self->flags & TL_READONLY && !versioned)
        return "it is read-only, which a legacy capsule cannot say. Use clone()";
    for (int axis = 0; axis < array.ndim && tl_py_count(self); axis++) {
        if (array.shape[axis] == 1) continue;
        if (array.strides[axis] < 0)
            return "it has a negative stride, on which PyTorch aborts. Use contiguous()";
        if (array.strides[axis] % tl_itemsize(array.dtype))
            return "a stride is no whole number of elements. Use contiguous()";
    }
    return NULL;
}

static PyObject *make_capsule(const tl_tensor *self, bool versioned, bool copied) {
    const int ndim = self->ndim, itemsize = tl_itemsize(self->dtype);
    export *managed = malloc(sizeof *managed + 2 * (size_t)ndim * sizeof(int64_t));
    if (!managed) return PyErr_NoMemory();
    tl_storage_lend(self->storage); /* only now does the address hold */
    const tl_array array = tl_py_array(self);
    for (int axis = 0; axis < ndim; axis++) {
        managed->dims[axis] = array.shape[axis];
        /* A stride that is still negative here is never used. */
        managed->dims[ndim + axis] = array.strides[axis] < 0 ? 1 : array.strides[axis] / itemsize;
    }
    dl_tensor tensor = {.data = tl_py_count(self) ? array.data : NULL,
                        .device_type = DEVICE_CPU,
                        .ndim = ndim,
                        .code = tl_dtypes[array.dtype].dlpack_code,
                        .bits = (uint8_t)(8 * itemsize),
                        .lanes = 1,
                        .shape = managed->dims,
                        .strides = managed->dims + ndim};
    uint64_t flags = (self->flags & TL_READONLY ? FLAG_READONLY : 0) | (copied ? FLAG_COPIED : 0);
    if (versioned)
        managed->versioned =
            (dl_versioned){1, MINOR_VERSION, self->storage, delete_our_versioned, flags, tensor};
    else
        managed->legacy = (dl_legacy){tensor, self->storage, delete_our_legacy};
    PyObject *capsule =
        PyCapsule_New(managed, versioned ? VERSIONED : LEGACY, destroy_unused_capsule);
    if (capsule) return capsule;
    tl_storage_end_loan(self->storage);
    free(managed);
    return NULL;
}

/* Leaves `pair` alone if `value` was not given. */
static bool parse_pair(const char *name, PyObject *value, int64_t pair[2]) {
    if (!tl_py_given(value)) return true;
    if (!PyTuple_Check(value) || PyTuple_GET_SIZE(value) != 2)
        return PyErr_Format(PyExc_TypeError, "%s must be a pair of integers, not %R", name, value);
    return tl_py_integer(PyTuple_GET_ITEM(value, 0), &pair[0]) &&
           tl_py_integer(PyTuple_GET_ITEM(value, 1), &pair[1]);
}

/* Axes that only repeat elements take no room in the copy. */
static tl_tensor *compact_copy(const tl_tensor *self) {
    tl_layout whole, layout;
    tl_error cannot_fail;
    tl_py_layout(self, &whole);
    layout = whole;
    for (int axis = 0; axis < layout.ndim; axis++)
        if (!layout.strides[axis]) layout.shape[axis] = tl_min(layout.shape[axis], 1);
    tl_tensor *copy = tl_py_view(self, &layout);
    if (copy) Py_SETREF(copy, tl_py_clone(copy, copy->dtype));
    if (!copy) return NULL;
    tl_py_layout(copy, &layout);
    tl_layout_broadcast(&layout, whole.ndim, whole.shape, &cannot_fail);
    Py_SETREF(copy, tl_py_view(copy, &layout));
    return copy;
}

/* Uses up `copy`, which may be NULL. */
static PyObject *capsule_of_copy(tl_tensor *copy, bool versioned) {
    PyObject *capsule = copy ? make_capsule(copy, versioned, true) : NULL;
    Py_XDECREF(copy);
    return capsule;
}

/* True if the Python code that is running is torch.from_dlpack(). */
static bool is_called_by_torch(void) {
    PyObject *globals = PyEval_GetGlobals();
    PyObject *module = globals ? tl_py_dict_item(globals, "__name__") : NULL;
    const bool is_torch = module && tl_py_is_text(module, "torch.utils.dlpack");
    Py_XDECREF(module);
    return is_torch;
}

static PyObject *dlpack(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {
        "__dlpack__", 0, 0, {"stream", "max_version", "dl_device", "copy"}};
    PyObject *values[4];
    int64_t version[2] = {0, 0}, device[2] = {DEVICE_CPU, 0};
    tl_py_copy_mode mode;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !parse_pair("max_version", values[1], version) ||
        !parse_pair("dl_device", values[2], device) || !tl_py_copy_argument(values[3], &mode))
        return NULL;
    if (tl_py_given(values[0]))
        return PyErr_Format(PyExc_ValueError, "stream must be None on the CPU, not %R", values[0]);
    if (device[0] != DEVICE_CPU || device[1] != 0)
        return PyErr_Format(PyExc_BufferError, "cannot export to device %R: only the CPU, (1, 0)",
                            values[2]);
    const bool versioned = version[0] >= 1;
    if (mode == TL_COPY_ALWAYS) return capsule_of_copy(tl_py_clone(self, self->dtype), versioned);
    /* PyTorch ignores the flag, and a write could then change a bytes object or crash. */
    if (self->storage->owner.is_readonly && mode == TL_COPY_IF_NEEDED && is_called_by_torch()) {
        const bool allowed =
            tl_py_guard_copy(self->state, "torch.from_dlpack", "its memory is read-only");
        return allowed ? capsule_of_copy(compact_copy(self), versioned) : NULL;
    }
    const char *obstacle = obstacle_to_export(self, versioned);
    if (!obstacle) return make_capsule(self, versioned, false);
    return tl_py_fail(PyExc_BufferError,
                      "cannot export shape %s with strides %s by DLPack: %s, or pass copy=True",
                      tl_py_shape_text(self).text,
                      tl_tuple(self->ndim, tl_py_array(self).strides).text, obstacle);
}

static PyObject *dlpack_device(tl_tensor *self, PyObject *unused) {
    return Py_BuildValue("(ii)", DEVICE_CPU, 0);
}

static bool read_layout(tl_py_state *state, const dl_tensor *tensor, tl_layout *layout) {
    if (tensor->device_type != DEVICE_CPU && tensor->device_type != DEVICE_CUDA_HOST &&
        tensor->device_type != DEVICE_ROCM_HOST)
        return tl_py_fail(PyExc_BufferError,
                          "cannot import from DLPack device type %d: move the "
                          "data to the CPU first",
                          tensor->device_type);
    tl_dtype dtype = 0;
    while (dtype < TL_DTYPE_COUNT &&
           (tl_dtypes[dtype].dlpack_code != tensor->code || 8 * tl_itemsize(dtype) != tensor->bits))
        dtype++;
    if (dtype == TL_DTYPE_COUNT || tensor->lanes != 1)
        return tl_py_fail(PyExc_TypeError,
                          "a tensor cannot hold the DLPack type with code %d, %d "
                          "bits and %d lanes",
                          tensor->code, tensor->bits, tensor->lanes);
    if (tensor->ndim > 0 && !tensor->shape)
        return tl_py_fail(PyExc_BufferError, "the DLPack tensor has no shape");
    tl_error error;
    if (tl_layout_strided(layout, dtype, tensor->ndim, tensor->shape, tensor->strides,
                          tl_itemsize(dtype), &error))
        return tl_py_raise(state, &error);
    return tensor->data || tl_layout_nbytes(layout) == 0 ||
           tl_py_fail(PyExc_BufferError, "the DLPack tensor has elements but no data");
}

static tl_tensor *wrap_managed(tl_py_import *import, const dl_tensor *tensor, bool readonly,
                               tl_storage *ours, tl_owner owner) {
    tl_layout layout;
    if (!read_layout(import->state, tensor, &layout)) {
        owner.release(owner.context);
        return NULL;
    }
    char *data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    return tl_py_wrap(import->state, data, &layout, readonly, ours, owner);
}

/* A copy that brings data to the CPU was asked for. */
static bool permit_producers_copy(tl_py_import *import) {
    return tl_py_permit_hidden_copy(import, "its producer can only export a copy", !import->to_cpu);
}

/* A legacy capsule cannot say that its memory is immutable, as JAX's is. A buffer request can. */
static bool refuses_writers(PyObject *producer) {
    Py_buffer view;
    if (!PyObject_CheckBuffer(producer)) return false;
    const bool refuses = PyObject_GetBuffer(producer, &view, PyBUF_RECORDS) < 0;
    if (refuses)
        PyErr_Clear();
    else
        PyBuffer_Release(&view);
    return refuses;
}

static tl_tensor *consume(tl_py_import *import, PyObject *capsule, PyObject *producer) {
    TL_PY_LOCK(capsule); /* only one thread may use it up */
    const bool readonly = PyCapsule_IsValid(capsule, LEGACY) && refuses_writers(producer);
    if (PyCapsule_IsValid(capsule, LEGACY)) {
        dl_legacy *managed = PyCapsule_GetPointer(capsule, LEGACY);
        PyCapsule_SetName(capsule, "used_dltensor");
        return wrap_managed(import, &managed->tensor, readonly,
                            managed->deleter == delete_our_legacy ? managed->context : NULL,
                            (tl_owner){.release = release_legacy, .context = managed});
    }
    if (!PyCapsule_IsValid(capsule, VERSIONED))
        return (tl_tensor *)PyErr_Format(PyExc_ValueError, "%R is not an unused DLPack capsule",
                                         capsule);
    dl_versioned *managed = PyCapsule_GetPointer(capsule, VERSIONED);
    if (managed->major != 1) /* the capsule's destructor still calls the deleter */
        return tl_py_fail(PyExc_BufferError, "cannot import DLPack version %u: only 1.x is known",
                          managed->major);
    PyCapsule_SetName(capsule, "used_dltensor_versioned");
    const bool is_copy = managed->flags & FLAG_COPIED;
    tl_tensor *tensor =
        wrap_managed(import, &managed->tensor, managed->flags & FLAG_READONLY,
                     managed->deleter == delete_our_versioned ? managed->context : NULL,
                     (tl_owner){release_versioned, managed, .may_leave = is_copy});
    if (tensor && is_copy && !permit_producers_copy(import)) Py_CLEAR(tensor);
    return tensor;
}

static PyObject *request_capsule(PyObject *producer, PyObject *copy, bool ask_for_cpu) {
    if (PyCapsule_CheckExact(producer)) return Py_NewRef(producer);
    PyObject *method = PyObject_GetAttrString(producer, "__dlpack__");
    if (!method) return NULL;
    PyObject *keywords =
        ask_for_cpu ? Py_BuildValue("{s(ii)sOs(ii)}", "max_version", 1, MINOR_VERSION, "copy", copy,
                                    "dl_device", DEVICE_CPU, 0)
                    : Py_BuildValue("{s(ii)sO}", "max_version", 1, MINOR_VERSION, "copy", copy);
    PyObject *capsule = keywords ? PyObject_VectorcallDict(method, NULL, 0, keywords) : NULL;
    /* A producer from before 1.0 takes none of these keywords. A subclass is a refusal of its own.
     */
    if (!capsule && PyErr_Occurred() == PyExc_TypeError) {
        PyErr_Clear();
        capsule = PyObject_CallNoArgs(method);
    }
    Py_XDECREF(keywords);
    Py_DECREF(method);
    return capsule;
}

/* Uses up `capsule`, which may be NULL. */
static tl_tensor *consume_and_drop(tl_py_import *import, PyObject *capsule, PyObject *producer) {
    tl_tensor *tensor = capsule ? consume(import, capsule, producer) : NULL;
    Py_XDECREF(capsule);
    return tensor;
}

tl_tensor *tl_py_share_dlpack(tl_py_import *import, PyObject *producer) {
    return consume_and_drop(import, request_capsule(producer, Py_False, false), producer);
}

tl_tensor *tl_py_import_dlpack(tl_py_import *import, PyObject *producer, bool insists) {
    PyObject *copy = Py_None;
    if (import->mode == TL_COPY_NEVER) copy = Py_False;
    if (import->mode == TL_COPY_ALWAYS && import->is_from_dlpack) copy = Py_True;
    const bool ask_for_cpu = import->to_cpu && import->is_from_dlpack;
    PyObject *capsule = request_capsule(producer, copy, ask_for_cpu);
    if (!capsule && insists && copy == Py_None && PyErr_ExceptionMatches(PyExc_BufferError)) {
        PyErr_Clear();
        capsule = request_capsule(producer, Py_True, ask_for_cpu);
        if (capsule && !permit_producers_copy(import)) Py_CLEAR(capsule);
    }
    return tl_py_align(import, consume_and_drop(import, capsule, producer));
}

static const PyMethodDef methods[] = {
    {"__dlpack__", TL_PY_FAST(dlpack),
     "__dlpack__($self, /, *, stream=None, max_version=None, dl_device=None, copy=None)\n--\n\n"},
    {"__dlpack_device__", TL_PY_NOARGS(dlpack_device), "__dlpack_device__($self, /)\n--\n\n"},
    {0},
};

const tl_py_family tl_py_dlpack_family = {.methods = methods};
