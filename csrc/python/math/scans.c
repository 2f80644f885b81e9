/* The common case of running sums and products. _math/statistics.py has the rest. */
#include "core/scan.h"
#include "python/base/copying.h"
#include "python/base/work.h"

/* True if the cast has nothing to warn of. */
static bool is_plain_cast(tl_dtype from, tl_dtype to) {
    if (from == to) return true;
    if (tl_is_float8(from) || tl_dtypes[from].kind == 'c' || to == TL_BFLOAT16) return false;
    return tl_dtypes[from].kind != 'f' ||
           (!tl_is_integer(to) && tl_itemsize(from) <= tl_dtypes[to].alignment);
}

/* `source` is a pin. */
static tl_tensor *scanned(const tl_tensor *source, tl_dtype dtype, tl_scan_request request) {
    tl_shape shape = {1, {tl_py_count(source)}};
    if (request.axis != TL_SCAN_FLAT) {
        shape.ndim = source->ndim;
        memcpy(shape.extents, source->dims, source->ndim * sizeof *source->dims);
    }
    int64_t *length = &shape.extents[request.axis == TL_SCAN_FLAT ? 0 : request.axis];
    if (*length < INT64_MAX) *length += request.include_initial; /* else it is too large anyway */
    tl_tensor *result = tl_py_new(source->state, dtype, shape.ndim, shape.extents, false);
    if (!result) return NULL;
    const tl_array array = tl_py_array(source);
    tl_py_work work;
    tl_py_begin(&work, tl_py_nbytes(result), true,
                tl_is_integer(dtype) ? 0 : FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID);
    const tl_status status =
        tl_scan(result->storage->data, dtype, &array, request, work.interrupt, &work.error);
    if (!tl_py_end(&work, source->state, status, "accumulate")) Py_CLEAR(result);
    return result;
}

static PyObject *scan_pinned(const tl_tensor *source, const int64_t *axis, tl_dtype dtype,
                             tl_scan_request request) {
    if (dtype == TL_NO_DTYPE) dtype = tl_total_dtype(source->dtype);
    const tl_dtype working = dtype == TL_BFLOAT16 ? TL_FLOAT32 : dtype;
    if (!tl_can_scan(working, request.multiplies) || !is_plain_cast(source->dtype, dtype) ||
        tl_py_count(source) == 0 || (axis && (*axis >= source->ndim || *axis < -source->ndim)))
        Py_RETURN_NONE;
    request.axis = !axis ? TL_SCAN_FLAT : (int)(*axis < 0 ? *axis + source->ndim : *axis);
    tl_tensor *result = scanned(source, working, request);
    if (result && working != dtype) Py_SETREF(result, tl_py_clone(result, dtype));
    return (PyObject *)result;
}

static PyObject *scan(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {
        "scan", 5, 5, {"x", "multiplies", "axis", "dtype", "include_initial"}};
    PyObject *values[5];
    tl_dtype dtype = TL_NO_DTYPE;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values) ||
        !tl_py_dtype_argument(values[3], &dtype))
        return NULL;
    const bool has_axis = values[2] != Py_None;
    int overflow = has_axis && !PyLong_CheckExact(values[2]);
    const int64_t axis = has_axis && !overflow ? PyLong_AsLongAndOverflow(values[2], &overflow) : 0;
    if (overflow || !PyBool_Check(values[4])) Py_RETURN_NONE;
    const tl_scan_request request = {values[1] == Py_True, 0, values[4] == Py_True};
    tl_tensor *source = tl_py_pin_argument(PyModule_GetState(module), values[0]);
    PyObject *result = source ? scan_pinned(source, has_axis ? &axis : NULL, dtype, request) : NULL;
    Py_XDECREF(source);
    return result;
}

static PyMethodDef functions[] = {
    {"scan", TL_PY_FAST(scan),
     "scan(x, multiplies, axis, dtype, include_initial)\n--\n\n"
     "Running sums or products of a tensor, or None if they are left to NumPy."},
    {0},
};

const tl_py_family tl_py_scans_family = {.functions = functions};
