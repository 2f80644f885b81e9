/* The life of tensors and pins. Like ndarrays they are invisible to the garbage collector: several
 * may share one reference to a foreign owner, which the collector would count once for each. */
#include "python/base/tensor.h"

#include <structmember.h>

#include "kernels/kernels.h"

#if PY_VERSION_HEX < 0x030D0000
#define PyThreadState_GetUnchecked _PyThreadState_UncheckedGet
#endif

typedef struct tl_py_lease {
    tl_storage *storage;
    struct tl_py_lease *next;
    PyObject *numbers; /* NULL, or a dict in which each bytes object is its own key */
} lease;

/* Not from Python's allocator, since this is called under a lock. */
static inline bool allocate_dims(tl_tensor *self, int ndim) {
    self->ndim = (uint8_t)ndim;
    self->dims = ndim <= TL_INLINE_DIMS ? self->inline_dims : malloc(sizeof(int64_t[2]) * ndim);
    return self->dims;
}

static inline void init_object(tl_tensor *self, tl_py_state *state, PyTypeObject *type,
                               tl_dtype dtype, int flags) {
    PyObject_Init((PyObject *)self, type);
    self->state = state;
    self->dtype = dtype;
    self->weak_references = NULL;
    self->leases = NULL;
#if TL_FREE_THREADED
    atomic_init(&self->flags, (uint8_t)flags);
    atomic_init(&self->lock, false);
    self->original = NULL;
#else
    self->flags = (uint8_t)flags;
#endif
}

static void *fail_to_allocate(tl_tensor *self) {
    PyObject_Free(self);
    return PyErr_NoMemory();
}

/* The caller sets the storage before anything else can fail. */
static inline tl_tensor *allocate(tl_py_state *state, const tl_layout *layout, int flags) {
    const int ndim = layout->ndim;
    tl_tensor *self = PyObject_Malloc(sizeof *self);
    if (!self || !allocate_dims(self, ndim)) return fail_to_allocate(self);
    init_object(self, state, state->tensor_type, layout->dtype, flags);
    self->offset = layout->offset;
    for (int axis = 0; axis < ndim; axis++) {
        self->dims[axis] = layout->shape[axis];
        self->dims[ndim + axis] = layout->strides[axis];
    }
    return self;
}

/* What `tensor` shows at one moment, with a `claim` on its storage. */
static inline tl_tensor *duplicate(const tl_tensor *tensor, PyTypeObject *type,
                                   void (*claim)(tl_storage *)) {
    tl_tensor *self = PyObject_Malloc(sizeof *self);
    if (!self) return fail_to_allocate(self);
    tl_lock *lock = (tl_lock *)&tensor->lock;
    tl_lock_acquire(lock);
    const int ndim = tensor->ndim, flags = tensor->flags;
    const bool ok = allocate_dims(self, ndim);
    if (ok) {
        for (int i = 0; i < 2 * ndim; i++) self->dims[i] = tensor->dims[i];
        self->offset = tensor->offset;
        claim(self->storage = tensor->storage);
    }
    tl_lock_release(lock);
    if (!ok) return fail_to_allocate(self);
    init_object(self, tensor->state, type, tensor->dtype, flags);
    return self;
}

static void free_object(tl_tensor *self) {
    PyTypeObject *type = Py_TYPE(self);
    if (self->dims != self->inline_dims) free(self->dims);
    PyObject_Free(self);
    Py_DECREF(type);
}

__attribute__((noinline)) static void end_loan_without_gil(tl_storage *storage) {
    PyThreadState *thread = PyEval_SaveThread();
    tl_storage_end_loan(storage);
    PyEval_RestoreThread(thread);
}

static inline void drop_storage(tl_storage *storage, bool was_last) {
    if (!was_last) return;
    if (storage->block.kind == TL_BLOCK_REGION && tl_storage_frees_slowly(storage))
        end_loan_without_gil(storage);
    else
        tl_storage_end_loan(storage);
}

void tl_py_release_storage(tl_storage *storage) {
    drop_storage(storage, tl_storage_drop(storage, false));
}

/* PyGILState_Check() says yes on any thread once a subinterpreter has been made. */
static bool holds_gil(void) {
    if (!Py_IsInitialized()) return false;
    const PyThreadState *own = PyGILState_GetThisThreadState();
    return own && own == PyThreadState_GetUnchecked();
}

void tl_py_end_loan(tl_storage *storage) {
    if (holds_gil() && tl_storage_frees_slowly(storage))
        end_loan_without_gil(storage);
    else
        tl_storage_end_loan(storage);
}

#if TL_FREE_THREADED
tl_tensor *tl_py_snapshot(const tl_tensor *tensor) {
    if (tensor->original) return (tl_tensor *)Py_NewRef((PyObject *)tensor);
    tl_tensor *snapshot = duplicate(tensor, tensor->state->tensor_type, tl_storage_watch);
    if (snapshot) snapshot->original = (tl_tensor *)Py_NewRef((PyObject *)tensor);
    return snapshot;
}

static void release_snapshot(tl_tensor *self) {
    tl_storage *vacated;
    drop_storage(self->storage, tl_storage_drop_watch(self->storage, &vacated));
    while (vacated) {
        tl_storage *next = vacated->next;
        tl_py_release_storage(vacated);
        vacated = next;
    }
    Py_DECREF(self->original);
    free_object(self);
}
#endif

static void tensor_dealloc(tl_tensor *self) {
    /* Without the GIL, another thread may be dropping a weak reference. */
    if (TL_FREE_THREADED || self->weak_references) PyObject_ClearWeakRefs((PyObject *)self);
#if TL_FREE_THREADED
    if (self->original) {
        release_snapshot(self);
        return;
    }
#endif
    while (self->leases) {
        lease *ended = self->leases;
        self->leases = ended->next;
        tl_storage_end_lease(ended->storage);
        Py_XDECREF(ended->numbers);
        free(ended);
    }
    drop_storage(self->storage, tl_storage_drop(self->storage, false));
    free_object(self);
}

static void pin_dealloc(tl_tensor *self) {
    drop_storage(self->storage, tl_storage_drop(self->storage, true));
    free_object(self);
}

/* Uses up the caller's reference to `storage`, which is NULL if `error` says why. */
static tl_tensor *first_tensor_on(tl_py_state *state, tl_storage *storage, const tl_layout *layout,
                                  int flags, const tl_error *error) {
    if (!storage) return tl_py_raise(state, error);
    tl_tensor *self = allocate(state, layout, flags);
    if (self)
        self->storage = storage;
    else
        tl_storage_release(storage);
    return self;
}

tl_tensor *tl_py_new(tl_py_state *state, tl_dtype dtype, int ndim, const int64_t *shape,
                     bool zeroed) {
    tl_layout layout;
    tl_error error;
    if (tl_layout_contiguous(&layout, dtype, ndim, shape, &error))
        return tl_py_raise(state, &error);
    tl_storage *storage = tl_storage_new(tl_layout_nbytes(&layout), zeroed, &error);
    return first_tensor_on(state, storage, &layout, 0, &error);
}

tl_tensor *tl_py_view(const tl_tensor *base, const tl_layout *layout) {
    tl_py_state *state = base->state;
    tl_tensor *self =
        allocate(state, layout, TL_VIEW | (base->flags & (TL_READONLY | TL_HIDDEN_COPY)));
    if (!self) return NULL;
    self->storage = tl_storage_retain(base->storage);
    /* Only an empty view can point outside its storage. */
    if ((uint64_t)self->offset > (uint64_t)self->storage->nbytes) self->offset = 0;
    return self;
}

tl_tensor *tl_py_alias(const tl_tensor *tensor) {
    TL_PY_SNAPSHOT(tensor, NULL);
    tl_layout layout;
    tl_py_layout(tensor, &layout);
    return tl_py_view(tensor, &layout);
}

tl_tensor *tl_py_pin(const tl_tensor *tensor) {
    return duplicate(tensor, tensor->state->pin_type, tl_storage_pin);
}

tl_tensor *tl_py_pin_argument(const tl_py_state *state, PyObject *object) {
    if (tl_py_is_tensor(state, object)) return tl_py_pin((tl_tensor *)object);
    return tl_py_fail(PyExc_TypeError, "this takes a tensorlib.Tensor, not %.100s",
                      Py_TYPE(object)->tp_name);
}

/* Where some bytes lie within a storage, or -1. */
static int64_t offset_in(const tl_storage *storage, const char *start, int64_t nbytes) {
    const int64_t room = storage->nbytes; /* before the address, in case it is growing */
    const uintptr_t offset = (uintptr_t)start - (uintptr_t)storage->data;
    return nbytes <= room && offset <= (uintptr_t)(room - nbytes) ? (int64_t)offset : -1;
}

tl_tensor *tl_py_wrap(tl_py_state *state, char *data, tl_layout *layout, bool readonly,
                      tl_storage *ours, tl_owner owner) {
    static _Alignas(TL_CACHE_LINE) char nowhere[1]; /* an empty tensor may come with no address */
    const int flags = readonly ? TL_READONLY : 0;
    layout->offset = 0;
    tl_array array = tl_array_at(data ? data : nowhere, layout);
    tl_span span = tl_array_span(&array);
    const int64_t start = ours ? offset_in(ours, array.data + span.low, span.high - span.low) : -1;
    if (start >= 0) {
        layout->offset = start - span.low;
        tl_tensor *view =
            first_tensor_on(state, tl_storage_retain(ours), layout, flags | TL_VIEW, NULL);
        owner.release(owner.context);
        return view;
    }
    layout->offset = -span.low;
    owner.is_readonly = readonly;
    /* Moving must keep the alignment of every view, of whatever dtype. */
    if ((uintptr_t)(array.data + span.low) % TL_MAX_ITEMSIZE) owner.may_leave = false;
    tl_error error;
    tl_storage *storage =
        tl_storage_wrap(array.data + span.low, span.high - span.low, owner, &error);
    return first_tensor_on(state, storage, layout, flags, &error);
}

static void drop_reference(void *object) { Py_DECREF((PyObject *)object); }

static void release_object(void *object) { tl_py_call_with_gil(drop_reference, object); }

tl_owner tl_py_owner(PyObject *object) {
    return (tl_owner){.release = release_object, .context = Py_NewRef(object)};
}

static void take_contents(tl_tensor *to, const tl_tensor *from) {
    to->storage = from->storage;
    to->offset = from->offset;
    to->ndim = from->ndim;
    memcpy(to->inline_dims, from->inline_dims, sizeof to->inline_dims);
    to->dims = from->ndim <= TL_INLINE_DIMS ? to->inline_dims : from->dims;
}

static void swap(tl_tensor *tensor, tl_tensor *other) {
    tl_tensor held;
    take_contents(&held, tensor);
    take_contents(tensor, other);
    take_contents(other, &held);
}

bool tl_py_swap_contents(tl_tensor *tensor, const tl_storage *expected, tl_tensor *other,
                         int lost_flags) {
    tensor = tl_py_original(tensor);
    tl_lock_acquire(&tensor->lock);
    const bool is_in_place = tensor->storage == expected;
    if (is_in_place) {
        swap(tensor, other);
        tensor->flags &= (uint8_t)~lost_flags;
    }
    tl_lock_release(&tensor->lock);
    return is_in_place;
}

bool tl_py_swap_layouts(tl_tensor *snapshot, tl_tensor *view, int lost_flags) {
    if (!TL_FREE_THREADED) return tl_py_swap_contents(snapshot, view->storage, view, lost_flags);
    tl_tensor *twin = tl_py_alias(view);
    if (!twin) return false;
    const bool ok = tl_py_swap_contents(snapshot, view->storage, view, lost_flags);
    if (ok) swap(snapshot, twin);
    Py_DECREF(twin);
    return ok || tl_py_fail(PyExc_BufferError,
                            "cannot resize a tensor that is being moved by another thread");
}

static inline lease *take_lease(tl_tensor *tensor, const tl_tensor *pin) {
    tl_lock_acquire(&tensor->lock);
    lease *held = tensor->leases;
    if (!held || held->storage != pin->storage) {
        held = malloc(sizeof *held);
        if (held) {
            *held = (lease){pin->storage, tensor->leases, NULL};
            tensor->leases = held;
            tl_storage_lease(pin->storage);
        }
    }
    tl_lock_release(&tensor->lock);
    if (!held) return (lease *)PyErr_NoMemory();
    tl_storage_mark_leased(pin->storage);
    return held;
}

bool tl_py_lease(tl_tensor *tensor, const tl_tensor *pin) {
    return take_lease(tl_py_original(tensor), pin);
}

int64_t *tl_py_lease_with(tl_tensor *tensor, const tl_tensor *pin, const int64_t *numbers,
                          int count) {
    tensor = tl_py_original(tensor);
    lease *held = take_lease(tensor, pin);
    if (!held) return NULL;
    TL_PY_LOCK(tensor);
    if (!held->numbers) {
        PyObject *created = PyDict_New(); /* which may run Python code that gets here first */
        if (!created) return NULL;
        if (held->numbers)
            Py_DECREF(created);
        else
            held->numbers = created;
    }
    PyObject *copy =
        PyBytes_FromStringAndSize((const char *)numbers, count * (Py_ssize_t)sizeof *numbers);
    PyObject *kept = copy ? PyDict_SetDefault(held->numbers, copy, copy) : NULL;
    Py_XDECREF(copy);
    return kept ? (int64_t *)PyBytes_AS_STRING(kept) : NULL;
}

bool tl_py_check_writable(const tl_tensor *tensor) {
    if (!(tensor->flags & TL_READONLY)) return true;
    const char *reason =
        "it is broadcast, a diagonal, or over read-only memory. clone() gives a writable copy";
    if (tensor->flags & TL_SCALAR)
        reason =
            "it is a copy of one element. Assign with t[i] = value, or take the view t[i, ...]";
    if (tensor->flags & TL_HIDDEN_COPY)
        reason = "it is a copy of memory that could not be shared, so the write would not reach "
                 "the original. Use the original itself, as in read(out=original), or take a "
                 "writable copy with tensor(original)";
    return tl_py_fail(PyExc_ValueError, "cannot write to a read-only tensor: %s", reason);
}

/* A pin exports the bytes that it spans. NumPy asks this of an array's base before it makes the
 * array writable again, and pickles send them out of band. */
static int pin_getbuffer(tl_tensor *self, Py_buffer *view, int request) {
    tl_array array = tl_py_array(self);
    tl_span span = tl_array_span(&array);
    return PyBuffer_FillInfo(view, (PyObject *)self, array.data + span.low, span.high - span.low,
                             self->flags & TL_READONLY, request);
}

static PyObject *tensor_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    return tl_py_fail(PyExc_TypeError, "Tensor cannot be called: use tensorlib.tensor(data), "
                                       "asarray(data) or empty(shape)");
}

static bool init(PyObject *module, tl_py_state *state) {
    PyType_Slot pin_slots[] = {
        {Py_tp_doc, "Holds a tensor's memory in place while it is exported."},
        {Py_tp_dealloc, pin_dealloc},
        {Py_bf_getbuffer, pin_getbuffer},
        {0},
    };
    PyType_Spec spec = {"tensorlib._core.Pin", sizeof(tl_tensor), 0,
                        Py_TPFLAGS_DISALLOW_INSTANTIATION, pin_slots};
    return tl_py_add_type(module, &spec, &state->pin_type);
}

static PyMemberDef members[] = {
    {"__weaklistoffset__", T_PYSSIZET, offsetof(tl_tensor, weak_references), READONLY, NULL},
    {0},
};

static const PyType_Slot slots[] = {
    {Py_tp_doc, "An n-dimensional array: a shape and strides over a storage that views share."},
    {Py_tp_new, tensor_new},
    {Py_tp_dealloc, tensor_dealloc},
    {Py_tp_hash, PyObject_HashNotImplemented},
    {Py_tp_members, members},
    {0},
};

const tl_py_family tl_py_tensor_family = {.slots = slots, .init = init};
