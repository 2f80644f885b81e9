/* _core.Descriptor: an open file. No Python code runs between opening and owning it, or when it is
 * dropped, so Ctrl-C can neither leak it nor be swallowed. */
#include "python/base/errors.h"
#include "python/base/gil.h"

#include <fcntl.h>
#include <unistd.h>

#include "io/temporary.h"

typedef struct {
    PyObject_HEAD
    int number;              /* -1 once closed, since it may by then be another file's */
    tl_temporary_name *name; /* of a file that it created, until publish() */
} descriptor_object;

static void *fail_with(int failure, PyObject *path) {
    errno = failure;
    return PyErr_SetFromErrnoWithFilenameObject(PyExc_OSError, path);
}

/* Returns 0, or the errno. */
static int open_path(descriptor_object *self, const char *path, int flags, int mode) {
    int failure;
    do {
        PyThreadState *thread = PyEval_SaveThread();
        self->number = open(path, flags | O_CLOEXEC, mode);
        failure = self->number < 0 ? errno : 0;
        PyEval_RestoreThread(thread);
    } while (failure == EINTR && PyErr_CheckSignals() == 0);
    return failure;
}

static bool open_named(descriptor_object *self, PyObject *path, int flags, int mode) {
    PyObject *encoded;
    if (PySys_Audit("open", "OOi", path, Py_None, flags) < 0 ||
        !PyUnicode_FSConverter(path, (void *)&encoded))
        return false;
    const bool creates = (flags & O_CREAT) && (flags & O_EXCL);
    tl_temporary_name *name = creates ? tl_temporary_name_new(PyBytes_AS_STRING(encoded)) : NULL;
    const int failure =
        creates && !name ? ENOMEM : open_path(self, PyBytes_AS_STRING(encoded), flags, mode);
    Py_DECREF(encoded);
    if (!failure) {
        self->name = name;
        return true;
    }
    if (name) tl_temporary_name_drop(name, false);
    if (failure == ENOMEM) return PyErr_NoMemory();
    return !PyErr_Occurred() && fail_with(failure, path);
}

static bool duplicate(descriptor_object *self, PyObject *number) {
    const int original = PyObject_AsFileDescriptor(number);
    if (original < 0) return false;
    self->number = fcntl(original, F_DUPFD_CLOEXEC, 0);
    return self->number >= 0 || fail_with(errno, NULL);
}

static PyObject *descriptor_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *file;
    int flags = O_RDONLY, mode = 0666;
    if (!PyArg_ParseTuple(args, "O|ii", &file, &flags, &mode)) return NULL;
    descriptor_object *self = (descriptor_object *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->number = -1;
    if (!(PyLong_Check(file) ? duplicate(self, file) : open_named(self, file, flags, mode)))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* Returns 0, or the errno. Even a close that fails frees the number. */
static int release(descriptor_object *self) {
    const int number = self->number;
    if (self->name) tl_temporary_name_drop(self->name, true);
    self->name = NULL;
    self->number = -1;
    if (number < 0) return 0;
    PyThreadState *thread = PyEval_SaveThread();
    const int failure = close(number) ? errno : 0;
    PyEval_RestoreThread(thread);
    return failure;
}

static void descriptor_dealloc(descriptor_object *self) {
    PyTypeObject *type = Py_TYPE(self);
    release(self);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyObject *descriptor_close(descriptor_object *self, PyObject *unused) {
    const int failure = release(self);
    return failure ? fail_with(failure, NULL) : Py_NewRef(Py_None);
}

static bool is_open(const descriptor_object *self) {
    return self->number >= 0 || tl_py_fail(PyExc_ValueError, "the file is closed");
}

static PyObject *descriptor_fileno(descriptor_object *self, PyObject *unused) {
    return is_open(self) ? PyLong_FromLong(self->number) : NULL;
}

static PyObject *descriptor_detach(descriptor_object *self, PyObject *unused) {
    PyObject *file =
        is_open(self) ? PyFile_FromFd(self->number, NULL, "r+b", 0, NULL, NULL, NULL, true) : NULL;
    if (!file) return NULL;
    self->number = -1;
    release(self);
    return file;
}

/* `spare` may be NULL. */
static int publish(descriptor_object *self, const char *target, const char *spare) {
    tl_temporary_name *name = self->name;
    const int number = self->number;
    self->name = NULL; /* so that no other thread drops it meanwhile */
    PyThreadState *thread = PyEval_SaveThread();
    int failure = tl_temporary_flush(number);
    if (!failure && name)
        failure = rename(tl_temporary_path(name), target) ? errno : 0;
    else if (!failure)
        failure =
            spare ? tl_temporary_replace(number, spare, target) : tl_temporary_link(number, target);
    PyEval_RestoreThread(thread);
    if (name) tl_temporary_name_drop(name, failure != 0);
    if (!failure) release(self);
    return failure;
}

static PyObject *descriptor_publish(descriptor_object *self, PyObject *args) {
    PyObject *target, *spare = NULL;
    if (!PyArg_ParseTuple(args, "O&|O&", PyUnicode_FSConverter, &target, PyUnicode_FSConverter,
                          &spare))
        return NULL;
    const bool ok = is_open(self);
    const int failure =
        ok ? publish(self, PyBytes_AS_STRING(target), spare ? PyBytes_AS_STRING(spare) : NULL) : 0;
    Py_XDECREF(spare);
    Py_DECREF(target);
    return !ok ? NULL : failure ? fail_with(failure, NULL) : Py_NewRef(Py_None);
}

static PyObject *is_mount_point(PyObject *module, PyObject *path) {
    PyObject *encoded;
    if (!PyUnicode_FSConverter(path, (void *)&encoded)) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const bool is_one = tl_is_mount_point(PyBytes_AS_STRING(encoded));
    PyEval_RestoreThread(thread);
    Py_DECREF(encoded);
    return PyBool_FromLong(is_one);
}

static PyObject *copy_macos_metadata(PyObject *module, PyObject *args) {
    PyObject *path;
    int descriptor;
    if (!PyArg_ParseTuple(args, "O&i", PyUnicode_FSConverter, &path, &descriptor)) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const int failure = tl_copy_macos_metadata(PyBytes_AS_STRING(path), descriptor);
    PyEval_RestoreThread(thread);
    Py_DECREF(path);
    return failure ? fail_with(failure, NULL) : Py_NewRef(Py_None);
}

static PyObject *boot_id(PyObject *module, PyObject *unused) {
    char id[TL_BOOT_ID_SIZE];
    return PyUnicode_FromString(tl_boot_id(id) ? id : "");
}

static bool init(PyObject *module, tl_py_state *state) {
    static PyMethodDef methods[] = {
        {"fileno", TL_PY_NOARGS(descriptor_fileno), "fileno($self, /)\n--\n\nIts number."},
        {"close", TL_PY_NOARGS(descriptor_close),
         "close($self, /)\n--\n\nClose it now. Closing again does nothing."},
        {"detach", TL_PY_NOARGS(descriptor_detach),
         "detach($self, /)\n--\n\nHand it over to a new FileIO. A file that it created loses its "
         "name."},
        {"publish", TL_PY_CAST(descriptor_publish), METH_VARARGS,
         "publish($self, target, spare=..., /)\n--\n\nGive a new file the name target, atomically, "
         "and close it. One with no name replaces a file only by way of the name spare."},
        {0},
    };
    PyType_Slot slots[] = {
        {Py_tp_doc,
         "Descriptor(file, flags=0, mode=0o666, /)\n--\n\nOpens a path as os.open does, or "
         "duplicates a number. A file created with O_EXCL is removed again unless it is "
         "published."},
        {Py_tp_new, descriptor_new},
        {Py_tp_dealloc, descriptor_dealloc},
        {Py_tp_methods, methods},
        {0},
    };
    PyType_Spec spec = {"tensorlib._core.Descriptor", sizeof(descriptor_object), 0,
                        Py_TPFLAGS_BASETYPE, slots};
    /* What a daemon thread can reach is never dropped. This runs after the user's exit handlers. */
    Py_AtExit(tl_temporaries_remove_all);
    return tl_py_add_type(module, &spec, &state->descriptor_type);
}

static PyMethodDef functions[] = {
    {"is_mount_point", TL_PY_ONEARG(is_mount_point),
     "is_mount_point(path, /)\n--\n\nTrue if it is known to be one. It may be a file."},
    {"copy_macos_metadata", copy_macos_metadata, METH_VARARGS,
     "copy_macos_metadata(path, descriptor, /)\n--\n\nOn macOS, give an open file the access list "
     "and extended attributes of path."},
    {"boot_id", TL_PY_NOARGS(boot_id),
     "boot_id()\n--\n\nA UUID that lasts until the system restarts, or '' if there is none."},
    {0},
};

const tl_py_family tl_py_descriptor_family = {.functions = functions, .init = init};
