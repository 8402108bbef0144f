/* Vectors along one item: reductions, what rows.c defines, and when that is quicker than BLAS. */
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

/* A compiler may not reorder a reduction. So a loop, which it does vectorise, lists a run of terms,
 * and these reduce them, in four vectors so that none waits for another. */
#define SK_REDUCE_RUN(result, neutral, JOIN, JOIN_VECTORS)                                        \
    sk_wide a = (sk_wide){0} + (sk_real)neutral, b = a, c = a, d = a;                             \
    const sk_unaligned *next = (const sk_unaligned *)terms;                                       \
    for (ptrdiff_t left = count / (4 * SK_WIDTH); left; left--, next += 4) {                      \
        a = JOIN_VECTORS(a, next[0]), b = JOIN_VECTORS(b, next[1]);                               \
        c = JOIN_VECTORS(c, next[2]), d = JOIN_VECTORS(d, next[3]);                               \
    }                                                                                             \
    a = JOIN_VECTORS(JOIN_VECTORS(a, b), JOIN_VECTORS(c, d));                                     \
    sk_real result = neutral;                                                                     \
    SK_UNROLLED for (int lane = 0; lane < SK_WIDTH; lane++) result = JOIN(result, a[lane]);       \
    for (const sk_real *rest = (const sk_real *)next; rest < terms + count; rest++) result = JOIN(result, *rest)

#define SK_SUM(x, y) ((x) + (y))
#define SK_LARGER(x, y) ((x) > (y) ? (x) : (y))

SK_INLINE sk_wide sk_larger_numbers(sk_wide x, sk_wide y) {
    sk_wide larger = {0};
    for (int lane = 0; lane < SK_WIDTH; lane++) larger[lane] = SK_LARGER(x[lane], y[lane]);
    return larger;
}

SK_OUTLINE sk_real sk_sum_of_run(const sk_real *terms, ptrdiff_t count) {
    SK_REDUCE_RUN(sum, 0, SK_SUM, SK_SUM);
    return sum;
}

/* NaN if a term is. */
SK_OUTLINE sk_real sk_largest_of_run(const sk_real *terms, ptrdiff_t count) {
    SK_REDUCE_RUN(largest, -INFINITY, SK_LARGER, sk_larger_numbers);
    return sk_has_nan(terms, count) ? NAN : largest;
}

void sk_multiply_rows(ptrdiff_t rows, ptrdiff_t inner, ptrdiff_t columns, sk_real *C,
                      const sk_real *A, ptrdiff_t down, ptrdiff_t right, const sk_real *B,
                      int streamed, sk_real scale, const sk_real *D);
void sk_substitute_rows(ptrdiff_t n, ptrdiff_t columns, sk_real *X, const sk_real *T,
                        ptrdiff_t down, ptrdiff_t right, int lower, int unit);
void sk_transpose_matrix(ptrdiff_t rows, ptrdiff_t columns, sk_real *restrict result,
                         const sk_real *restrict A);

#endif
