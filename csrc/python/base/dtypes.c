#include "python/base/dtypes.h"

#include "python/base/arguments.h"

static const char ML_DTYPES_PREFIX[] = "ml_dtypes.";

PyArray_Descr *tl_py_descr(tl_py_state *state, tl_dtype dtype) {
    if (state->descrs[dtype]) return state->descrs[dtype];
    PyObject *library = PyImport_ImportModule(tl_is_from_ml_dtypes(dtype) ? "ml_dtypes" : "numpy");
    PyObject *type = library ? PyObject_GetAttrString(library, tl_dtypes[dtype].name) : NULL;
    PyArray_Descr *descr = NULL;
    if (type && PyArray_DescrConverter(type, &descr) && tl_py_dtype_of(descr) != dtype)
        PyErr_Format(PyExc_TypeError, "%R is not the dtype %s", type, tl_dtypes[dtype].name);
    else if (descr && !state->descrs[dtype])
        TL_PY_PUBLISH(state->descrs[dtype], (PyArray_Descr *)Py_NewRef(descr));
    Py_XDECREF(descr);
    Py_XDECREF(type);
    Py_XDECREF(library);
    return PyErr_Occurred() ? NULL : state->descrs[dtype];
}

static tl_dtype dtype_named(const char *name) {
    tl_dtype dtype = 0;
    while (dtype < TL_DTYPE_COUNT && strcmp(tl_dtypes[dtype].name, name) != 0) dtype++;
    return dtype;
}

static tl_dtype dtype_of_number(const PyArray_Descr *descr) {
    static TL_ATOMIC(uint8_t) known[NPY_NTYPES_LEGACY]; /* one more than the dtype */
    for (int dtype = 0; !known[descr->type_num] && dtype < TL_DTYPE_COUNT; dtype++)
        if (tl_dtypes[dtype].kind == descr->kind && tl_itemsize(dtype) == descr->elsize &&
            !tl_is_from_ml_dtypes(dtype))
            known[descr->type_num] = (uint8_t)(dtype + 1);
    return known[descr->type_num] ? known[descr->type_num] - 1 : TL_NO_DTYPE;
}

tl_dtype tl_py_dtype_of(const PyArray_Descr *descr) {
    if (PyDataType_HASFIELDS(descr)) return TL_NO_DTYPE;
    if (PyTypeNum_ISNUMBER(descr->type_num)) return dtype_of_number(descr);
    const char *name = descr->typeobj ? descr->typeobj->tp_name : "";
    if (descr->type_num == NPY_VOID) return TL_NO_DTYPE; /* its type is the user's to name */
    if (strncmp(name, ML_DTYPES_PREFIX, sizeof ML_DTYPES_PREFIX - 1) == 0)
        name += sizeof ML_DTYPES_PREFIX - 1;
    return dtype_named(name);
}

void *tl_py_refuse_dtype(PyArray_Descr *descr) {
    return PyErr_Format(
        PyExc_TypeError,
        "a tensor cannot hold %R: it holds bool, integers, floats and complex "
        "numbers of up to 64 bits a part, in native byte order%s",
        descr, PyDataType_ISSTRING(descr) ? ". tolist() gives text that can be saved" : "");
}

void *tl_py_refuse_float8(tl_dtype dtype) {
    return tl_py_fail(PyExc_TypeError, "%s can be stored, viewed and cast only. Use float() first",
                      tl_dtypes[dtype].name);
}

/* PyTorch's dtypes print as "torch." and our names. */
static bool convert_torch_dtype(PyObject *value, tl_dtype *dtype) {
    PyObject *text = PyObject_Str(value);
    const char *name = text ? PyUnicode_AsUTF8(text) : NULL;
    const char *dot = name ? strrchr(name, '.') : NULL;
    *dtype = dot ? dtype_named(dot + 1) : TL_NO_DTYPE;
    if (name && *dtype == TL_NO_DTYPE)
        PyErr_Format(PyExc_TypeError, "a tensor cannot hold %U", text);
    Py_XDECREF(text);
    return *dtype != TL_NO_DTYPE;
}

bool tl_py_dtype_argument(PyObject *value, tl_dtype *dtype) {
    if (!tl_py_given(value)) return true;
    if (strcmp(Py_TYPE(value)->tp_name, "torch.dtype") == 0)
        return convert_torch_dtype(value, dtype);
    /* NumPy learns the names of ml_dtypes' types only once that is imported. */
    for (tl_dtype named = 0; PyUnicode_Check(value) && named < TL_DTYPE_COUNT; named++) {
        if (PyUnicode_CompareWithASCIIString(value, tl_dtypes[named].name) != 0) continue;
        *dtype = named;
        return true;
    }
    PyArray_Descr *descr;
    if (!PyArray_DescrConverter(value, &descr)) return false;
    *dtype = PyArray_ISNBO(descr->byteorder) ? tl_py_dtype_of(descr) : TL_NO_DTYPE;
    if (*dtype == TL_NO_DTYPE) tl_py_refuse_dtype(descr);
    Py_DECREF(descr);
    return *dtype != TL_NO_DTYPE;
}

/* NumPy knows no kind for the floats of ml_dtypes. Under same_kind they count as any float does. */
static tl_dtype stand_in(tl_dtype dtype, NPY_CASTING casting) {
    return casting == NPY_SAME_KIND_CASTING && tl_is_from_ml_dtypes(dtype) ? TL_FLOAT16 : dtype;
}

bool tl_py_check_cast(tl_py_state *state, const char *function, tl_dtype from, tl_dtype to,
                      NPY_CASTING casting) {
    static const char *const RULES[] = {"no", "equiv", "safe", "same_kind"};
    if (from == to || casting >= NPY_UNSAFE_CASTING) return true;
    PyArray_Descr *source = tl_py_descr(state, stand_in(from, casting));
    PyArray_Descr *target = source ? tl_py_descr(state, stand_in(to, casting)) : NULL;
    return target &&
           (PyArray_CanCastTypeTo(source, target, casting) ||
            tl_py_fail(PyExc_TypeError, "%s: cannot cast %s to %s under the rule '%s'", function,
                       tl_dtypes[from].name, tl_dtypes[to].name, RULES[casting]));
}

tl_dtype tl_py_promote(tl_py_state *state, uint32_t set) {
    if (!(set & (set - 1))) return (tl_dtype)__builtin_ctz(set);
    PyArray_Descr *members[TL_DTYPE_COUNT];
    int count = 0;
    for (tl_dtype dtype = 0; dtype < TL_DTYPE_COUNT; dtype++) {
        if (!(set >> dtype & 1)) continue;
        if (tl_is_float8(dtype)) return tl_py_refuse_float8(dtype), TL_NO_DTYPE;
        members[count++] = state->descrs[dtype == TL_BFLOAT16 ? TL_FLOAT16 : dtype];
    }
    PyArray_Descr *common = PyArray_ResultType(0, NULL, count, members);
    if (!common) return TL_NO_DTYPE;
    const tl_dtype result = tl_py_dtype_of(common);
    Py_DECREF(common);
    if (result != TL_FLOAT16 || !(set >> TL_BFLOAT16 & 1)) return result;
    return set >> TL_FLOAT16 & 1 ? TL_FLOAT32 : TL_BFLOAT16;
}

static PyObject *dtype_function(PyObject *module, PyObject *spelling) {
    tl_dtype dtype = TL_FLOAT64;
    if (!tl_py_dtype_argument(spelling, &dtype)) return NULL;
    return Py_XNewRef(tl_py_descr(PyModule_GetState(module), dtype));
}

static PyObject *is_from_ml_dtypes(PyObject *module, PyObject *descr) {
    if (!PyArray_DescrCheck(descr))
        return PyErr_Format(PyExc_TypeError, "expected a NumPy dtype, got %R", descr);
    const tl_dtype dtype = tl_py_dtype_of((PyArray_Descr *)descr);
    return PyBool_FromLong(dtype != TL_NO_DTYPE && tl_is_from_ml_dtypes(dtype));
}

static bool init(PyObject *module, tl_py_state *state) {
    for (tl_dtype dtype = 0; dtype < TL_DTYPE_COUNT; dtype++)
        if (!tl_is_from_ml_dtypes(dtype) && !tl_py_descr(state, dtype)) return false;
    return true;
}

static PyMethodDef functions[] = {
    {"dtype", TL_PY_ONEARG(dtype_function),
     "dtype(spelling, /)\n--\n\nThe NumPy dtype for any spelling of a dtype that tensors hold."},
    {"is_from_ml_dtypes", TL_PY_ONEARG(is_from_ml_dtypes),
     "is_from_ml_dtypes(dtype, /)\n--\n\nTrue of the dtypes that tensors hold and NumPy lacks."},
    {0},
};

const tl_py_family tl_py_dtypes_family = {.functions = functions, .init = init};
