/* _core.Image: a tree, checked and pinned, ready to be written once as a .tl object. */
#include "python/files/tree.h"

#include "core/platform.h"
#include "io/image.h"

typedef struct {
    PyObject_HEAD
    tl_py_state *state;
    tl_py_leaves leaves;
    tl_image image;
    int64_t position; /* bytes handed out so far */
} image_object;

static bool plan(image_object *self, const tl_bytes *tree, const tl_bytes *metadata) {
    const int64_t count = tl_py_leaves_count(&self->leaves);
    tl_array *tensors = PyMem_New(tl_array, (size_t)count);
    if (!tensors) return PyErr_NoMemory();
    for (int64_t number = 0; number < count; number++)
        tensors[number] = tl_py_array(tl_py_leaf(&self->leaves, number));
    tl_error error;
    tl_status status = tl_image_plan(&self->image, tensors, count, tree, metadata, &error);
    PyMem_Free(tensors);
    return !status || tl_py_raise(self->state, &error);
}

static PyObject *image_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"obj", "metadata", NULL};
    PyObject *object, *metadata;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OO", names, &object, &metadata)) return NULL;
    image_object *self = (image_object *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->state = PyType_GetModuleState(type);
    tl_bytes tree = {0}, section = {0};
    if (!tl_py_encode_metadata(self->state, metadata, &section) ||
        !tl_py_encode_tree(self->state, object, &tree, &self->leaves) ||
        !plan(self, &tree, &section))
        Py_CLEAR(self);
    tl_bytes_free(&tree);
    tl_bytes_free(&section);
    return (PyObject *)self;
}

static void image_dealloc(image_object *self) {
    PyTypeObject *type = Py_TYPE(self);
    tl_image_free(&self->image);
    tl_py_leaves_clear(&self->leaves);
    type->tp_free(self);
    Py_DECREF(type);
}

/* Writes the next `size` bytes. A file is worth the GIL at any size, since it may block. */
static bool write_next(image_object *self, const tl_medium *medium, int64_t size) {
    const int64_t start = self->position;
    self->position += size;
    tl_py_unlocked unlocked;
    tl_error error;
    tl_py_release_gil(&unlocked, medium->memory ? size : INT64_MAX);
    tl_status status =
        tl_image_write(&self->image, medium, start, start + size, &unlocked.interrupt, &error);
    tl_py_take_gil(&unlocked);
    return !status || tl_py_raise(self->state, &error);
}

static PyObject *image_read(image_object *self, PyObject *argument) {
    int64_t size = 0;
    if (!tl_py_integer(argument, &size)) return NULL;
    const int64_t left = self->image.index.length - self->position;
    size = size < 0 || size >= left ? left : tl_min(tl_round_up(size, TL_WRITE_CHUNK), left);
    PyObject *bytes = tl_py_new_bytes(size);
    if (bytes &&
        !write_next(
            self, &(tl_medium){.memory = PyBytes_AS_STRING(bytes), .start = -self->position}, size))
        Py_CLEAR(bytes);
    return bytes;
}

static PyObject *image_write_to(image_object *self, PyObject *args) {
    PyObject *descriptor;
    int will_sync;
    if (!PyArg_ParseTuple(args, "Op", &descriptor, &will_sync)) return NULL;
    const tl_medium file = {.descriptor = PyObject_AsFileDescriptor(descriptor),
                            .will_sync = will_sync};
    if (file.descriptor < 0) return NULL;
    if (!write_next(self, &file, self->image.index.length - self->position)) return NULL;
    Py_RETURN_NONE;
}

static PyObject *get_length(image_object *self, void *unused) {
    return PyLong_FromLong(self->image.index.length);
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

static bool init(PyObject *module, tl_py_state *state) {
    static PyMethodDef methods[] = {
        {"read", TL_PY_ONEARG(image_read),
         "read($self, size, /)\n--\n\nThe next bytes: at least size, or all that is left."},
        {"write_to", TL_PY_CAST(image_write_to), METH_VARARGS,
         "write_to($self, file, will_sync, /)\n--\n\nWrite it all to a new file, on several "
         "threads."},
        {0},
    };
    static PyGetSetDef properties[] = {
        {"length", (getter)get_length, NULL, "The size in bytes.", NULL},
        {0},
    };
    PyType_Slot slots[] = {
        {Py_tp_doc,
         "Image(obj, metadata)\n--\n\nA tree, ready to be written once as a .tl object."},
        {Py_tp_new, image_new},
        {Py_tp_dealloc, image_dealloc},
        {Py_tp_methods, methods},
        {Py_tp_getset, properties},
        {0},
    };
    PyType_Spec spec = {"tensorlib._core.Image", sizeof(image_object), 0, 0, slots};
    return tl_py_add_type(module, &spec, &state->image_type);
}

static PyMethodDef functions[] = {
    {"preallocate", preallocate, METH_VARARGS,
     "preallocate(descriptor, size, /)\n--\n\nReserve disk space, where the file system can."},
    {0},
};

const tl_py_family tl_py_image_family = {.functions = functions, .init = init};
