/* The calling convention between the driver and every generated kernel.
 *
 * Built packages depend on these layouts and constants, which the tests hold to the release's.
 * sk_operand and sk_kernel are indexed as arrays, so their sizes are fixed too: they cannot grow.
 * sk_call is passed by pointer, and may grow at its end. A kernel then reads the new fields only
 * under a flag such as SK_WATCHED, or its manifest `requires` them. Any other change needs a new
 * FORMAT in manifest.py and a way to run the old one.
 */
#ifndef SYMKERN_KERNEL_H
#define SYMKERN_KERNEL_H

#include <stddef.h>
#include <stdint.h>

/* A set of operands. Those from SK_LAST_OPERAND on share that one bit. */
typedef uint64_t sk_set;
#define SK_LAST_OPERAND 60
#define SK_VALUE ((sk_set)1 << 61)       /* in `wanted`: the outputs themselves */
#define SK_EVERY_BLOCK ((sk_set)1 << 62) /* always in `varying` */
#define SK_WATCHED ((sk_set)1 << 63)     /* in `varying`: the fields from `is_fault` on exist */

/* A run of items, each contiguous in row-major order and of the kernel's dtype or of int64. */
typedef struct {
    void *data;     /* NULL: a seed that is zero, or a result that nobody wants */
    ptrdiff_t step; /* Real numbers between items. At 0, a source is shared by the batch,
                       and a result is one vector per entry, to add the lanes to. */
} sk_operand;

/* In place of a step: the data is one block already in lanes, with a vector for each entry. */
#define SK_IN_LANES PTRDIFF_MIN
/* In place of a step, for one of the manifest's `table_gradients`: one double per entry, to add to. */
#define SK_IN_DOUBLES (PTRDIFF_MIN + 1)

typedef struct {
    const ptrdiff_t *sizes;    /* the named sizes, in the signature's order */
    const sk_operand *sources; /* inputs then parameters; or tangents; or cotangents */
    const sk_operand *results; /* outputs; or their tangents; or gradients */
    void *saved;               /* what the forward stage leaves for the linear stages */
    ptrdiff_t saved_step;      /* vectors between blocks; 0 if nothing will read them */
    void *shared;              /* like one block of `saved`, for what the batch shares */
    void *scratch;
    void *const *blas; /* the routines that the manifest lists */
    sk_set varying;    /* the inputs that differ between items */
    sk_set present;    /* the seeds that are not zero */
    sk_set wanted;     /* the inputs whose derivatives are asked for */
    int first;         /* whether `shared` is still to be filled */
    int live;          /* lanes that hold items of their own; the rest repeat one of those */
    const sk_operand *inputs; /* the forward stage's sources, if they last until the linear stages */
    /* For a stage that writes Jacobians: */
    const ptrdiff_t *columns; /* where each input's columns start; -1 if it has none */
    ptrdiff_t width;          /* all columns */
    /* Whether any of these lanes of a block, one bit each, holds an item whose sources are all
     * finite. Asked when a NaN is stored, unless the result stays in lanes. */
    int (*is_fault)(void *watcher, ptrdiff_t block, unsigned lanes);
    void *watcher;
    int overwrites; /* whether an output is one of the inputs */
    /* For a kernel whose manifest requires "loops". Such a one always has `inputs` too. */
    void *tape;          /* what the forward stage leaves for the vjp of one block, or NULL */
    ptrdiff_t *patience; /* the work that is left until a loop asks whether to stop */
    int (*is_interrupted)(void *watcher);
} sk_call;

/* Runs whole blocks of lanes. Returns nonzero if an item is outside the domain, or `is_fault`. */
typedef int (*sk_stage)(const sk_call *call, ptrdiff_t blocks);

/* A stage that is joined to the forward one takes that one's call, in which its own sources and
 * results follow the outputs. */
typedef struct {
    sk_stage forward, jvp, vjp;
} sk_kernel;

#define SK_CAPSULE_NAME "symkern.kernels.1"

#endif
