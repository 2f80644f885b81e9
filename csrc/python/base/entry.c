#include "python/base/entry.h"

#include "python/base/tensor.h"

#if TL_FREE_THREADED

typedef PyObject *fast_method(tl_tensor *self, TL_PY_ARGS);
typedef PyObject *plain_method(tl_tensor *self, PyObject *argument);

static PyCFunction methods[TL_MAX_MEMBERS];

/* A method that returns its `self` means the user's tensor. */
static PyObject *returned(tl_tensor *self, PyObject *result) {
    if (result == (PyObject *)self) Py_SETREF(result, Py_NewRef(tl_py_original(self)));
    return result;
}

__attribute__((noinline)) static PyObject *call_fast(tl_tensor *self, TL_PY_ARGS, int number) {
    TL_PY_SNAPSHOT(self, NULL);
    fast_method *method = (fast_method *)(void (*)(void))methods[number];
    return returned(self, method(self, args, nargs, kwnames));
}

__attribute__((noinline)) static PyObject *call_plain(tl_tensor *self, PyObject *argument,
                                                      int number) {
    TL_PY_SNAPSHOT(self, NULL);
    plain_method *method = (plain_method *)(void (*)(void))methods[number];
    return returned(self, method(self, argument));
}

/* CPython does not tell a C function which method it stands for, so each number has its own. */
/* clang-format off */
#define EACH_DIGIT(X, a) \
    X(a##0) X(a##1) X(a##2) X(a##3) X(a##4) X(a##5) X(a##6) X(a##7) \
    X(a##8) X(a##9) X(a##A) X(a##B) X(a##C) X(a##D) X(a##E) X(a##F)
#define EACH_NUMBER(X) \
    EACH_DIGIT(X, 0x0) EACH_DIGIT(X, 0x1) EACH_DIGIT(X, 0x2) EACH_DIGIT(X, 0x3) \
    EACH_DIGIT(X, 0x4) EACH_DIGIT(X, 0x5) EACH_DIGIT(X, 0x6) EACH_DIGIT(X, 0x7) \
    EACH_DIGIT(X, 0x8) EACH_DIGIT(X, 0x9) EACH_DIGIT(X, 0xA) EACH_DIGIT(X, 0xB) \
    EACH_DIGIT(X, 0xC) EACH_DIGIT(X, 0xD) EACH_DIGIT(X, 0xE) EACH_DIGIT(X, 0xF)
/* clang-format on */

#define DEFINE_ENTRIES(number)                                                                     \
    static PyObject *fast_##number(tl_tensor *self, TL_PY_ARGS) {                                  \
        return call_fast(self, args, nargs, kwnames, number);                                      \
    }                                                                                              \
    static PyObject *plain_##number(tl_tensor *self, PyObject *argument) {                         \
        return call_plain(self, argument, number);                                                 \
    }
EACH_NUMBER(DEFINE_ENTRIES)

#define LIST_ENTRIES(number) {fast_##number, plain_##number},
static const struct {
    fast_method *fast;
    plain_method *plain;
} ENTRIES[TL_MAX_MEMBERS] = {EACH_NUMBER(LIST_ENTRIES)};

PyMethodDef tl_py_enter_method(const PyMethodDef *method, int number) {
    PyMethodDef entry = *method;
    methods[number] = method->ml_meth;
    entry.ml_meth = method->ml_flags & METH_FASTCALL ? TL_PY_CAST(ENTRIES[number].fast)
                                                     : TL_PY_CAST(ENTRIES[number].plain);
    return entry;
}

static PyObject *get(tl_tensor *self, const PyGetSetDef *property) {
    TL_PY_SNAPSHOT(self, NULL);
    return returned(self, property->get((PyObject *)self, property->closure));
}

static int set(tl_tensor *self, PyObject *value, const PyGetSetDef *property) {
    TL_PY_SNAPSHOT(self, -1);
    return property->set((PyObject *)self, value, property->closure);
}

PyGetSetDef tl_py_enter_property(const PyGetSetDef *property) {
    return (PyGetSetDef){property->name, (getter)get, property->set ? (setter)set : NULL,
                         property->doc, (void *)property};
}

#else

PyMethodDef tl_py_enter_method(const PyMethodDef *method, int number) { return *method; }

PyGetSetDef tl_py_enter_property(const PyGetSetDef *property) { return *property; }

#endif
