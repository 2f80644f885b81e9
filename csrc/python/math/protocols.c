/* __array_ufunc__ and __array_function__, by which NumPy's own functions take tensors. */
#include "python/exchange/convert.h"
#include "python/exchange/ndarray.h"
#include "python/math/bridge.h"
#include "python/math/elementwise.h"
#include "python/math/products.h"
#include "python/math/ufuncs.h"

enum { NOT_OURS = -1, MATMUL = TL_FUNCTION_COUNT };

/* The arguments of one call. */
typedef struct {
    PyObject *const *args;
    Py_ssize_t nargs;
    PyObject *kwnames;
} call;

static PyObject *as_arrays(tl_py_state *state, PyObject *value, PyObject *pairs);

static PyObject *sequence_as_arrays(tl_py_state *state, PyObject *sequence, PyObject *pairs) {
    PyObject *items = PySequence_Tuple(sequence);
    if (!items) return NULL;
    const Py_ssize_t count = PyTuple_GET_SIZE(items);
    PyObject *arrays = PyList_CheckExact(sequence) ? PyList_New(count) : PyTuple_New(count);
    for (Py_ssize_t i = 0; arrays && i < count; i++) {
        PyObject *item = as_arrays(state, PyTuple_GET_ITEM(items, i), pairs);
        if (item)
            PySequence_Fast_ITEMS(arrays)[i] = item;
        else
            Py_CLEAR(arrays);
    }
    Py_DECREF(items);
    return arrays;
}

static PyObject *dict_as_arrays(tl_py_state *state, PyObject *dict, PyObject *pairs) {
    PyObject *arrays = PyDict_Copy(dict), *key, *value;
    for (Py_ssize_t at = 0; arrays && PyDict_Next(arrays, &at, &key, &value);) {
        PyObject *item = as_arrays(state, value, pairs);
        if (!item || PyDict_SetItem(arrays, key, item) < 0) Py_CLEAR(arrays);
        Py_XDECREF(item);
    }
    return arrays;
}

/* Replaces tensors by arrays, and appends each array and then its tensor to the list `pairs`. */
static PyObject *as_arrays(tl_py_state *state, PyObject *value, PyObject *pairs) {
    if (tl_py_is_tensor(state, value)) {
        PyObject *array = tl_py_to_ndarray((tl_tensor *)value);
        if (array && (PyList_Append(pairs, array) < 0 || PyList_Append(pairs, value) < 0))
            Py_CLEAR(array);
        return array;
    }
    const bool is_dict = PyDict_CheckExact(value);
    if (!is_dict && !PyList_CheckExact(value) && !PyTuple_CheckExact(value))
        return Py_NewRef(value);
    if (!tl_py_check_stack() || Py_EnterRecursiveCall(" while looking for tensors")) return NULL;
    PyObject *arrays = (is_dict ? dict_as_arrays : sequence_as_arrays)(state, value, pairs);
    Py_LeaveRecursiveCall();
    return arrays;
}

/* Borrowed; NULL if it was not passed. */
static PyObject *out_of(const call *c) {
    for (Py_ssize_t i = 0; i < tl_py_keyword_count(c->kwnames); i++)
        if (tl_py_is_text(PyTuple_GET_ITEM(c->kwnames, i), "out")) return c->args[c->nargs + i];
    return NULL;
}

static bool has_math(const PyArray_Descr *descr) {
    const tl_dtype dtype = tl_py_dtype_of(descr);
    return dtype != TL_NO_DTYPE && (descr->kind != 'V' || dtype == TL_BFLOAT16);
}

/* True of a plain array, or one of NumPy's scalars, that a tensor could stand in for. */
static bool fits_a_tensor(PyObject *object) {
    if (PyArray_CheckExact(object)) return has_math(PyArray_DESCR((PyArrayObject *)object));
    if (!PyArray_IsScalar(object, Generic)) return false;
    PyArray_Descr *descr = PyArray_DescrFromScalar(object);
    if (!descr) PyErr_Clear(); /* the ufunc will meet the same failure */
    const bool fits = descr && has_math(descr);
    Py_XDECREF(descr);
    return fits;
}

static bool was_passed(const call *c, PyObject *object) {
    for (Py_ssize_t i = 0; i < c->nargs; i++)
        if (c->args[i] == object) return true;
    PyObject *out = out_of(c);
    for (Py_ssize_t i = 0; out && PyTuple_Check(out) && i < PyTuple_GET_SIZE(out); i++)
        if (PyTuple_GET_ITEM(out, i) == object) return true;
    return out == object;
}

/* An array that stood for a tensor turns back into it. With `wraps`, a new one becomes a tensor. */
static PyObject *restored(tl_py_state *state, const call *c, PyObject *result, PyObject *pairs,
                          bool wraps) {
    for (Py_ssize_t i = 0; i + 1 < PyList_GET_SIZE(pairs); i += 2)
        if (PyList_GET_ITEM(pairs, i) == result) return Py_NewRef(PyList_GET_ITEM(pairs, i + 1));
    const bool adopts = wraps && fits_a_tensor(result) && !was_passed(c, result);
    return adopts ? (PyObject *)tl_py_adopt(state, result) : Py_NewRef(result);
}

static PyObject *each_restored(tl_py_state *state, const call *c, PyObject *results,
                               PyObject *pairs, bool wraps) {
    if (!PyTuple_CheckExact(results)) return restored(state, c, results, pairs, wraps);
    PyObject *tuple = PyTuple_New(PyTuple_GET_SIZE(results));
    for (Py_ssize_t i = 0; tuple && i < PyTuple_GET_SIZE(results); i++) {
        PyObject *item = restored(state, c, PyTuple_GET_ITEM(results, i), pairs, wraps);
        if (item)
            PyTuple_SET_ITEM(tuple, i, item);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *call_on_arrays(tl_py_state *state, PyObject *function, const call *c, bool wraps) {
    PyObject *pairs = PyList_New(0);
    if (!pairs) return NULL;
    const Py_ssize_t count = c->nargs + tl_py_keyword_count(c->kwnames);
    tl_py_arguments arrays;
    bool ok = tl_py_arguments_init(&arrays, count);
    for (Py_ssize_t i = 0; ok && i < count; i++)
        ok = tl_py_arguments_add(&arrays, as_arrays(state, c->args[i], pairs));
    PyObject *result =
        ok ? PyObject_Vectorcall(function, arrays.items, (size_t)c->nargs, c->kwnames) : NULL;
    if (result) Py_SETREF(result, each_restored(state, c, result, pairs, wraps));
    tl_py_arguments_clear(&arrays);
    Py_DECREF(pairs);
    return result;
}

/* A tl_py_function, MATMUL or NOT_OURS. */
static int our_function(tl_py_state *state, PyObject *ufunc) {
    if (ufunc == state->matmul) return MATMUL;
    PyObject *number =
        Py_IS_TYPE(ufunc, &PyUFunc_Type) ? PyDict_GetItem(state->ufunc_numbers, ufunc) : NULL;
    return number ? (int)PyLong_AsLong(number) : NOT_OURS;
}

/* The result is a tensor if a tensor comes before any array. */
static bool gives_tensor(tl_py_state *state, int function, const call *c) {
    for (Py_ssize_t i = 0; i < c->nargs && !tl_py_is_tensor(state, c->args[i]); i++) {
        if (!PyArray_Check(c->args[i])) continue;
        /* NumPy turns its scalar into a 0-d array before it compares, but not before it adds. */
        return PyArray_NDIM((PyArrayObject *)c->args[i]) == 0 && function != NOT_OURS &&
               function != MATMUL && tl_py_functions[function].traits & TL_COMPARES;
    }
    return true;
}

/* These two return 1, 0 or -1. */
static int has_shape_of(PyObject *input, const tl_tensor *out) {
    if (PyArray_Check(input))
        return tl_same_shape(out->ndim, out->dims, PyArray_NDIM((PyArrayObject *)input),
                             (const int64_t *)PyArray_DIMS((PyArrayObject *)input));
    if (!tl_py_is_tensor(out->state, input)) return out->ndim == 0;
    const tl_tensor *tensor = (tl_tensor *)input;
    TL_PY_SNAPSHOT(tensor, -1);
    return tl_same_shape(out->ndim, out->dims, tensor->ndim, tensor->dims);
}

static int suits_our_function(tl_py_state *state, int function, const call *c) {
    if (c->nargs != (function == MATMUL ? 2 : tl_py_functions[function].inputs)) return 0;
    for (Py_ssize_t i = 0; i < c->nargs; i++) {
        PyObject *input = c->args[i];
        if (!tl_py_is_tensor(state, input) && !tl_py_is_number(input) && !fits_a_tensor(input))
            return 0;
    }
    if (!tl_py_keyword_count(c->kwnames)) return 1;
    PyObject *outs = tl_py_keyword_count(c->kwnames) == 1 ? out_of(c) : NULL;
    if (!outs || !PyTuple_CheckExact(outs) || PyTuple_GET_SIZE(outs) != 1 ||
        !tl_py_is_tensor(state, PyTuple_GET_ITEM(outs, 0)))
        return 0;
    /* Unlike our function, a ufunc repeats its result to fill a larger out. */
    const tl_tensor *out = (tl_tensor *)PyTuple_GET_ITEM(outs, 0);
    TL_PY_SNAPSHOT(out, -1);
    int suits = tl_py_count(out) == 0;
    for (Py_ssize_t i = 0; !suits && i < c->nargs; i++) suits = has_shape_of(c->args[i], out);
    return suits;
}

static PyObject *call_ours(tl_py_state *state, int function, const call *c) {
    if (function == MATMUL) return tl_py_matmul(state, c->args, out_of(c));
    tl_py_out out;
    if (!tl_py_out_init(&out, state, tl_py_functions[function].name, out_of(c))) return NULL;
    return tl_py_apply(state, (tl_py_function)function, c->args, &out);
}

/* NumPy's at() would write to read-only memory, and a tensor has nowhere to keep a mask. */
static bool check_targets(tl_py_state *state, const call *c, bool is_at) {
    bool writes_to_tensor = is_at && c->nargs && tl_py_is_tensor(state, c->args[0]);
    if (writes_to_tensor && !tl_py_check_writable((tl_tensor *)c->args[0])) return false;
    PyObject *outs = out_of(c);
    for (Py_ssize_t i = 0; outs && PyTuple_Check(outs) && i < PyTuple_GET_SIZE(outs); i++)
        writes_to_tensor |= tl_py_is_tensor(state, PyTuple_GET_ITEM(outs, i));
    for (Py_ssize_t i = 0; writes_to_tensor && i < c->nargs; i++)
        if (PyArray_Check(c->args[i]) && !tl_py_check_unmasked(&(tl_py_import){0}, c->args[i]))
            return false;
    return true;
}

static PyObject *array_ufunc(tl_tensor *self, TL_PY_ARGS) {
    if (nargs < 2)
        return tl_py_fail(PyExc_TypeError, "__array_ufunc__() takes a ufunc and a method's name");
    tl_py_state *state = self->state;
    PyObject *ufunc = args[0], *name = args[1];
    const call c = {args + 2, nargs - 2, kwnames};
    const int function = our_function(state, ufunc);
    const bool is_call = tl_py_is_text(name, "__call__"), wraps = gives_tensor(state, function, &c);
    const int is_ours =
        wraps && is_call && function != NOT_OURS ? suits_our_function(state, function, &c) : 0;
    if (is_ours) return is_ours < 0 ? NULL : call_ours(state, function, &c);
    if (!check_targets(state, &c, !is_call && tl_py_is_text(name, "at"))) return NULL;
    PyObject *method = is_call ? Py_NewRef(ufunc) : PyObject_GetAttr(ufunc, name);
    if (method) Py_SETREF(method, call_on_arrays(state, method, &c, wraps));
    return method;
}

static bool has_other_types(tl_py_state *state, PyObject *types) {
    if (!PyTuple_CheckExact(types)) return true;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(types); i++) {
        const PyTypeObject *type = (PyTypeObject *)PyTuple_GET_ITEM(types, i);
        if (type != state->tensor_type && type != &PyArray_Type) return true;
    }
    return false;
}

/* The function itself, without NumPy's search for overrides. One that takes like= has none. */
static PyObject *implementation_of(tl_py_state *state, PyObject *function) {
    PyObject *implementation = PyObject_GetAttr(function, state->implementation_name);
    if (implementation || !PyErr_ExceptionMatches(PyExc_AttributeError)) return implementation;
    PyErr_Clear();
    return Py_NewRef(function);
}

static PyObject *array_function(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {
        "__array_function__", 4, 4, {"func", "types", "args", "kwargs"}};
    tl_py_state *state = self->state;
    PyObject *values[4], *result = NULL;
    if (!tl_py_parse(&signature, args, nargs, kwnames, values)) return NULL;
    if (!PyTuple_Check(values[2]) || !PyDict_Check(values[3]))
        return tl_py_fail(PyExc_TypeError, "__array_function__() takes a tuple and a dict");
    PyObject *pairs = PyList_New(0);
    PyObject *arrays = pairs ? sequence_as_arrays(state, values[2], pairs) : NULL;
    PyObject *options = arrays ? dict_as_arrays(state, values[3], pairs) : NULL;
    if (options) {
        /* Other libraries get their turn by a second search. If our tensors are all in some other
         * container, that would only come back here. */
        const bool searches = PyList_GET_SIZE(pairs) && has_other_types(state, values[1]);
        result = searches ? Py_NewRef(values[0]) : implementation_of(state, values[0]);
    }
    if (result) Py_SETREF(result, PyObject_Call(result, arrays, options));
    if (result && PyDict_GET_SIZE(options) && PyDict_GetItemString(options, "out") == result) {
        PyObject *out = tl_py_dict_item(values[3], "out");
        if (out) Py_SETREF(result, out);
    }
    Py_XDECREF(options);
    Py_XDECREF(arrays);
    Py_XDECREF(pairs);
    return result;
}

static PyObject *call_ufunc(PyObject *module, TL_PY_ARGS) {
    if (!nargs) return tl_py_fail(PyExc_TypeError, "call_ufunc() takes a ufunc");
    return call_on_arrays(PyModule_GetState(module), args[0], &(call){args + 1, nargs - 1, kwnames},
                          true);
}

static bool init(PyObject *module, tl_py_state *state) {
    state->implementation_name = PyUnicode_InternFromString("_implementation");
    state->ufunc_numbers = state->implementation_name ? PyDict_New() : NULL;
    bool ok = state->ufunc_numbers;
    for (int i = 0; ok && i < TL_FUNCTION_COUNT; i++) {
        if (tl_py_functions[i].inputs > 2) continue; /* np.clip and np.where are no ufuncs */
        PyObject *ufunc = PyObject_GetAttrString(state->numpy, tl_py_functions[i].ufunc);
        PyObject *number = ufunc ? PyLong_FromLong(i) : NULL;
        ok = number && PyDict_SetItem(state->ufunc_numbers, ufunc, number) == 0;
        Py_XDECREF(number);
        Py_XDECREF(ufunc);
    }
    return ok;
}

static const PyMethodDef methods[] = {
    {"__array_ufunc__", TL_PY_FAST(array_ufunc),
     "__array_ufunc__($self, ufunc, method, /, *inputs, **kwargs)\n--\n\n"},
    {"__array_function__", TL_PY_FAST(array_function),
     "__array_function__($self, /, func, types, args, kwargs)\n--\n\n"},
    {0},
};

static PyMethodDef functions[] = {
    {"call_ufunc", TL_PY_FAST(call_ufunc),
     "call_ufunc(ufunc, /, *inputs, **options)\n--\n\nCalls it on arrays, and gives tensors."},
    {0},
};

const tl_py_family tl_py_protocols_family = {
    .methods = methods, .functions = functions, .init = init};
