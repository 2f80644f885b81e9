#include "python/base/gil.h"

#include "core/platform.h"

/* Only the main thread handles signals. Another that took the GIL here could be ended by
 * finalisation while workers still use its stack. */
static bool signal_handler_raised(tl_interrupt *interrupt) {
    tl_py_unlocked *unlocked = (tl_py_unlocked *)interrupt;
    if (!unlocked->thread || !tl_is_main_thread()) return false;
    PyEval_RestoreThread(unlocked->thread);
    bool raised = PyErr_CheckSignals() < 0;
    unlocked->thread = PyEval_SaveThread();
    return raised;
}

void tl_py_release_gil(tl_py_unlocked *unlocked, int64_t nbytes) {
    unlocked->interrupt.should_stop = signal_handler_raised;
    unlocked->thread = tl_py_releases_gil(nbytes) ? PyEval_SaveThread() : NULL;
}

void tl_py_take_gil(tl_py_unlocked *unlocked) {
    if (unlocked->thread) PyEval_RestoreThread(unlocked->thread);
}

void tl_py_call_with_gil(void (*release)(void *), void *context) {
    if (!Py_IsInitialized()) return;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    release(context);
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(gil);
}
