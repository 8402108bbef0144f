/* What rows.c defines, and when that is quicker than BLAS. */
#ifndef SYMKERN_ROWS_H
#define SYMKERN_ROWS_H

#include "shuffles.h"

#define SK_TILE_ROWS 4

/* BLAS packs its factors, which pays for large ones. On narrower vectors it is tuned, and this
 * is not. */
SK_INLINE int sk_suits_rows(ptrdiff_t rows, ptrdiff_t inner, ptrdiff_t columns) {
    return (SK_AVX2 || SK_AVX512) && columns >= SK_WIDTH &&
           rows * inner * columns <= 96 * 96 * 96;
}

/* OpenBLAS's trsm takes over twice as long. Larger systems are left to it for its threads. */
SK_INLINE int sk_suits_substitution(ptrdiff_t n, ptrdiff_t columns) {
    return sk_suits_rows(SK_TILE_ROWS, n, columns) && n <= 256 && columns <= 256;
}

void sk_multiply_rows(ptrdiff_t rows, ptrdiff_t inner, ptrdiff_t columns, sk_real *C,
                      const sk_real *A, ptrdiff_t down, ptrdiff_t right, const sk_real *B,
                      int streamed, sk_real scale, const sk_real *D);
void sk_substitute_rows(ptrdiff_t n, ptrdiff_t columns, sk_real *X, const sk_real *T,
                        ptrdiff_t down, ptrdiff_t right, int lower, int unit);
void sk_transpose_matrix(ptrdiff_t rows, ptrdiff_t columns, sk_real *restrict result,
                         const sk_real *restrict A);

#endif
