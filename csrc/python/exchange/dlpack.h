/* DLPack, both ways: 1.x and legacy capsules. */
#ifndef TL_PYTHON_DLPACK_H
#define TL_PYTHON_DLPACK_H

#include "python/exchange/import.h"

/* If it `insists`, a producer that declines to share is asked for a copy. */
tl_tensor *tl_py_import_dlpack(tl_py_import *import, PyObject *producer, bool insists);

/* Never asks for a copy and reads no element, so the result is still to go to tl_py_align(). */
tl_tensor *tl_py_share_dlpack(tl_py_import *import, PyObject *producer);

#endif
