/* Long sums. A run of terms is added up in the dtype, and the runs' sums in double precision.
 * Added one by one in single precision, a million equal terms would be off by 1%. */
#ifndef SYMKERN_SUMS_H
#define SYMKERN_SUMS_H

#include <stdlib.h>

#include "numbers.h"

typedef struct {
    sk_doubles re, im;
} sk_long_sum;

SK_INLINE void sk_start_sum(sk_long_sum *sum) { sum->re = sum->im = SK_CONVERTED(sk_splat(0), sk_doubles); }

SK_INLINE void sk_add_run(sk_long_sum *sum, sk_num run) {
    sum->re += SK_CONVERTED(sk_re(run), sk_doubles);
    sum->im += SK_CONVERTED(sk_im(run), sk_doubles);
}

SK_INLINE sk_num sk_rounded_sum(const sk_long_sum *sum) {
    return sk_from_parts(SK_CONVERTED(sum->re, sk_vec), SK_CONVERTED(sum->im, sk_vec));
}

/* A product whose inner size is cut into runs. Each run's product is added to `run`. */
typedef struct {
    ptrdiff_t size; /* the vectors in the result */
    sk_vec *run;
    sk_doubles *sums;
} sk_long_product;

/* Whether to cut it. Not if the result is large on both sides: BLAS then cuts it itself, into few
 * runs, and is faster at it. Nor without memory for the sums. */
SK_INLINE int sk_start_product(sk_long_product *product, ptrdiff_t run, ptrdiff_t rows,
                               ptrdiff_t inner, ptrdiff_t columns, int parts) {
    if (!SK_SINGLE || inner <= run || inner <= 8 * (rows < columns ? rows : columns)) return 0;
    const ptrdiff_t size = product->size = rows * columns * parts;
    product->sums = calloc(size + 1, sizeof(sk_doubles) + sizeof(sk_vec));
    product->run = (sk_vec *)(((uintptr_t)product->sums + size * sizeof(sk_doubles) + sizeof(sk_vec)) &
                              -sizeof(sk_vec));
    return product->sums != NULL;
}

SK_OUTLINE void sk_add_product_run(const sk_long_product *product) {
    for (ptrdiff_t e = 0; e < product->size; e++) {
        product->sums[e] += SK_CONVERTED(product->run[e], sk_doubles);
        product->run[e] = sk_splat(0);
    }
}

/* C = the product + D, where D may be C or NULL. */
SK_OUTLINE void sk_finish_product(const sk_long_product *product, sk_vec *C, const sk_vec *D) {
    for (ptrdiff_t e = 0; e < product->size; e++)
        C[e] = SK_CONVERTED(product->sums[e], sk_vec) + (D ? D[e] : sk_splat(0));
    free(product->sums);
}

#endif
