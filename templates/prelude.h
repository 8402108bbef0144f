/* What every module includes. It is precompiled, which saves a third of a small module's time. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "rows.h"
#include "sums.h"
#include "twofold.h"
