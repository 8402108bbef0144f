/* All that a module includes, so that it can be precompiled. */
#ifndef SYMKERN_MODULE_H
#define SYMKERN_MODULE_H

#include "factors.h"
#include "gammas.h"
#include "loops.h"
#include "rows.h"
#include "special.h"
#include "sums.h"
#include "twofold.h"

/* A stage that the fallback for other CPUs does without. Unmentioned, it costs no compile time. */
#if SK_WITH_FIXED_SIZES
#define SK_OPTIONAL(stage) stage
#else
#define SK_OPTIONAL(stage) NULL
#endif

/* Python's entry point. The rest is in module.c. */
#define SK_MODULE(name)               \
    void *sk_module_definition(void); \
    __attribute__((visibility("default"))) void *PyInit_##name(void) { return sk_module_definition(); }

#endif
