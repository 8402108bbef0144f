/* What every module includes. It is precompiled, which halves a small module's compile time. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "rows.h"
#include "sums.h"
#include "twofold.h"
