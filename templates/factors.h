/* Products of vectors with a matrix that the batch shares, and their gradients. Over a block's
 * lanes, each is a product of matrices, and the shared one stays where it lies. */
#ifndef SYMKERN_FACTORS_H
#define SYMKERN_FACTORS_H

#include "tables.h"

#define SK_TALLEST_TILE (SK_REGISTERS < 32 ? 12 : 16)
#define SK_EACH_OF_TILE SK_UNROLLED for (int at = 0; at < SK_TALLEST_TILE; at++) if (at < height)

/* In single precision, a sum of more than 256 terms must go in runs, which only Product does. */
SK_INLINE int sk_is_shared(const sk_operand *sources, int position, ptrdiff_t longest_side) {
    return SK_WITH_FIXED_SIZES && sources && sources[position].data && !sources[position].step &&
           (!SK_SINGLE || longest_side <= 256);
}

SK_INLINE sk_vec sk_shared_entry(const sk_operand *sources, int position, ptrdiff_t at) {
    return sk_splat(((const sk_real *)sources[position].data)[at]);
}

/* y = scale M x + D, where D may be NULL, and `scale` counts only if it is `scaled`. M's entry
 * (i, k) is at offset + i·down + k·right. It rounds as product_tiles does, so sharing does not show
 * in an item's bits. A tile that overhangs repeats the last row. */
SK_INLINE void sk_multiply_shared(sk_vec *y, const sk_operand *sources, int position, ptrdiff_t offset,
                                  ptrdiff_t rows, ptrdiff_t inner, ptrdiff_t down, ptrdiff_t right,
                                  const sk_vec *x, int scaled, sk_vec scale, const sk_vec *D) {
    const sk_real *M = (const sk_real *)sources[position].data + offset;
    const ptrdiff_t tiles = (rows + SK_TALLEST_TILE - 1) / SK_TALLEST_TILE;
    const int height = __builtin_constant_p(rows) && rows ? (rows + tiles - 1) / tiles : 8;
    for (ptrdiff_t top = 0; top < rows; top += height) {
        sk_vec sums[SK_TALLEST_TILE];
        ptrdiff_t row[SK_TALLEST_TILE];
        SK_EACH_OF_TILE row[at] = top + at < rows ? top + at : rows - 1;
        SK_EACH_OF_TILE sums[at] = D && !scaled ? D[row[at]] : sk_splat(0);
        for (ptrdiff_t k = 0; k < inner; k++)
            SK_EACH_OF_TILE sums[at] += sk_splat(M[row[at] * down + k * right]) * x[k];
        if (scaled) SK_EACH_OF_TILE sums[at] = D ? scale * sums[at] + D[row[at]] : scale * sums[at];
        SK_EACH_OF_TILE y[row[at]] = sums[at];
    }
}

/* In factors.c. */
int sk_add_outer(const sk_call *call, ptrdiff_t block, const sk_table *view, sk_vec counts,
                 const sk_vec *u, const sk_vec *v);

/* Adds u vᵀ to a view of a gradient, in the lanes where it `counts`. */
SK_INLINE int sk_add_outer_product(const sk_call *call, ptrdiff_t block, sk_table view, sk_vec counts,
                                   const sk_vec *u, const sk_vec *v) {
    return sk_add_outer(call, block, &view, counts, u, v);
}

#endif
