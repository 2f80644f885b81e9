#include "python/math/products.h"

#include "python/base/hooks.h"
#include "python/base/work.h"
#include "python/exchange/convert.h"
#include "python/math/bridge.h"
#include "python/methods/out.h"

/* A stack of (rows x inner) @ (inner x columns), as a generalized ufunc's loop takes it. */
typedef struct {
    PyUFuncGenericFunction loop;
    void *context;
    tl_shape shape; /* of the result */
    npy_intp extents[4];
    npy_intp strides[9];
} product;

enum { STACK, ROWS, INNER, COLUMNS }; /* the extents */
enum {
    A_STACK,
    B_STACK,
    RESULT_STACK,
    A_ROW,
    A_INNER,
    B_INNER,
    B_COLUMN,
    RESULT_ROW,
    RESULT_COLUMN
};

static bool find_loop(tl_py_state *state, tl_dtype dtype, product *p) {
    if (tl_is_from_ml_dtypes(dtype) || !Py_IS_TYPE(state->matmul, &PyUFunc_Type)) return false;
    const PyUFuncObject *ufunc = (PyUFuncObject *)state->matmul;
    const int type_number = state->descrs[dtype]->type_num;
    for (int i = 0; ufunc->functions && i < ufunc->ntypes; i++) {
        if (ufunc->types[(ptrdiff_t)i * ufunc->nargs] != type_number) continue;
        p->loop = ufunc->functions[i];
        p->context = ufunc->data ? ufunc->data[i] : NULL;
        return true;
    }
    return false;
}

/* Axes count from the end, and those that a tensor lacks have one element. As in NumPy, the stride
 * of such an axis is 0. */
static int64_t extent_at(const tl_tensor *tensor, int back) {
    return back > tensor->ndim ? 1 : tensor->dims[tensor->ndim - back];
}

static int64_t stride_at(const tl_tensor *tensor, int back) {
    return extent_at(tensor, back) == 1 ? 0 : tensor->dims[2 * tensor->ndim - back];
}

/* Returns false unless the leading axes broadcast, and can be walked as one. */
static bool plan_stack(const tl_tensor *a, const tl_tensor *b, product *p) {
    p->shape.ndim = 0;
    if (!tl_shape_broadcast(&p->shape, (int)tl_max(a->ndim - 2, 0), a->dims) ||
        !tl_shape_broadcast(&p->shape, (int)tl_max(b->ndim - 2, 0), b->dims))
        return false;
    int64_t count = 1;
    for (int back = 3; back < p->shape.ndim + 3; back++) {
        const int64_t extent = p->shape.extents[p->shape.ndim + 2 - back];
        if (count == 1) {
            p->strides[A_STACK] = stride_at(a, back);
            p->strides[B_STACK] = stride_at(b, back);
        } else if (extent > 1 && (stride_at(a, back) != p->strides[A_STACK] * count ||
                                  stride_at(b, back) != p->strides[B_STACK] * count)) {
            return false;
        }
        if (__builtin_mul_overflow(count, extent, &count)) return false;
    }
    p->extents[STACK] = count;
    return true;
}

/* Returns false for what is left to the ufunc, which includes every error. */
static bool plan(const tl_tensor *a, const tl_tensor *b, product *p) {
    if (a->dtype != b->dtype || !a->ndim || !b->ndim || !tl_py_count(a) || !tl_py_count(b))
        return false;
    const bool has_columns = b->ndim > 1;
    p->strides[A_STACK] = p->strides[B_STACK] = 0;
    if (extent_at(a, 1) != extent_at(b, 1 + has_columns) || !find_loop(a->state, a->dtype, p) ||
        !plan_stack(a, b, p))
        return false;
    p->extents[ROWS] = extent_at(a, 2);
    p->extents[INNER] = extent_at(a, 1);
    p->extents[COLUMNS] = has_columns ? extent_at(b, 1) : 1;
    p->strides[A_ROW] = stride_at(a, 2);
    p->strides[A_INNER] = stride_at(a, 1);
    p->strides[B_INNER] = stride_at(b, 1 + has_columns);
    p->strides[B_COLUMN] = has_columns ? stride_at(b, 1) : 0;
    if (a->ndim > 1) p->shape.extents[p->shape.ndim++] = p->extents[ROWS];
    if (has_columns) p->shape.extents[p->shape.ndim++] = p->extents[COLUMNS];
    return true;
}

static tl_tensor *multiplied(const char *name, const tl_tensor *a, const tl_tensor *b, product *p) {
    tl_tensor *result = tl_py_new(a->state, a->dtype, p->shape.ndim, p->shape.extents, false);
    if (!result) return NULL;
    if (!result->ndim) result->flags = TL_SCALAR;
    const int64_t itemsize = tl_itemsize(a->dtype), row = p->extents[COLUMNS] * itemsize;
    p->strides[RESULT_STACK] = p->extents[ROWS] * row;
    p->strides[RESULT_ROW] = p->extents[ROWS] > 1 ? row : 0;
    p->strides[RESULT_COLUMN] = p->extents[COLUMNS] > 1 ? itemsize : 0;

    char *data[] = {tl_py_array(a).data, tl_py_array(b).data, result->storage->data};
    const int64_t effort =
        tl_min(tl_py_nbytes(result), INT32_MAX) * tl_min(p->extents[INNER], INT32_MAX);
    tl_py_work work;
    tl_py_begin(&work, effort, false, FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID);
    p->loop(data, p->extents, p->strides, p->context);
    const int raised = fetestexcept(work.watched);
    tl_py_take_gil(&work.unlocked);
    /* The loop raises MemoryError if it cannot copy an operand for the BLAS. */
    if (PyErr_Occurred() || (raised && !tl_py_report_flags(name, raised))) Py_CLEAR(result);
    return result;
}

/* Only for these does numpy.dot make the same call to the BLAS as matmul does. */
static bool is_plain_for_dot(const tl_tensor *tensor) {
    const tl_array array = tl_py_array(tensor);
    return tensor->ndim && tensor->ndim <= 2 && tensor->dims[0] > 1 && extent_at(tensor, 1) > 1 &&
           (tl_array_is_contiguous(&array) || tl_array_is_fortran(&array));
}

static tl_tensor *product_of(tl_py_state *state, bool is_dot, PyObject *const *operands) {
    tl_tensor *a = tl_py_pin((tl_tensor *)operands[0]);
    tl_tensor *b = a ? tl_py_pin((tl_tensor *)operands[1]) : NULL, *result = NULL;
    product p;
    if (b && (!is_dot || (is_plain_for_dot(a) && is_plain_for_dot(b))) && plan(a, b, &p))
        result = multiplied(is_dot ? "dot" : "matmul", a, b, &p);
    else if (b)
        result = (tl_tensor *)tl_py_compute(state, is_dot ? state->dot : state->matmul, operands, 2,
                                            NULL, 0, NULL);
    Py_XDECREF(a);
    Py_XDECREF(b);
    return result;
}

static PyObject *delivered_product(tl_py_state *state, bool is_dot, PyObject *const *inputs,
                                   PyObject *given) {
    tl_py_out out;
    if (!tl_py_out_init(&out, state, is_dot ? "dot" : "matmul", given)) return NULL;
    tl_tensor *a = tl_py_operand(state, inputs[0], TL_NO_DTYPE);
    tl_tensor *b = a ? tl_py_operand(state, inputs[1], TL_NO_DTYPE) : NULL;
    tl_tensor *result =
        b ? product_of(state, is_dot, (PyObject *[]){(PyObject *)a, (PyObject *)b}) : NULL;
    Py_XDECREF(a);
    Py_XDECREF(b);
    if (result && !tl_py_out_check_cast(&out, result->dtype, NPY_SAME_KIND_CASTING))
        Py_CLEAR(result);
    return tl_py_out_finish(&out, result);
}

PyObject *tl_py_matmul(tl_py_state *state, PyObject *const *inputs, PyObject *out) {
    return delivered_product(state, false, inputs, out);
}

static PyObject *matmul(PyObject *module, TL_PY_ARGS) {
    tl_py_state *state = PyModule_GetState(module);
    const Py_ssize_t keywords = tl_py_keyword_count(kwnames);
    if (nargs < 2 || nargs > 3)
        return tl_py_fail(PyExc_TypeError, "matmul() takes 2 operands and out, not %zd arguments",
                          nargs);
    if (nargs + keywords > 3 || (keywords && !tl_py_is_text(PyTuple_GET_ITEM(kwnames, 0), "out")))
        return tl_py_call_hook(state, "matmul_with_keywords", NULL, args, nargs, kwnames);
    return tl_py_matmul(state, args, nargs + keywords == 3 ? args[2] : NULL);
}

static PyObject *dot(tl_tensor *self, TL_PY_ARGS) {
    static const tl_py_signature signature = {"dot", 1, 2, {"b", "out"}};
    PyObject *values[2];
    if (!tl_py_parse(&signature, args, nargs, kwnames, values)) return NULL;
    return delivered_product(self->state, true, (PyObject *[]){(PyObject *)self, values[0]},
                             values[1]);
}

static bool init(PyObject *module, tl_py_state *state) {
    state->matmul = PyObject_GetAttrString(state->numpy, "matmul");
    state->dot = state->matmul ? PyObject_GetAttrString(state->numpy, "dot") : NULL;
    return state->dot;
}

static const PyMethodDef methods[] = {
    {"dot", TL_PY_FAST(dot), "dot($self, /, b, out=None)\n--\n\nThe product that numpy.dot gives."},
    {0},
};

static PyMethodDef functions[] = {
    {"matmul", TL_PY_FAST(matmul),
     "matmul(x1, x2, /, out=None, **kwargs)\n--\n\nx1 @ x2: the matrix product of the last two "
     "axes."},
    {0},
};

const tl_py_family tl_py_products_family = {
    .methods = methods, .functions = functions, .init = init};
