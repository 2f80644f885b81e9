/* _core.Pieces: bytes and pinned tensors, ready to be written once. */
#include "python/base/tensor.h"

#include "core/platform.h"
#include "io/pieces.h"
#include "kernels/kernels.h"

typedef struct {
    PyObject_HEAD
    tl_py_state *state;
    PyObject *held; /* a list of the bytes, and of a pin for each tensor */
    tl_pieces pieces;
    int64_t taken; /* bytes so far */
} pieces_object;

static bool add_piece(pieces_object *self, PyObject *piece) {
    const bool is_tensor = tl_py_is_tensor(self->state, piece);
    if (!is_tensor && !PyBytes_Check(piece) && piece != Py_Ellipsis)
        return tl_py_fail(PyExc_TypeError, "a piece is bytes, a tensor or ...");
    PyObject *held = is_tensor ? (PyObject *)tl_py_pin((tl_tensor *)piece) : Py_NewRef(piece);
    const bool is_held = held && PyList_Append(self->held, held) == 0;
    Py_XDECREF(held);
    if (!is_held) return false;
    tl_error error;
    tl_status status;
    if (is_tensor) {
        const tl_array array = tl_py_array((tl_tensor *)held);
        status = tl_pieces_add_array(&self->pieces, &array, &error);
    } else if (piece == Py_Ellipsis) {
        status = tl_pieces_add_checksums(&self->pieces, &error);
    } else {
        status = tl_pieces_add_bytes(&self->pieces, PyBytes_AS_STRING(piece),
                                     PyBytes_GET_SIZE(piece), &error);
    }
    return !status || tl_py_raise(self->state, &error);
}

static bool parse_checksum(PyObject *checksum, tl_pieces *pieces) {
    const char *name;
    if (checksum == Py_None) return true;
    if (!PyArg_Parse(checksum, "(si)", &name, &pieces->block_shift)) return false;
    pieces->checksum_kind = strcmp(name, "crc32") ? TL_CHECKSUM_BLOCKS : TL_CHECKSUM_CRC32;
    return (pieces->block_shift >= TL_MIN_BLOCK_SHIFT &&
            pieces->block_shift <= TL_MAX_BLOCK_SHIFT) ||
           tl_py_fail(PyExc_ValueError, "bad size of block");
}

static PyObject *pieces_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *given, *checksum = Py_None;
    if (!PyArg_ParseTuple(args, "O|O", &given, &checksum)) return NULL;
    PyObject *items = PySequence_Tuple(given);
    pieces_object *self = items ? (pieces_object *)type->tp_alloc(type, 0) : NULL;
    if (self) self->state = PyType_GetModuleState(type);
    if (self && parse_checksum(checksum, &self->pieces)) self->held = PyList_New(0);
    bool ok = self && self->held;
    if (ok) PyObject_GC_UnTrack(self->held); /* so that no Python code can reach it */
    for (Py_ssize_t i = 0; ok && i < PyTuple_GET_SIZE(items); i++)
        ok = add_piece(self, PyTuple_GET_ITEM(items, i));
    if (!ok) Py_CLEAR(self);
    Py_XDECREF(items);
    return (PyObject *)self;
}

static void pieces_dealloc(pieces_object *self) {
    PyTypeObject *type = Py_TYPE(self);
    tl_pieces_free(&self->pieces);
    Py_XDECREF(self->held);
    type->tp_free(self);
    Py_DECREF(type);
}

static int64_t bytes_left(const pieces_object *self) { return self->pieces.nbytes - self->taken; }

/* A file is worth the GIL at any size, since it may block. */
static bool write_next(pieces_object *self, const tl_sink *sink, int64_t size) {
    const int64_t offset = self->taken;
    self->taken += size;
    tl_py_unlocked unlocked;
    tl_error error;
    tl_py_release_gil(&unlocked, sink->memory ? size : INT64_MAX);
    const tl_status status =
        tl_pieces_write(&self->pieces, offset, size, sink, &unlocked.interrupt, &error);
    tl_py_take_gil(&unlocked);
    return !status || tl_py_raise(self->state, &error);
}

static PyObject *pieces_read(pieces_object *self, PyObject *argument) {
    TL_PY_LOCK(self);
    int64_t size = 0;
    if (!tl_py_integer(argument, &size)) return NULL;
    size = tl_min(tl_max(size, 0), bytes_left(self));
    PyObject *bytes = tl_py_new_bytes(size);
    if (bytes && !write_next(self, &(tl_sink){.memory = PyBytes_AS_STRING(bytes)}, size))
        Py_CLEAR(bytes);
    return bytes;
}

static PyObject *pieces_write_to(pieces_object *self, PyObject *args) {
    TL_PY_LOCK(self);
    int descriptor, will_sync;
    long position;
    if (!PyArg_ParseTuple(args, "ilp", &descriptor, &position, &will_sync)) return NULL;
    if (position < 0 || position > INT64_MAX / 4)
        return tl_py_fail(PyExc_ValueError, "bad position");
    const tl_sink file = {NULL, descriptor, position, will_sync};
    return write_next(self, &file, bytes_left(self)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *get_left(pieces_object *self, void *unused) {
    TL_PY_LOCK(self);
    return PyLong_FromLong(bytes_left(self));
}

static PyObject *get_checksums(pieces_object *self, void *unused) {
    return PyBytes_FromStringAndSize(self->pieces.checksums.data, self->pieces.checksums.size);
}

static bool init(PyObject *module, tl_py_state *state) {
    static PyMethodDef methods[] = {
        {"read", TL_PY_ONEARG(pieces_read),
         "read($self, size, /)\n--\n\nThe next size bytes, or all that are left."},
        {"write_to", TL_PY_CAST(pieces_write_to), METH_VARARGS,
         "write_to($self, descriptor, position, will_sync, /)\n--\n\nWrite all that are left to a "
         "file, on several threads and without the GIL."},
        {0},
    };
    static PyGetSetDef properties[] = {
        {"left", (getter)get_left, NULL, "How many bytes have yet to be taken.", NULL},
        {"checksums", (getter)get_checksums, NULL, "Four bytes for each block, once none is left.",
         NULL},
        {0},
    };
    PyType_Slot slots[] = {
        {Py_tp_doc,
         "Pieces(pieces, checksum=None, /)\n--\n\nBytes and the elements of tensors, as one "
         "stream. "
         "checksum is ('crc32c' or 'crc32', block_shift), and is taken of each tensor's blocks. A "
         "piece that is ... stands for the checksums before it."},
        {Py_tp_new, pieces_new},
        {Py_tp_dealloc, pieces_dealloc},
        {Py_tp_methods, methods},
        {Py_tp_getset, properties},
        {0},
    };
    PyType_Spec spec = {"tensorlib._core.Pieces", sizeof(pieces_object), 0, 0, slots};
    return tl_py_add_type(module, &spec, &state->pieces_type);
}

static PyObject *preallocate(PyObject *module, PyObject *args) {
    int descriptor;
    long size;
    if (!PyArg_ParseTuple(args, "il", &descriptor, &size)) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int failure = tl_file_preallocate(descriptor, size);
    PyEval_RestoreThread(thread);
    errno = failure;
    return failure ? PyErr_SetFromErrno(PyExc_OSError) : Py_NewRef(Py_None);
}

static PyObject *crc32c_of_blocks(PyObject *module, PyObject *args) {
    Py_buffer data;
    long block;
    if (!PyArg_ParseTuple(args, "y*l", &data, &block)) return NULL;
    const int64_t blocks = block > 0 ? tl_ceil_div(data.len, block) : 0;
    PyObject *sums = tl_py_new_bytes(blocks * TL_CHECKSUM_SIZE);
    tl_py_unlocked unlocked;
    tl_py_release_gil(&unlocked, data.len);
    for (int64_t i = 0; sums && i < blocks; i++) {
        uint32_t sum =
            tl_kernels.crc32c(0, (char *)data.buf + i * block, tl_min(block, data.len - i * block));
        memcpy(PyBytes_AS_STRING(sums) + i * TL_CHECKSUM_SIZE, &sum, sizeof sum);
    }
    tl_py_take_gil(&unlocked);
    PyBuffer_Release(&data);
    return sums;
}

static PyObject *crc32_combine(PyObject *module, PyObject *args) {
    unsigned first, second;
    long size;
    if (!PyArg_ParseTuple(args, "IIl", &first, &second, &size)) return NULL;
    if (size < 0 || size > INT32_MAX) return tl_py_fail(PyExc_ValueError, "bad size");
    return PyLong_FromUnsignedLong(tl_crc32_shift(first, size) ^ second);
}

static PyMethodDef functions[] = {
    {"preallocate", preallocate, METH_VARARGS,
     "preallocate(descriptor, size, /)\n--\n\nReserve disk space, where the file system can."},
    {"crc32c_of_blocks", crc32c_of_blocks, METH_VARARGS,
     "crc32c_of_blocks(data, block_size, /)\n--\n\nFour bytes for each block."},
    {"crc32_combine", crc32_combine, METH_VARARGS,
     "crc32_combine(first, second, size, /)\n--\n\nThe CRC-32 of two stretches, from that of each "
     "and the size of the second."},
    {0},
};

const tl_py_family tl_py_pieces_family = {.functions = functions, .init = init};
