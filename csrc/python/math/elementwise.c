#include "python/math/elementwise.h"

#include <math.h>

#include "python/base/hooks.h"
#include "python/base/work.h"
#include "python/exchange/convert.h"
#include "python/exchange/ndarray.h"

typedef struct {
    tl_py_state *state;
    tl_py_function function;
    const tl_py_function_info *info;
    const tl_py_dispatch *dispatch;
    PyObject *const *objects;
    tl_tensor *tensors[TL_MAX_INPUTS]; /* NULL for a Python number, which is put in `numbers` */
    _Alignas(TL_MAX_ITEMSIZE) char numbers[TL_MAX_INPUTS][TL_MAX_ITEMSIZE];
} call;

static int number_type(PyObject *object) {
    if (PyFloat_CheckExact(object)) return TL_PYTHON_FLOAT;
    if (PyLong_CheckExact(object)) return TL_PYTHON_INT;
    return PyComplex_CheckExact(object) ? TL_PYTHON_COMPLEX : 0;
}

/* Python numbers take their dtype from the tensors beside them. With none, the last is one itself.
 */
static bool convert_inputs(call *c) {
    const int count = c->info->inputs, first_promoted = (c->info->traits & TL_CHOOSES) != 0;
    int types[TL_MAX_INPUTS] = {0};
    bool has_dtype = false;
    for (int i = 0; i < count; i++) {
        PyObject *object = c->objects[i];
        types[i] = number_type(object);
        if (types[i] && (has_dtype || i < count - 1)) continue;
        c->tensors[i] = tl_py_is_tensor(c->state, object)
                            ? tl_py_snapshot((tl_tensor *)object)
                            : tl_py_operand(c->state, object, TL_NO_DTYPE);
        if (!c->tensors[i]) return false;
        types[i] = (int)c->tensors[i]->dtype;
        has_dtype = i >= first_promoted;
    }
    if (!c->dispatch) c->dispatch = tl_py_find_dispatch(c->state, c->function, types);
    return c->dispatch;
}

/* An integer that lies past a dtype's range compares with its elements as an infinity does. */
static bool compare_with_infinity(call *c, int place) {
    int overflow;
    const long value = PyLong_AsLongAndOverflow(c->objects[place], &overflow);
    const double infinity = overflow < 0 || (!overflow && value < 0) ? -INFINITY : INFINITY;
    int types[] = {TL_PYTHON_FLOAT, TL_PYTHON_FLOAT};
    types[!place] = (int)c->tensors[!place]->dtype;
    memcpy(c->numbers[place], &infinity, sizeof infinity);
    c->dispatch = tl_py_find_dispatch(c->state, c->function, types);
    return c->dispatch;
}

/* Returns 1 if our loop can do the work, 0 if only the ufunc can, or -1. */
static int convert_numbers(call *c) {
    if (!c->dispatch->function.loop || (c->dispatch->may_raise && c->tensors[1])) return 0;
    for (int i = 0; i < c->info->inputs; i++) {
        if (c->tensors[i]) continue;
        const tl_dtype dtype = c->dispatch->numbers[i];
        PyArray_Descr *descr = tl_py_descr(c->state, dtype);
        if (!descr || PyArray_Pack(descr, c->numbers[i], c->objects[i]) < 0) {
            if (!(c->info->traits & TL_COMPARES) || !tl_is_integer(dtype) ||
                c->tensors[!i]->dtype != dtype || !PyErr_ExceptionMatches(PyExc_OverflowError))
                return -1;
            PyErr_Clear();
            return compare_with_infinity(c, i) ? c->dispatch->function.loop != NULL : -1;
        }
        const char top_byte = c->numbers[i][tl_itemsize(dtype) - 1];
        if (i == 1 && c->dispatch->may_raise && top_byte & 0x80) return 0;
    }
    return 1;
}

static tl_tensor *computed_by_ufunc(const call *c) {
    PyObject *arrays[TL_MAX_INPUTS] = {0}, *result = NULL;
    PyObject *ufunc = tl_py_ufunc(c->state, c->function);
    int count = 0;
    for (; ufunc && count < c->info->inputs; count++) {
        tl_tensor *tensor = c->tensors[count];
        arrays[count] = tensor ? tl_py_to_ndarray(tensor) : Py_NewRef(c->objects[count]);
        if (!arrays[count]) break;
    }
    if (count == c->info->inputs) result = PyObject_Vectorcall(ufunc, arrays, (size_t)count, NULL);
    if (result) Py_SETREF(result, (PyObject *)tl_py_adopt(c->state, result));
    while (count) Py_DECREF(arrays[--count]);
    Py_XDECREF(ufunc);
    return (tl_tensor *)result;
}

static bool broadcast_inputs(const call *c, tl_shape *shape) {
    shape->ndim = 0;
    for (int i = 0; i < c->info->inputs; i++) {
        const tl_tensor *tensor = c->tensors[i];
        if (!tensor || tl_shape_broadcast(shape, tensor->ndim, tensor->dims)) continue;
        char shapes[TL_MAX_INPUTS * sizeof(tl_tuple_text) + TL_MAX_INPUTS] = "";
        for (int j = 0, length = 0; j < c->info->inputs; j++)
            length += snprintf(shapes + length, sizeof shapes - (size_t)length, " %s",
                               c->tensors[j] ? tl_py_shape_text(c->tensors[j]).text : "()");
        return tl_py_fail(PyExc_ValueError,
                          "%s: operands could not be broadcast together with shapes%s",
                          c->info->name, shapes);
    }
    return true;
}

static const tl_function *function_of(const tl_py_dispatch *dispatch) {
    const bool skips_table = dispatch->context.table && !tl_has_default_arithmetic();
    return skips_table ? &dispatch->context.inner : &dispatch->function;
}

static bool fill(call *c, const tl_function *function, tl_tensor *result, bool is_new) {
    const int64_t effort = tl_min(tl_py_count(result), INT32_MAX) * 8 * function->cost;
    tl_tensor *pin = NULL;
    if (tl_py_releases_gil(effort) || (TL_FREE_THREADED && !is_new)) {
        for (int i = 0; i < function->inputs; i++) {
            if (!c->tensors[i]) continue;
            Py_SETREF(c->tensors[i], tl_py_pin(c->tensors[i]));
            if (!c->tensors[i]) return false;
        }
        if (!(pin = result = tl_py_pin(result))) return false;
    }
    tl_array target = tl_py_array(result), inputs[TL_MAX_INPUTS];
    for (int i = 0; i < function->inputs; i++)
        inputs[i] = c->tensors[i]
                        ? tl_py_array(c->tensors[i])
                        : (tl_array){.data = c->numbers[i], .dtype = c->dispatch->numbers[i]};
    tl_py_work work;
    tl_py_begin(&work, effort, pin && (is_new || tl_py_is_unbounded(&target)),
                c->dispatch->watched);
    const tl_status status = tl_map(function, &target, inputs, work.interrupt, &work.error);
    const bool ok = tl_py_end(&work, c->state, status, c->info->ufunc);
    Py_XDECREF(pin);
    return ok;
}

static tl_tensor *computed(call *c, tl_py_out *out) {
    const int is_ours = convert_numbers(c);
    const tl_py_dispatch *dispatch = c->dispatch;
    if (is_ours < 0 || (dispatch->result != TL_NO_DTYPE &&
                        !tl_py_out_check_cast(out, dispatch->result, NPY_SAME_KIND_CASTING)))
        return NULL;
    if (!is_ours) return computed_by_ufunc(c);
    tl_shape shape;
    if (!broadcast_inputs(c, &shape)) return NULL;

    const tl_function *function = function_of(dispatch);
    /* What was computed in float32 is rounded to its own dtype before it is cast to another. */
    bool use_temporary = out->tensor && out->tensor->dtype != dispatch->result &&
                         function->dtypes[c->info->inputs] != dispatch->result;
    for (int i = 0; out->tensor && tl_py_count(out->tensor) == 0 && i < c->info->inputs; i++)
        use_temporary |= c->tensors[i] && tl_py_out_may_overlap(out, c->tensors[i]);
    tl_tensor *result =
        tl_py_out_target(out, c->state, dispatch->result, shape.ndim, shape.extents, use_temporary);
    if (result && result != out->tensor && shape.ndim == 0) result->flags = TL_SCALAR;
    if (result && !fill(c, function, result, result != out->tensor)) Py_CLEAR(result);
    return result;
}

static PyObject *apply(call *c, tl_py_out *out) {
    tl_tensor *result = convert_inputs(c) ? computed(c, out) : NULL;
    for (int i = 0; i < TL_MAX_INPUTS; i++) Py_XDECREF(c->tensors[i]);
    return tl_py_out_finish(out, result);
}

PyObject *tl_py_apply(tl_py_state *state, tl_py_function function, PyObject *const *inputs,
                      tl_py_out *out) {
    return apply(&(call){state, function, &tl_py_functions[function], .objects = inputs}, out);
}

PyObject *tl_py_apply_dispatch(tl_py_state *state, const tl_py_function_info *info,
                               const tl_py_dispatch *dispatch, PyObject *const *inputs,
                               tl_py_out *out) {
    return apply(&(call){state, TL_FUNCTION_COUNT, info, dispatch, .objects = inputs}, out);
}

/* Such keywords as dtype= and where= are left to the ufunc. */
static PyObject *call_ufunc(tl_py_state *state, tl_py_function function, TL_PY_ARGS) {
    PyObject *ufunc = tl_py_ufunc(state, function);
    if (ufunc)
        Py_SETREF(ufunc,
                  tl_py_call_hook(state, "with_numpys_keywords", ufunc, args, nargs, kwnames));
    return ufunc;
}

static PyObject *call_function(PyObject *module, tl_py_function function, TL_PY_ARGS) {
    const tl_py_function_info *info = &tl_py_functions[function];
    tl_py_state *state = PyModule_GetState(module);
    const Py_ssize_t keywords = kwnames ? PyTuple_GET_SIZE(kwnames) : 0;
    if (keywords > 1 || (keywords && !tl_py_is_text(PyTuple_GET_ITEM(kwnames, 0), "out")))
        return call_ufunc(state, function, args, nargs, kwnames);
    if (nargs < info->inputs || nargs + keywords > info->inputs + 1)
        return tl_py_fail(PyExc_TypeError, "%s() takes %d operands and out, not %zd arguments",
                          info->name, info->inputs, nargs + keywords);
    tl_py_out out;
    PyObject *given = nargs + keywords > info->inputs ? args[info->inputs] : NULL;
    return tl_py_out_init(&out, state, info->name, given) ? tl_py_apply(state, function, args, &out)
                                                          : NULL;
}

#define DEFINE_FUNCTION(name, ...)                                                                 \
    static PyObject *call_##name(PyObject *module, TL_PY_ARGS) {                                   \
        return call_function(module, TL_FN_##name, args, nargs, kwnames);                          \
    }
TL_EACH_FUNCTION(DEFINE_FUNCTION)

#define PARAMETERS_1 "(x"
#define PARAMETERS_2 "(x1, x2"
#define PARAMETERS_3 "(x1, x2, x3"
#define LIST_FUNCTION(name, ufunc, inputs, traits, doc)                                            \
    {#name, TL_PY_FAST(call_##name),                                                               \
     #name PARAMETERS_##inputs ", /, out=None, **kwargs)\n--\n\n" doc},

static PyMethodDef functions[] = {TL_EACH_FUNCTION(LIST_FUNCTION){0}};

/* Lets __array_ufunc__ find our function for NumPy's. */
static bool init(PyObject *module, tl_py_state *state) {
    PyObject *names = PyDict_New();
    bool ok = names;
    for (int i = 0; ok && i < TL_FUNCTION_COUNT; i++) {
        if (tl_py_functions[i].inputs > 2) continue; /* np.clip and np.where are no ufuncs */
        PyObject *name = PyUnicode_FromString(tl_py_functions[i].name);
        ok = name && PyDict_SetItemString(names, tl_py_functions[i].ufunc, name) == 0;
        Py_XDECREF(name);
    }
    ok = ok && PyModule_AddObjectRef(module, "names_of_ufuncs", names) == 0;
    Py_XDECREF(names);
    return ok;
}

const tl_py_family tl_py_elementwise_family = {.functions = functions, .init = init};
