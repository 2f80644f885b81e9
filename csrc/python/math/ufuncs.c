#include "python/math/ufuncs.h"

#include "python/base/errors.h"

enum { SLOW_COST = 6, BOTH_BOUNDS = 1 << 1 | 1 << 2 };

typedef TL_ATOMIC(const tl_py_dispatch *) known_dispatch;

/* Those of one function, by the types of its operands. Once set, an entry stays valid. */
struct tl_py_dispatches {
    TL_ATOMIC(known_dispatch *) by_types;
};

#define DESCRIBE(name, ufunc, inputs, traits, doc) {#name, #ufunc, inputs, traits},
const tl_py_function_info tl_py_functions[TL_FUNCTION_COUNT] = {TL_EACH_FUNCTION(DESCRIBE)};

PyObject *tl_py_ufunc(tl_py_state *state, tl_py_function function) {
    const tl_py_function_info *info = &tl_py_functions[function];
    PyObject *home = function == TL_FN_clip ? PyImport_ImportModule("numpy._core.umath")
                                            : Py_NewRef(state->numpy); /* np.clip wraps its ufunc */
    PyObject *ufunc = home ? PyObject_GetAttrString(home, info->ufunc) : NULL;
    Py_XDECREF(home);
    const int inputs = info->inputs - ((info->traits & TL_CHOOSES) != 0);
    if (ufunc && !(Py_IS_TYPE(ufunc, &PyUFunc_Type) && ((PyUFuncObject *)ufunc)->nin == inputs &&
                   ((PyUFuncObject *)ufunc)->nout == 1 && !((PyUFuncObject *)ufunc)->core_enabled))
        Py_SETREF(ufunc, tl_py_fail(PyExc_TypeError, "NumPy's %s has been replaced", info->ufunc));
    return ufunc;
}

/* bfloat16 promotes as float16 does, except beside float16. */
static PyObject *spelling_of(tl_py_state *state, int type, bool has_float16) {
    switch (type) {
    case TL_PYTHON_INT: return (PyObject *)&PyLong_Type;
    case TL_PYTHON_FLOAT: return (PyObject *)&PyFloat_Type;
    case TL_PYTHON_COMPLEX: return (PyObject *)&PyComplex_Type;
    case TL_BFLOAT16: return (PyObject *)state->descrs[has_float16 ? TL_FLOAT32 : TL_FLOAT16];
    default: return (PyObject *)state->descrs[type];
    }
}

/* Sets the dtypes of the loop that NumPy would use. Those that tensors lack are TL_NO_DTYPE. */
static bool resolve(tl_py_state *state, PyUFuncObject *ufunc, const int *types, uint32_t present,
                    tl_dtype *dtypes) {
    PyObject *given = PyTuple_New(ufunc->nargs);
    if (!given) return false;
    for (int i = 0; i < ufunc->nargs; i++)
        PyTuple_SET_ITEM(given, i,
                         Py_NewRef(i < ufunc->nin
                                       ? spelling_of(state, types[i], present >> TL_FLOAT16 & 1)
                                       : Py_None));
    PyObject *found = PyObject_CallMethod((PyObject *)ufunc, "resolve_dtypes", "(O)", given);
    for (int i = 0; found && i < ufunc->nargs; i++)
        dtypes[i] = tl_py_dtype_of((PyArray_Descr *)PyTuple_GET_ITEM(found, i));
    Py_DECREF(given);
    Py_XDECREF(found);
    return found;
}

static bool has_dtype(int type_number, tl_dtype dtype) {
    PyArray_Descr *descr = PyArray_DescrFromType(type_number);
    const bool matches = descr && tl_py_dtype_of(descr) == dtype;
    Py_XDECREF(descr);
    return matches;
}

static void borrow_loop(const PyUFuncObject *ufunc, tl_function *function) {
    for (int loop = 0; loop < ufunc->ntypes && ufunc->functions; loop++) {
        bool matches = true;
        for (int i = 0; matches && i < ufunc->nargs; i++)
            matches = function->dtypes[i] != TL_NO_DTYPE &&
                      has_dtype(ufunc->types[loop * ufunc->nargs + i], function->dtypes[i]);
        if (!matches) continue;
        function->loop = (tl_inner_loop *)ufunc->functions[loop];
        function->context = ufunc->data ? ufunc->data[loop] : NULL;
        return;
    }
}

static void use_formula(tl_py_dispatch *dispatch, tl_operation operation, unsigned scalars) {
    const tl_formula formula = {operation, dispatch->result, scalars, {{0}}};
    dispatch->function = tl_formula_function(&dispatch->context, formula);
    if (!tl_is_half_arithmetic(operation))
        dispatch->watched &= ~FE_INVALID; /* from comparing with NaN */
}

static void use_partial_kernel(tl_py_dispatch *dispatch, tl_partial_operation operation) {
    const tl_function borrowed = dispatch->function;
    tl_partial_kernel *kernel = borrowed.dtypes[0] == TL_FLOAT32 ? tl_kernels.of_floats[operation]
                                : borrowed.dtypes[0] == TL_FLOAT64
                                    ? tl_kernels.of_doubles[operation]
                                    : NULL;
    if (!kernel) return;
    const tl_function own = tl_partial_function(&dispatch->context, borrowed, kernel);
    if (tl_functions_agree(&own, &borrowed, 3)) dispatch->function = own;
}

/* Versions of NumPy differ in which of two zeros they keep. */
static void use_clip_formula(tl_py_dispatch *dispatch, unsigned scalars) {
    const tl_function borrowed = dispatch->function;
    use_formula(dispatch, TL_OP_CLIP, scalars);
    if (!tl_is_integer(dispatch->result) && !tl_is_minifloat(dispatch->result) &&
        !tl_functions_agree(&dispatch->function, &borrowed, 0))
        dispatch->function = borrowed;
}

/* -1 if the function has no formula for float16 and bfloat16. */
static int operation_of(tl_py_function function) {
    static const tl_py_function FUNCTIONS[] = {
        [TL_OP_ADD] = TL_FN_add,           [TL_OP_SUBTRACT] = TL_FN_subtract,
        [TL_OP_MULTIPLY] = TL_FN_multiply, [TL_OP_DIVIDE] = TL_FN_divide,
        [TL_OP_SQUARE] = TL_FN_square,     [TL_OP_SQRT] = TL_FN_sqrt,
        [TL_OP_FLOOR] = TL_FN_floor,       [TL_OP_CEIL] = TL_FN_ceil,
        [TL_OP_TRUNC] = TL_FN_trunc,       [TL_OP_RINT] = TL_FN_rint,
        [TL_OP_MAXIMUM] = TL_FN_maximum,   [TL_OP_MINIMUM] = TL_FN_minimum,
        [TL_OP_NEGATIVE] = TL_FN_negative, [TL_OP_ABSOLUTE] = TL_FN_abs,
    };
    int operation = Py_ARRAY_LENGTH(FUNCTIONS) - 1;
    while (operation >= 0 && FUNCTIONS[operation] != function) operation--;
    return operation;
}

/* Replaces NumPy's loop where one of ours gives the same bits faster. `scalars` has a bit for each
 * input that is a Python number. */
static void speed_up(tl_py_dispatch *dispatch, tl_py_function function, unsigned scalars) {
    const tl_dtype dtype = dispatch->result;
    const bool is_half = tl_is_minifloat(dtype), is_float = tl_dtypes[dtype].kind == 'f';
    const bool is_ordered = is_float || tl_is_integer(dtype);
    const int operation = operation_of(function);
    if (is_half && operation >= 0) {
        use_formula(dispatch, operation, tl_is_half_arithmetic(operation) ? scalars : 0);
        return;
    }
    if (dispatch->function.inputs == 2 && dispatch->function.dtypes[0] == TL_BOOL) {
        /* NumPy's loops for masks use no vectors beside a single value. */
        dispatch->function = tl_contiguous_function(&dispatch->context, dispatch->function);
        return;
    }
    switch (function) {
    case TL_FN_add:
    case TL_FN_subtract:
    case TL_FN_multiply:
    case TL_FN_divide:
        dispatch->function.has_row_kernel = is_ordered && tl_itemsize(dtype) >= 4;
        dispatch->function.operation = operation;
        break;
    case TL_FN_negative: /* NumPy's loop misreads some strides if its result has one too */
    case TL_FN_maximum:
    case TL_FN_minimum:
        if (is_ordered)
            dispatch->function = tl_contiguous_function(&dispatch->context, dispatch->function);
        break;
    case TL_FN_clip:
        if (is_ordered && scalars == BOTH_BOUNDS) use_clip_formula(dispatch, scalars);
        break;
    case TL_FN_sign:
        if (is_float && !is_half) use_formula(dispatch, TL_OP_SIGN, 0);
        break;
    case TL_FN_isfinite:
    case TL_FN_isinf:
    case TL_FN_isnan:
    case TL_FN_signbit: /* NumPy's vector loops for these ignore the stride of their result */
        dispatch->function = tl_contiguous_function(&dispatch->context, dispatch->function);
        break;
    case TL_FN_exp: use_partial_kernel(dispatch, TL_PARTIAL_EXP); break;
    case TL_FN_log: use_partial_kernel(dispatch, TL_PARTIAL_LOG); break;
    case TL_FN_sqrt: use_partial_kernel(dispatch, TL_PARTIAL_SQRT); break;
    case TL_FN_pow: use_partial_kernel(dispatch, TL_PARTIAL_POWER); break;
    case TL_FN_remainder: use_partial_kernel(dispatch, TL_PARTIAL_REMAINDER); break;
    case TL_FN_floor_divide: use_partial_kernel(dispatch, TL_PARTIAL_FLOOR_DIVIDE); break;
    default: break;
    }
}

/* Without memory for the table, NumPy's loop stays. */
static void use_table(tl_py_dispatch *dispatch) {
    _Atomic uint32_t *table = PyMem_Calloc(TL_TABLE_ENTRIES, sizeof *table);
    if (table)
        dispatch->function =
            tl_tabulated_function(&dispatch->context, dispatch->function, dispatch->result, table);
}

static void choose_loop(tl_py_dispatch *dispatch, const tl_py_function_info *info,
                        const PyUFuncObject *ufunc, const int *types) {
    const bool is_bfloat16 = dispatch->result == TL_BFLOAT16;
    if (info->traits & TL_CHOOSES) {
        use_formula(dispatch, TL_OP_CHOOSE, 0);
        dispatch->watched = 0;
    } else if (!(is_bfloat16 && info->traits & TL_NEEDS_BFLOAT16)) {
        borrow_loop(ufunc, &dispatch->function);
        unsigned scalars = 0;
        for (int i = 0; i < info->inputs; i++)
            scalars |= (unsigned)(types[i] >= TL_PYTHON_INT) << i;
        if (!dispatch->function.loop) return;
        if (info->inputs == 1 && info->traits & TL_SLOW && tl_is_minifloat(dispatch->result))
            use_table(dispatch);
        else
            speed_up(dispatch, (tl_py_function)(info - tl_py_functions), scalars);
    }
}

static bool make_dispatch(tl_py_state *state, const tl_py_function_info *info, PyUFuncObject *ufunc,
                          const int *types, tl_py_dispatch *dispatch) {
    const int skipped = info->inputs - ufunc->nin; /* where()'s condition */
    uint32_t present = 0;
    for (int i = skipped; i < info->inputs; i++) present |= 1u << types[i];
    tl_dtype dtypes[TL_MAX_OPERANDS] = {TL_BOOL};
    if (!resolve(state, ufunc, types + skipped, present, dtypes + skipped)) return false;

    const bool is_bfloat16 = present >> TL_BFLOAT16 & 1;
    const tl_dtype half = is_bfloat16 ? TL_BFLOAT16 : TL_FLOAT16;
    *dispatch =
        (tl_py_dispatch){.function = {.inputs = info->inputs, .cost = 1}, .watched = TL_ALL_FLAGS};
    dispatch->result = dtypes[info->inputs] == TL_FLOAT16 ? half : dtypes[info->inputs];
    for (int i = 0; i <= info->inputs; i++) {
        const bool widens = dtypes[i] == TL_FLOAT16 && (is_bfloat16 || info->traits & TL_WIDENS);
        const bool rounds = !is_bfloat16 || info->traits & (TL_COMPARES | TL_CHOOSES);
        dispatch->function.dtypes[i] = widens ? TL_FLOAT32 : dtypes[i];
        if (i < info->inputs)
            dispatch->numbers[i] = widens && rounds ? half : dispatch->function.dtypes[i];
    }
    if (info->traits & TL_SLOW) dispatch->function.cost = SLOW_COST;
    dispatch->may_raise = info->traits & TL_MAY_RAISE && dispatch->result != TL_NO_DTYPE &&
                          tl_dtypes[dispatch->result].kind == 'i' &&
                          (types[1] == TL_PYTHON_INT || tl_dtypes[types[1]].kind == 'i');
    choose_loop(dispatch, info, ufunc, types);
    return true;
}

static void free_dispatch(PyObject *capsule) {
    tl_py_dispatch *dispatch = PyCapsule_GetPointer(capsule, NULL);
    PyMem_Free((void *)dispatch->context.table);
    PyMem_Free(dispatch);
}

/* The list of capsules owns the dispatches. */
static const tl_py_dispatch *add_dispatch(tl_py_state *state, tl_py_function function,
                                          const int *types) {
    const tl_py_function_info *info = &tl_py_functions[function];
    for (int i = 0; i < info->inputs; i++)
        if (types[i] < TL_DTYPE_COUNT && tl_is_float8(types[i]))
            return tl_py_refuse_float8(types[i]);
    const bool copies = info->traits & TL_KEEPS_INTEGERS && tl_is_integer(types[0]);
    PyObject *ufunc = tl_py_ufunc(state, copies ? TL_FN_positive : function), *capsule = NULL;
    tl_py_dispatch *dispatch = ufunc ? PyMem_Calloc(1, sizeof *dispatch) : NULL;
    if (ufunc && !dispatch) PyErr_NoMemory();
    if (dispatch && !(capsule = PyCapsule_New(dispatch, NULL, free_dispatch))) PyMem_Free(dispatch);
    const bool ok = capsule &&
                    make_dispatch(state, info, (PyUFuncObject *)ufunc, types, dispatch) &&
                    PyList_Append(state->dispatch_owners, capsule) == 0 &&
                    PyList_Append(state->dispatch_owners, ufunc) == 0;
    Py_XDECREF(capsule);
    Py_XDECREF(ufunc);
    return ok ? dispatch : NULL;
}

static known_dispatch *add_table(tl_py_state *state, tl_py_function function, size_t places) {
    known_dispatch *table = PyMem_Calloc(places, sizeof *table);
    if (!table) return (known_dispatch *)PyErr_NoMemory();
    TL_PY_LOCK(state->dispatch_owners);
    if (state->dispatches[function].by_types)
        PyMem_Free((void *)table); /* another thread was first */
    else
        state->dispatches[function].by_types = table;
    return state->dispatches[function].by_types;
}

const tl_py_dispatch *tl_py_find_dispatch(tl_py_state *state, tl_py_function function,
                                          const int *types) {
    size_t place = 0, places = 1;
    for (int i = 0; i < tl_py_functions[function].inputs; i++, places *= TL_OPERAND_TYPES)
        place = place * TL_OPERAND_TYPES + (size_t)types[i];
    known_dispatch *table = state->dispatches[function].by_types;
    if (!table && !(table = add_table(state, function, places))) return NULL;
    const tl_py_dispatch *dispatch = table[place];
    if (dispatch) return dispatch;
    dispatch = add_dispatch(state, function, types);
    if (dispatch) table[place] = dispatch;
    return dispatch;
}

void tl_py_free_dispatches(tl_py_state *state) {
    for (int i = 0; state->dispatches && i < TL_FUNCTION_COUNT; i++)
        PyMem_Free((void *)state->dispatches[i].by_types);
    PyMem_Free(state->dispatches);
}

static bool init(PyObject *module, tl_py_state *state) {
    state->dispatches = PyMem_Calloc(TL_FUNCTION_COUNT, sizeof *state->dispatches);
    if (!state->dispatches) return PyErr_NoMemory();
    return (state->dispatch_owners = PyList_New(0));
}

const tl_py_family tl_py_ufuncs_family = {.init = init};
