/* All that a module includes, so that it can be precompiled, and what makes it a Python module. */
#ifndef SYMKERN_MODULE_H
#define SYMKERN_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "rows.h"
#include "sums.h"
#include "twofold.h"

/* A stage that the fallback for other CPUs does without. Unmentioned, it costs no compile time. */
#if SK_WITH_FIXED_SIZES
#define SK_OPTIONAL(stage) stage
#else
#define SK_OPTIONAL(stage) NULL
#endif

/* Kernels use no Python object, and Cython's code to set up a module would take a third of a small
 * one's compile time. The compiler drops it once it is static, and SK_MODULE takes its place. */
#undef PyMODINIT_FUNC
#define PyMODINIT_FUNC static PyObject *

/* Without this slot, loading a module would turn the GIL on in free-threaded Python. */
#ifdef Py_GIL_DISABLED
#define SK_GIL_SLOT {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#else
#define SK_GIL_SLOT
#endif

/* The runtime has checked the level's instructions, but not those that a user's -march adds. */
#if defined(SK_OWN_TARGET) && defined(__x86_64__)
#define SK_LACKS(macro, feature) (SK_TEXT(macro)[0] == '1' && !__builtin_cpu_supports(feature))
#define SK_CPU_IS_TOO_OLD                                                                    \
    (SK_LACKS(__AVX__, "avx") || SK_LACKS(__AVX2__, "avx2") || SK_LACKS(__FMA__, "fma") ||   \
     SK_LACKS(__BMI2__, "bmi2") || SK_LACKS(__XOP__, "xop") ||                               \
     SK_LACKS(__AVX512F__, "avx512f") || SK_LACKS(__AVX512VL__, "avx512vl") ||               \
     SK_LACKS(__AVX512VBMI__, "avx512vbmi") || SK_LACKS(__GFNI__, "gfni"))
#else
#define SK_CPU_IS_TOO_OLD 0
#endif

#define SK_MODULE(name)                                                                      \
    sk_kernel *kernel_table(void);                                                           \
    static int sk_set_up(PyObject *module) {                                                 \
        if (SK_CPU_IS_TOO_OLD) {                                                             \
            PyErr_SetString(PyExc_ImportError, "its CFLAGS named a CPU unlike this one");    \
            return -1;                                                                       \
        }                                                                                    \
        PyObject *capsule = PyCapsule_New(kernel_table(), SK_CAPSULE_NAME, NULL);            \
        return PyModule_AddObject(module, "kernels", capsule);                               \
    }                                                                                        \
    static PyModuleDef_Slot sk_slots[] = {{Py_mod_exec, sk_set_up}, SK_GIL_SLOT {0}};        \
    static PyModuleDef sk_module = {PyModuleDef_HEAD_INIT, #name, .m_slots = sk_slots};      \
    Py_EXPORTED_SYMBOL PyObject *PyInit_##name(void) { return PyModuleDef_Init(&sk_module); }

#endif
