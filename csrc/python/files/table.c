#include "python/files/table.h"

#include "python/files/mapping.h"
#include "python/files/plan.h"
#include "python/files/tensor_info.h"

#include "core/regions.h"

/* It never changes once it is made, so any number of threads may read through it. */
typedef struct {
    PyObject_HEAD
    tl_py_state *state;
    tl_table table;
    PyObject *sources; /* a list, which Python code never sees */
    PyObject *numbers; /* a dict: the row of each TensorInfo that it was made of */
} table_object;

static void table_dealloc(table_object *self) {
    PyTypeObject *type = Py_TYPE(self);
    tl_table_free(&self->table);
    Py_XDECREF(self->sources);
    Py_XDECREF(self->numbers);
    type->tp_free(self);
    Py_DECREF(type);
}

static table_object *new_table(tl_py_state *state, PyTypeObject *type) {
    table_object *self = (table_object *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->state = state;
    if (!(self->sources = PyList_New(0)) || !(self->numbers = PyDict_New())) Py_CLEAR(self);
    if (self) PyObject_GC_UnTrack(self->sources);
    return self;
}

PyObject *tl_py_table_adopt(tl_py_state *state, tl_table *table, PyObject *source) {
    table_object *self = new_table(state, state->table_type);
    if (self && PyList_Append(self->sources, source) < 0) Py_CLEAR(self);
    if (!self) return NULL;
    self->table = *table;
    *table = (tl_table){0};
    return (PyObject *)self;
}

/* The number that `key` has in a dict, which gives it `next` if it has none. Uses up `key`. */
static int64_t number_for(PyObject *numbers, PyObject *key, int64_t next) {
    PyObject *value = key ? PyLong_FromLong(next) : NULL;
    PyObject *found = value ? PyDict_SetDefault(numbers, key, value) : NULL;
    const int64_t number = found ? PyLong_AsLong(found) : -1;
    Py_XDECREF(value);
    Py_XDECREF(key);
    return number;
}

/* `seen` numbers sources and payloads by their address, and rows by identity_of(). */
static int64_t add_payload(table_object *self, PyObject *seen, tl_py_info *base) {
    const int64_t next = self->table.payloads.size / (int64_t)sizeof(tl_payload);
    const int64_t number = number_for(seen, PyLong_FromVoidPtr(base), next);
    if (number != next) return number;
    tl_payload payload = base->payload;
    const int64_t next_source = PyList_GET_SIZE(self->sources);
    payload.source = (int32_t)number_for(seen, PyLong_FromVoidPtr(base->source), next_source);
    if (payload.source < 0 ||
        (payload.source == next_source && PyList_Append(self->sources, base->source) < 0))
        return -1;
    tl_error error;
    if (!tl_table_add_payload(&self->table, &payload, &error)) return number;
    tl_py_raise(self->state, &error);
    return -1;
}

/* What tied tensors have in common. Empty ones are never tied. */
static PyObject *identity_of(const tl_py_info *info, const tl_row *row) {
    int64_t words[5 + 2 * TL_MAX_DIMS];
    words[0] = row->nbytes ? row->payload : -(intptr_t)info;
    words[1] = row->offset;
    words[2] = row->dtype;
    words[3] = row->conversions;
    words[4] = row->ndim;
    memcpy(words + 5, info->dims, (size_t)tl_row_dim_count(row) * sizeof *words);
    return PyBytes_FromStringAndSize((const char *)words,
                                     (5 + tl_row_dim_count(row)) * (Py_ssize_t)sizeof *words);
}

static bool add_info(table_object *self, PyObject *seen, PyObject *object) {
    if (!tl_py_is_info(self->state, object))
        return tl_py_fail(PyExc_TypeError, "a table is made of TensorInfos");
    tl_py_info *info = (tl_py_info *)object;
    tl_row row = info->row;
    if ((row.payload = add_payload(self, seen, tl_py_info_base(info))) < 0) return false;
    const int64_t next = tl_table_count(&self->table);
    const int64_t number = number_for(seen, identity_of(info, &row), next);
    tl_error error;
    if (number == next && tl_table_add_row(&self->table, row, info->dims, &error))
        return tl_py_raise(self->state, &error);
    return number >= 0 && number_for(self->numbers, Py_NewRef(object), number) >= 0;
}

static PyObject *table_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *given;
    if (!PyArg_ParseTuple(args, "O", &given)) return NULL;
    PyTypeObject *base = type;
    while (base->tp_base != &PyBaseObject_Type) base = base->tp_base;
    PyObject *infos = PySequence_Tuple(given), *seen = infos ? PyDict_New() : NULL;
    table_object *self = seen ? new_table(PyType_GetModuleState(base), type) : NULL;
    for (Py_ssize_t i = 0; self && i < PyTuple_GET_SIZE(infos); i++)
        if (!add_info(self, seen, PyTuple_GET_ITEM(infos, i))) Py_CLEAR(self);
    tl_error error;
    if (self && tl_table_check_expansion(&self->table, &error))
        Py_SETREF(self, tl_py_raise(self->state, &error));
    Py_XDECREF(seen);
    Py_XDECREF(infos);
    return (PyObject *)self;
}

static Py_ssize_t table_length(table_object *self) { return tl_table_count(&self->table); }

static bool check_number(const table_object *self, int64_t number) {
    return (number >= 0 && number < tl_table_count(&self->table)) ||
           tl_py_fail(PyExc_IndexError, "there is no such tensor");
}

static PyObject *table_item(table_object *self, Py_ssize_t number) {
    if (!check_number(self, number)) return NULL;
    const tl_table *table = &self->table;
    const int source = tl_table_payload(table, tl_table_row(table, number)->payload)->source;
    return tl_py_info_from_table(self->state, (PyObject *)self, table, number,
                                 PyList_GET_ITEM(self->sources, source));
}

/* The rows in a list, or all if it is None. The caller frees them. */
static int64_t *parse_numbers(const table_object *self, PyObject *list, int64_t *count) {
    if (list != Py_None && !PyList_Check(list))
        return tl_py_fail(PyExc_TypeError, "tensor numbers come as a list");
    TL_PY_LOCK(list);
    *count = list == Py_None ? tl_table_count(&self->table) : PyList_GET_SIZE(list);
    int64_t *numbers = PyMem_New(int64_t, (size_t)*count);
    if (!numbers) PyErr_NoMemory();
    for (int64_t i = 0; numbers && i < *count; i++) {
        PyObject *item = list == Py_None ? NULL : PyList_GET_ITEM(list, i);
        numbers[i] = !item ? i : PyLong_Check(item) ? PyLong_AsLong(item) : -1;
        if (check_number(self, numbers[i])) continue;
        PyMem_Free(numbers);
        return NULL;
    }
    return numbers;
}

static tl_py_plan *new_plan(table_object *self) {
    return tl_py_plan_new(self->state, (PyObject *)self, &self->table, self->sources);
}

static tl_tensor *pin_target(const table_object *self, PyObject *given) {
    if (!tl_py_is_tensor(self->state, given))
        return tl_py_fail(PyExc_TypeError, "a target is a tensor");
    return tl_py_check_writable((tl_tensor *)given) ? tl_py_pin((tl_tensor *)given) : NULL;
}

/* `given` is NULL for a new tensor. */
static bool plan_row(table_object *self, tl_py_plan *plan, int64_t number, PyObject *given) {
    const tl_row *row = tl_table_row(&self->table, number);
    const int64_t *shape = tl_row_dims(&self->table, row);
    tl_tensor *target = given ? pin_target(self, given)
                              : tl_py_new(self->state, row->dtype, row->ndim, shape, false);
    if (!tl_py_plan_hold(plan, target)) return false;
    const tl_array array = tl_py_array(target);
    if (!tl_same_shape(row->ndim, shape, array.ndim, array.shape))
        return tl_py_fail(PyExc_ValueError, "a target does not fit its tensor");
    tl_error error;
    return !tl_plan_row(&plan->plan, number, &array, &error) || tl_py_raise(self->state, &error);
}

static PyObject *table_read(table_object *self, PyObject *list) {
    int64_t count = 0, *numbers = parse_numbers(self, list, &count);
    tl_py_plan *plan = numbers ? new_plan(self) : NULL;
    bool ok = plan;
    const int64_t cached = tl_cache_nbytes();
    for (int64_t i = 0; ok && i < count; i++) ok = plan_row(self, plan, numbers[i], NULL);
    if (ok) plan->plan.is_refill = 2 * (cached - tl_cache_nbytes()) > plan->plan.nbytes;
    PyObject *tensors = ok && tl_py_plan_run(plan) ? PyList_New(count) : NULL;
    for (int64_t i = 0; tensors && i < count; i++)
        PyList_SET_ITEM(tensors, i, Py_NewRef(tl_py_plan_target(plan, i)));
    Py_XDECREF(plan);
    PyMem_Free(numbers);
    return tensors;
}

static PyObject *table_read_into(table_object *self, PyObject *args) {
    PyObject *list, *given;
    if (!PyArg_ParseTuple(args, "OO", &list, &given)) return NULL;
    PyObject *targets = PySequence_Tuple(given);
    int64_t count = 0, *numbers = targets ? parse_numbers(self, list, &count) : NULL;
    tl_py_plan *plan = numbers ? new_plan(self) : NULL;
    bool ok = plan && (PyTuple_GET_SIZE(targets) == count ||
                       tl_py_fail(PyExc_ValueError, "each tensor needs one target"));
    if (ok) plan->plan.is_refill = true;
    for (int64_t i = 0; ok && i < count; i++)
        ok = plan_row(self, plan, numbers[i], PyTuple_GET_ITEM(targets, i));
    ok = ok && tl_py_plan_run(plan);
    Py_XDECREF(plan);
    Py_XDECREF(targets);
    PyMem_Free(numbers);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *table_verify(table_object *self, PyObject *list) {
    int64_t count = 0, *numbers = parse_numbers(self, list, &count);
    tl_py_plan *plan = numbers ? new_plan(self) : NULL;
    bool ok = plan;
    tl_error error;
    for (int64_t i = 0; ok && i < count; i++)
        ok =
            !tl_plan_row(&plan->plan, numbers[i], NULL, &error) || tl_py_raise(self->state, &error);
    ok = ok && tl_py_plan_run(plan);
    Py_XDECREF(plan);
    PyMem_Free(numbers);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static bool plan_runs(table_object *self, tl_py_plan *plan, int64_t number, const tl_tensor *starts,
                      const tl_shape *strides) {
    TL_PY_SNAPSHOT(starts, false);
    if (starts->dtype != TL_INT64 || !tl_py_is_contiguous(starts))
        return tl_py_fail(PyExc_TypeError, "starts are a contiguous tensor of int64");
    const tl_array target = tl_py_array(tl_py_plan_target(plan, 0));
    tl_error error;
    return !tl_plan_runs(&plan->plan, number, (const int64_t *)tl_py_array(starts).data,
                         tl_py_count(starts), strides->ndim, strides->extents, &target, &error) ||
           tl_py_raise(self->state, &error);
}

static PyObject *table_read_runs(table_object *self, PyObject *args) {
    long number;
    tl_tensor *starts;
    PyObject *steps, *target;
    tl_shape strides;
    if (!PyArg_ParseTuple(args, "lO!OO", &number, self->state->tensor_type, &starts, &steps,
                          &target) ||
        !check_number(self, number) || !tl_py_integers(steps, &strides))
        return NULL;
    tl_py_plan *plan = new_plan(self);
    const bool ok = plan && tl_py_plan_hold(plan, pin_target(self, target)) &&
                    plan_runs(self, plan, number, starts, &strides) && tl_py_plan_run(plan);
    Py_XDECREF(plan);
    return ok ? Py_NewRef(Py_None) : NULL;
}

/* An argument of read_ranges: a vector of int64, or one number that stands for all. */
typedef struct {
    const char *data;
    int64_t stride, number;
} column;

static int64_t entry_of(const column *self, int64_t index) {
    int64_t entry = self->number;
    if (self->data) memcpy(&entry, self->data + index * self->stride, sizeof entry);
    return entry;
}

/* The plan keeps the vector pinned. `*count` is -1, or the length that it must have. */
static bool parse_column(tl_py_plan *plan, PyObject *given, column *result, int64_t *count) {
    *result = (column){0};
    if (!tl_py_is_tensor(plan->state, given)) return tl_py_integer(given, &result->number);
    tl_tensor *pin = tl_py_pin((tl_tensor *)given);
    if (!tl_py_plan_hold(plan, pin)) return false;
    const tl_array array = tl_py_array(pin);
    if (array.dtype != TL_INT64 || array.ndim != 1 || (*count >= 0 && *count != array.shape[0]))
        return tl_py_fail(PyExc_TypeError, "ranges come as vectors of int64, of one length");
    *count = array.shape[0];
    *result = (column){array.data, array.strides[0], 0};
    return true;
}

enum { ROWS, STARTS, LENGTHS, PLACES, COLUMNS };

static bool plan_ranges(tl_py_plan *plan, PyObject *const given[COLUMNS]) {
    const tl_array target = tl_py_array(tl_py_plan_target(plan, 0));
    if (!tl_array_nbytes(&target) || !tl_array_is_contiguous(&target))
        return tl_py_fail(PyExc_ValueError, "the target must be contiguous, and not empty");
    column columns[COLUMNS];
    const bool has_places = given[PLACES] != Py_None;
    int64_t count = -1;
    for (int i = 0; i < PLACES + has_places; i++)
        if (!parse_column(plan, given[i], &columns[i], &count)) return false;
    tl_error error;
    for (int64_t i = 0, next = 0; i < count; i++) {
        const int64_t start = entry_of(&columns[STARTS], i),
                      length = entry_of(&columns[LENGTHS], i);
        tl_slice slice = {entry_of(&columns[ROWS], i), start, -1,
                          has_places ? entry_of(&columns[PLACES], i) : next};
        if (__builtin_add_overflow(start, length, &slice.stop)) slice.stop = -1;
        if (tl_plan_slice(&plan->plan, slice, &target, &error))
            return tl_py_raise(plan->state, &error);
        next = slice.place + length;
    }
    return true;
}

static PyObject *table_read_ranges(table_object *self, PyObject *args) {
    PyObject *given[COLUMNS], *target;
    if (!PyArg_ParseTuple(args, "OOOOO", &given[ROWS], &given[STARTS], &given[LENGTHS],
                          &given[PLACES], &target))
        return NULL;
    tl_py_plan *plan = new_plan(self);
    if (plan) plan->plan.is_refill = true;
    const bool ok = plan && tl_py_plan_hold(plan, pin_target(self, target)) &&
                    plan_ranges(plan, given) && tl_py_plan_run(plan);
    Py_XDECREF(plan);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *table_map(table_object *self, PyObject *args) {
    PyObject *list, *map_file = Py_None;
    if (!PyArg_ParseTuple(args, "O|O", &list, &map_file)) return NULL;
    int64_t count = 0, *numbers = parse_numbers(self, list, &count);
    PyObject *tensors =
        numbers ? tl_py_map_rows(self->state, &self->table, self->sources, numbers, count, map_file)
                : NULL;
    PyMem_Free(numbers);
    return tensors;
}

static PyObject *table_iter(PyObject *self) { return PySeqIter_New(self); }

static PyObject *get_numbers(table_object *self, void *unused) { return Py_NewRef(self->numbers); }

static bool init(PyObject *module, tl_py_state *state) {
    static PyMethodDef methods[] = {
        {"read", TL_PY_ONEARG(table_read),
         "read($self, numbers, /)\n--\n\nThe listed tensors, or all, verified."},
        {"read_into", TL_PY_CAST(table_read_into), METH_VARARGS,
         "read_into($self, numbers, targets, /)\n--\n\nThe same, each into a tensor of its shape "
         "and of any dtype and layout."},
        {"read_runs", TL_PY_CAST(table_read_runs), METH_VARARGS,
         "read_runs($self, number, starts, strides, target, /)\n--\n\nFill target with a slice. "
         "Its last axes have those strides, and each position along the others has a start. Both "
         "count bytes. Only checksums of blocks are verified."},
        {"read_ranges", TL_PY_CAST(table_read_ranges), METH_VARARGS,
         "read_ranges($self, numbers, starts, lengths, places, target, /)\n--\n\nRead ranges along "
         "the first axis of tensors in C order, to places along that of a contiguous target, or if "
         "places is None one after another. Only checksums of blocks are verified."},
        {"verify", TL_PY_ONEARG(table_verify),
         "verify($self, numbers, /)\n--\n\nCheck the listed tensors, or all."},
        {"map", TL_PY_CAST(table_map), METH_VARARGS,
         "map($self, numbers, map_file=None, /)\n--\n\nThe listed tensors, or all, mapped "
         "copy-on-write or within map_file(source). None stands for one that cannot be used where "
         "it lies."},
        {0},
    };
    static PyGetSetDef properties[] = {
        {"numbers", (getter)get_numbers, NULL, "The row of each TensorInfo that was given.", NULL},
        {0},
    };
    PyType_Slot slots[] = {
        {Py_tp_doc, "Table(infos, /)\n--\n\nA sequence of TensorInfos, in which those that are the "
                    "same view of one payload share a row."},
        {Py_tp_new, table_new},
        {Py_tp_dealloc, table_dealloc},
        {Py_tp_methods, methods},
        {Py_tp_getset, properties},
        {Py_tp_iter, table_iter},
        {Py_sq_length, table_length},
        {Py_sq_item, table_item},
        {0},
    };
    PyType_Spec spec = {"tensorlib._core.Table", sizeof(table_object), 0, Py_TPFLAGS_BASETYPE,
                        slots};
    return tl_py_add_type(module, &spec, &state->table_type);
}

const tl_py_family tl_py_table_family = {.init = init};
