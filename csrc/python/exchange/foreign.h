/* Imports the arrays of other libraries, by whichever protocol each offers. */
#ifndef TL_PYTHON_FOREIGN_H
#define TL_PYTHON_FOREIGN_H

#include "python/exchange/import.h"

/* True if NumPy can read the object's memory, or ask it for an array. */
bool tl_py_offers_array(PyObject *object);

/* `object` is no tensor and no ndarray. NULL with no exception if it offers no array at all. */
tl_tensor *tl_py_import_foreign(tl_py_import *import, PyObject *object);

#endif
