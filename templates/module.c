/* What makes a Python module of a table of kernels. It alone needs Python's headers. */
#include <Python.h>

#include "kernel.h"

/* The runtime has checked a level's instructions, but not those that a user's -march adds. This
 * file gets only the user's flags. */
#define TEXT(expanded) #expanded
#define LACKS(macro, feature) (TEXT(macro)[0] == '1' && !__builtin_cpu_supports(feature))

static int cpu_lacks_instructions(void) {
#ifdef __x86_64__
    return LACKS(__AVX__, "avx") || LACKS(__AVX2__, "avx2") || LACKS(__FMA__, "fma") ||
           LACKS(__BMI2__, "bmi2") || LACKS(__XOP__, "xop") || LACKS(__AVX512F__, "avx512f") ||
           LACKS(__AVX512VL__, "avx512vl") || LACKS(__AVX512VBMI__, "avx512vbmi") ||
           LACKS(__GFNI__, "gfni");
#else
    return 0;
#endif
}

sk_kernel *kernel_table(void);

static int set_up(PyObject *module) {
    if (cpu_lacks_instructions()) {
        PyErr_SetString(PyExc_ImportError, "its CFLAGS named a CPU unlike this one");
        return -1;
    }
    return PyModule_AddObject(module, "kernels", PyCapsule_New(kernel_table(), SK_CAPSULE_NAME, NULL));
}

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, set_up},
#ifdef Py_GIL_DISABLED /* Or else loading a module would turn the GIL on. */
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "kernels", .m_slots = slots};

void *sk_module_definition(void) { return PyModuleDef_Init(&definition); }
