/* Tensor.__dlpack_c_exchange_api__: DLPack for C callers, with no capsule and no Python call. */
#include "python/exchange/dlpack.h"

/* No function of the table is told the module. This reference is never dropped, since a consumer
 * may keep the table for as long as the process lives. */
static PyObject *_Atomic table_module;

static const char *obstacle_to_allocating(const dl_tensor *prototype) {
    if (prototype->device_type != DL_CPU || prototype->device_id != 0)
        return "tensorlib allocates only on the CPU, which is DLPack device (1, 0)";
    if (tl_py_dlpack_dtype(prototype) == TL_NO_DTYPE)
        return "a tensor cannot hold that DLPack type";
    return prototype->ndim > 0 && !prototype->shape ? "the DLPack tensor has no shape" : NULL;
}

static tl_status allocate_like(const dl_tensor *prototype, dl_versioned **out, tl_error *error) {
    const char *obstacle = obstacle_to_allocating(prototype);
    if (obstacle) return tl_fail(error, TL_ERROR_VALUE, "%s", obstacle);
    tl_layout layout;
    if (tl_layout_contiguous(&layout, tl_py_dlpack_dtype(prototype), prototype->ndim,
                             prototype->shape, error))
        return error->status;
    tl_storage *storage = tl_storage_new(tl_layout_nbytes(&layout), false, error);
    if (!storage) return error->status;
    const tl_array array = tl_array_at(storage->data, &layout);
    *out = tl_py_dlpack_lend(storage, &array);
    tl_storage_release(storage); /* which needs no GIL, as no other thread knows this storage */
    return *out ? TL_OK : tl_fail_memory(error, sizeof **out);
}

static int allocate(dl_tensor *prototype, dl_versioned **out, void *error_context,
                    dl_error_setter *set_error) {
    tl_error error;
    *out = NULL;
    const tl_status status = allocate_like(prototype, out, &error);
    if (status == TL_OK) return 0;
    set_error(error_context, status == TL_ERROR_MEMORY ? "MemoryError" : "ValueError",
              error.message);
    return -1;
}

static int managed_from_object(void *object, dl_versioned **out) {
    tl_tensor *pin = tl_py_pin_argument(PyModule_GetState(table_module), object);
    *out = pin && tl_py_check_dlpack_export(pin, true) ? tl_py_export_dlpack(pin) : NULL;
    Py_XDECREF(pin);
    return *out ? 0 : -1;
}

/* After a failure the caller still owns `managed`. dlpack.h does not say, but PyTorch's table
 * works so, and TVM FFI then calls the deleter. */
static int managed_to_object(dl_versioned *managed, void **object) {
    *object = tl_py_adopt_dlpack(PyModule_GetState(table_module), managed);
    return *object ? 0 : -1;
}

/* The borrower never says when it is done, and may let other threads resize the tensor meanwhile.
 * So the memory is leased, along with a copy of the shape and strides. */
static int borrow_from_object(void *object, dl_tensor *out) {
    tl_tensor *pin = tl_py_pin_argument(PyModule_GetState(table_module), object);
    int64_t dims[2 * TL_MAX_DIMS], *kept = NULL;
    if (pin && tl_py_check_dlpack_export(pin, false)) {
        const tl_array array = tl_py_array(pin);
        *out = tl_py_dlpack_describe(&array, dims);
        kept = tl_py_lease_with(object, pin, dims, 2 * array.ndim);
        out->shape = kept;
        out->strides = kept ? kept + array.ndim : NULL;
    }
    Py_XDECREF(pin);
    return kept ? 0 : -1;
}

static int current_stream(int32_t device_type, int32_t device_id, void **stream) {
    *stream = NULL;
    return 0;
}

static const dl_table TABLE = {.major = DL_MAJOR_VERSION,
                               .minor = DL_MINOR_VERSION,
                               .allocate = allocate,
                               .managed_from_object = managed_from_object,
                               .managed_to_object = managed_to_object,
                               .borrow_from_object = borrow_from_object,
                               .current_stream = current_stream};

static bool init(PyObject *module, tl_py_state *state) {
    table_module = Py_NewRef(module);
    PyObject *capsule = PyCapsule_New((void *)&TABLE, DL_TABLE_CAPSULE, NULL);
    const bool ok = capsule && PyDict_SetItemString(state->tensor_type->tp_dict, DL_TABLE_ATTRIBUTE,
                                                    capsule) == 0;
    PyType_Modified(state->tensor_type);
    Py_XDECREF(capsule);
    return ok;
}

const tl_py_family tl_py_dlpack_table_family = {.init = init};
