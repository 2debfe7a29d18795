#include "worker/runtime/extras.h"

PyObject *extras_dict(void)
{
    static PyObject *extras;
    return extras != NULL ? extras : (extras = PyDict_New());
}
