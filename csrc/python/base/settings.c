/* The run-time settings and statistics: threads, the cache of freed memory, and tracemalloc. */
#include "core/allocator.h"
#include "core/arenas.h"
#include "core/platform.h"
#include "core/pool.h"
#include "core/regions.h"
#include "kernels/kernels.h"
#include "python/base/arguments.h"

enum { TRACEMALLOC_DOMAIN = 0x746c };

static bool track(const void *data, int64_t nbytes) {
    return PyTraceMalloc_Track(TRACEMALLOC_DOMAIN, (uintptr_t)data, (size_t)nbytes) == 0;
}

static void untrack(const void *data) {
    if (Py_IsInitialized()) PyTraceMalloc_Untrack(TRACEMALLOC_DOMAIN, (uintptr_t)data);
}

static PyObject *set_num_threads(PyObject *module, PyObject *argument) {
    int64_t threads;
    if (!tl_py_integer(argument, &threads)) return NULL;
    if (threads < 1 || threads > TL_MAX_THREADS)
        return tl_py_fail(PyExc_ValueError, "set_num_threads() takes 1 to %d threads, not %lld",
                          TL_MAX_THREADS, (long long)threads);
    tl_pool_set_threads((int)threads);
    Py_RETURN_NONE;
}

static PyObject *get_num_threads(PyObject *module, PyObject *unused) {
    return PyLong_FromLong(tl_pool_threads());
}

static PyObject *set_background(PyObject *module, PyObject *is_background) {
    tl_pool_set_background(is_background == Py_True);
    Py_RETURN_NONE;
}

static PyObject *available_memory(PyObject *module, PyObject *unused) {
    return PyLong_FromLong(tl_available_memory());
}

static PyObject *memory_stats(PyObject *module, PyObject *unused) {
    return Py_BuildValue("{slslsl}", "allocated", (long)tl_allocated_nbytes(), "cached",
                         (long)tl_cache_nbytes(), "peak", (long)tl_peak_nbytes());
}

static PyObject *empty_cache(PyObject *module, PyObject *unused) {
    PyThreadState *thread = PyEval_SaveThread();
    tl_cache_empty();
    tl_arenas_empty_cache();
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyObject *set_cache_limit(PyObject *module, TL_PY_ARGS) {
    static const tl_py_signature signature = {"set_cache_limit", 1, 1, {"nbytes"}};
    PyObject *argument;
    int64_t nbytes;
    if (!tl_py_parse(&signature, args, nargs, kwnames, &argument) ||
        !tl_py_integer(argument, &nbytes))
        return NULL;
    if (nbytes < 0)
        return tl_py_fail(PyExc_ValueError, "set_cache_limit() takes 0 or more bytes, not %lld",
                          (long long)nbytes);
    PyThreadState *thread = PyEval_SaveThread();
    tl_cache_set_limit(nbytes);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyObject *cache_limit(PyObject *module, PyObject *unused) {
    return PyLong_FromLong(tl_cache_limit());
}

static bool init(PyObject *module, tl_py_state *state) {
    tl_allocator_set_tracer((tl_tracer){track, untrack});
    return PyModule_AddStringConstant(module, "simd", tl_kernels.name) == 0;
}

static PyMethodDef functions[] = {
    {"set_num_threads", TL_PY_ONEARG(set_num_threads),
     "set_num_threads(n, /)\n--\n\nUse up to n threads. Results never depend on n."},
    {"get_num_threads", TL_PY_NOARGS(get_num_threads),
     "get_num_threads()\n--\n\nThe most threads that one call uses."},
    {"set_background", TL_PY_ONEARG(set_background),
     "set_background(is_background, /)\n--\n\nHave this thread's calls use half of the threads."},
    {"available_memory", TL_PY_NOARGS(available_memory),
     "available_memory()\n--\n\nThe bytes that the system and the cgroup still have room for."},
    {"memory_stats", TL_PY_NOARGS(memory_stats),
     "memory_stats()\n--\n\nBytes 'allocated' to tensors, 'cached' for reuse, and allocated at "
     "the 'peak'."},
    {"empty_cache", TL_PY_NOARGS(empty_cache),
     "empty_cache()\n--\n\nGive all cached memory back to the system now."},
    {"set_cache_limit", TL_PY_FAST(set_cache_limit),
     "set_cache_limit(nbytes)\n--\n\nKeep at most this much freed memory for reuse."},
    {"cache_limit", TL_PY_NOARGS(cache_limit), "cache_limit()\n--\n\nThe cache's limit in bytes."},
    {0},
};

const tl_py_family tl_py_settings_family = {.functions = functions, .init = init};
