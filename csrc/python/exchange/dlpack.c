#include "python/exchange/dlpack.h"

#include "core/views.h"
#include "python/base/copying.h"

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

static const char *obstacle_to_export(const tl_tensor *self, bool has_flags) {
    tl_array array = tl_py_array(self);
    if (self->flags & TL_READONLY && !has_flags)
        return "it is read-only, which a legacy capsule or a bare DLTensor cannot say. Use clone()";
    for (int axis = 0; axis < array.ndim && tl_py_count(self); axis++) {
        if (array.shape[axis] == 1) continue;
        if (array.strides[axis] < 0)
            return "it has a negative stride, on which PyTorch aborts. Use contiguous()";
        if (array.strides[axis] % tl_itemsize(array.dtype))
            return "a stride is no whole number of elements. Use contiguous()";
    }
    return NULL;
}

bool tl_py_check_dlpack_export(const tl_tensor *tensor, bool has_flags) {
    const char *obstacle = obstacle_to_export(tensor, has_flags);
    return !obstacle ||
           tl_py_fail(PyExc_BufferError,
                      "cannot export shape %s with strides %s by DLPack: %s, or pass "
                      "copy=True to from_dlpack()",
                      tl_py_shape_text(tensor).text,
                      tl_tuple(tensor->ndim, tl_py_array(tensor).strides).text, obstacle);
}

dl_tensor tl_py_dlpack_describe(const tl_array *array, int64_t *dims) {
    const int ndim = array->ndim, itemsize = tl_itemsize(array->dtype);
    for (int axis = 0; axis < ndim; axis++) {
        dims[axis] = array->shape[axis];
        /* A stride that is still negative here is never used. */
        dims[ndim + axis] = array->strides[axis] < 0 ? 1 : array->strides[axis] / itemsize;
    }
    return (dl_tensor){.data = tl_array_nbytes(array) ? array->data : NULL,
                       .device_type = DL_CPU,
                       .ndim = ndim,
                       .code = tl_dtypes[array->dtype].dlpack_code,
                       .bits = (uint8_t)(8 * itemsize),
                       .lanes = 1,
                       .shape = dims,
                       .strides = dims + ndim};
}

dl_versioned *tl_py_dlpack_lend(tl_storage *storage, const tl_array *array) {
    export *managed = malloc(sizeof *managed + 2 * (size_t)array->ndim * sizeof(int64_t));
    if (!managed) return NULL;
    const dl_tensor tensor = tl_py_dlpack_describe(array, managed->dims);
    managed->versioned = (dl_versioned){
        DL_MAJOR_VERSION, DL_MINOR_VERSION, storage, delete_our_versioned, 0, tensor};
    tl_storage_lend(storage);
    return &managed->versioned;
}

dl_versioned *tl_py_export_dlpack(const tl_tensor *pin) {
    const tl_array array = tl_py_array(pin);
    dl_versioned *managed = tl_py_dlpack_lend(pin->storage, &array);
    if (!managed) return (dl_versioned *)PyErr_NoMemory();
    if (pin->flags & TL_READONLY) managed->flags = DL_READONLY;
    return managed;
}

static PyObject *make_capsule(const tl_tensor *self, bool versioned, bool copied) {
    tl_tensor *pin = tl_py_pin(self);
    export *managed = pin ? (export *)tl_py_export_dlpack(pin) : NULL;
    Py_XDECREF(pin);
    if (!managed) return NULL;
    if (copied) managed->versioned.flags |= DL_COPIED;
    if (!versioned) {
        const dl_legacy legacy = {managed->versioned.tensor, managed->versioned.context,
                                  delete_our_legacy};
        managed->legacy = legacy;
    }
    PyObject *capsule =
        PyCapsule_New(managed, versioned ? VERSIONED : LEGACY, destroy_unused_capsule);
    if (!capsule) (versioned ? call_versioned_deleter : call_legacy_deleter)(managed);
    return capsule;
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
    PyObject *module = globals ? PyDict_GetItemString(globals, "__name__") : NULL;
    return module && tl_py_is_text(module, "torch.utils.dlpack");
}

static PyObject *dlpack(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {
        "__dlpack__", 0, 0, {"stream", "max_version", "dl_device", "copy"}};
    PyObject *values[4];
    int64_t version[2] = {0, 0}, device[2] = {DL_CPU, 0};
    tl_py_copy_mode mode;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !parse_pair("max_version", values[1], version) ||
        !parse_pair("dl_device", values[2], device) || !tl_py_copy_argument(values[3], &mode))
        return NULL;
    if (tl_py_given(values[0]))
        return PyErr_Format(PyExc_ValueError, "stream must be None on the CPU, not %R", values[0]);
    if (device[0] != DL_CPU || device[1] != 0)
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
    return tl_py_check_dlpack_export(self, versioned) ? make_capsule(self, versioned, false) : NULL;
}

static PyObject *dlpack_device(tl_tensor *self, PyObject *unused) {
    return Py_BuildValue("(ii)", DL_CPU, 0);
}

tl_dtype tl_py_dlpack_dtype(const dl_tensor *tensor) {
    for (tl_dtype dtype = 0; dtype < TL_DTYPE_COUNT && tensor->lanes == 1; dtype++)
        if (tl_dtypes[dtype].dlpack_code == tensor->code && 8 * tl_itemsize(dtype) == tensor->bits)
            return dtype;
    return TL_NO_DTYPE;
}

static bool read_layout(tl_py_state *state, const dl_tensor *tensor, tl_layout *layout) {
    if (tensor->device_type != DL_CPU && tensor->device_type != DL_CUDA_HOST &&
        tensor->device_type != DL_ROCM_HOST)
        return tl_py_fail(PyExc_BufferError,
                          "cannot import from DLPack device type %d: move the "
                          "data to the CPU first",
                          tensor->device_type);
    const tl_dtype dtype = tl_py_dlpack_dtype(tensor);
    if (dtype == TL_NO_DTYPE)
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

static bool check_version(const dl_versioned *managed) {
    return managed->major == DL_MAJOR_VERSION ||
           tl_py_fail(PyExc_BufferError, "cannot import DLPack version %u: only 1.x is known",
                      managed->major);
}

static tl_tensor *wrap_versioned(tl_py_import *import, dl_versioned *managed,
                                 void (*release)(void *managed)) {
    return wrap_managed(import, &managed->tensor, managed->flags & DL_READONLY,
                        managed->deleter == delete_our_versioned ? managed->context : NULL,
                        (tl_owner){release, managed, .may_leave = managed->flags & DL_COPIED});
}

/* Uses up `managed`, whose version is known. */
static tl_tensor *consume_versioned(tl_py_import *import, dl_versioned *managed) {
    const bool is_copy = managed->flags & DL_COPIED;
    tl_tensor *tensor = wrap_versioned(import, managed, release_versioned);
    if (tensor && is_copy && !permit_producers_copy(import)) Py_CLEAR(tensor);
    return tensor;
}

static tl_tensor *consume(tl_py_import *import, PyObject *capsule, PyObject *producer) {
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
    if (!check_version(managed)) return NULL; /* the capsule's destructor still calls the deleter */
    PyCapsule_SetName(capsule, "used_dltensor_versioned");
    return consume_versioned(import, managed);
}

static void release_nothing(void *managed) {}

tl_tensor *tl_py_adopt_dlpack(tl_py_state *state, dl_versioned *managed) {
    tl_py_import import = {state, "from_dlpack", TL_COPY_IF_NEEDED, .hint = TL_NO_DTYPE};
    if (!check_version(managed)) return NULL;
    tl_tensor *tensor = tl_py_align(&import, wrap_versioned(&import, managed, release_nothing));
    if (!(tensor = tl_py_finish_import(&import, tensor))) return NULL;
    tl_owner *owner = &tensor->storage->owner;
    if (owner->release == release_nothing) {
        owner->release = release_versioned;
        owner->may_leave |= tl_py_count(tensor) == 0; /* there is nothing to share */
    } else { /* it is a copy, or a view of one of our storages */
        release_versioned(managed);
    }
    return tensor;
}

/* An inherited table does not count, since it would bypass whatever the subclass changes. */
static const dl_table *table_of(PyTypeObject *type) {
    PyObject *name = type->tp_dict ? PyUnicode_FromString(DL_TABLE_ATTRIBUTE) : NULL;
    const bool has_one = name && PyDict_Contains(type->tp_dict, name) > 0;
    PyObject *capsule = has_one ? PyObject_GetItem(type->tp_dict, name) : NULL;
    const dl_table *table = capsule ? PyCapsule_GetPointer(capsule, DL_TABLE_CAPSULE) : NULL;
    Py_XDECREF(capsule);
    Py_XDECREF(name);
    while (table && table->major != DL_MAJOR_VERSION) table = table->older;
    return table;
}

/* NULL, with no exception, leaves it to __dlpack__. That can also copy, wait for a device, and give
 * a better reason for refusing. */
static dl_versioned *request_from_table(PyObject *producer) {
    const dl_table *table = table_of(Py_TYPE(producer));
    dl_versioned *managed = NULL;
    if (!table || table->managed_from_object(producer, &managed) != 0) {
        if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
        return NULL;
    }
    if (managed->major == DL_MAJOR_VERSION && managed->tensor.device_type == DL_CPU) return managed;
    release_versioned(managed);
    return NULL;
}

static PyObject *request_capsule(PyObject *producer, PyObject *copy, bool ask_for_cpu) {
    if (PyCapsule_CheckExact(producer)) return Py_NewRef(producer);
    PyObject *method = PyObject_GetAttrString(producer, "__dlpack__");
    if (!method) return NULL;
    PyObject *keywords =
        ask_for_cpu ? Py_BuildValue("{s(ii)sOs(ii)}", "max_version", 1, DL_MINOR_VERSION, "copy",
                                    copy, "dl_device", DL_CPU, 0)
                    : Py_BuildValue("{s(ii)sO}", "max_version", 1, DL_MINOR_VERSION, "copy", copy);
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
    dl_versioned *managed = request_from_table(producer);
    if (managed) return consume_versioned(import, managed);
    if (PyErr_Occurred()) return NULL;
    return consume_and_drop(import, request_capsule(producer, Py_False, false), producer);
}

tl_tensor *tl_py_import_dlpack(tl_py_import *import, PyObject *producer, bool insists) {
    dl_versioned *managed = request_from_table(producer);
    if (managed) return tl_py_align(import, consume_versioned(import, managed));
    if (PyErr_Occurred()) return NULL;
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
