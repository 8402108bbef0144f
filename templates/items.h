/* Moves SK_LANES items of `size` numbers, which start `step` numbers apart, into lanes and back.
 * There entries[e] holds entry e of every item. */
#ifndef SYMKERN_ITEMS_H
#define SYMKERN_ITEMS_H

#include "shuffles.h"

/* The same place two blocks on, into the second-level cache, since a block may fill the first.
 * The hardware does not see a stream in these strides. */
#define SK_PREFETCH(start, writing)                               \
    SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++)       \
        __builtin_prefetch(items + (2 * SK_LANES + lane) * step + start, writing, 2)
#define SK_STRIDED(lane, from) (from)[lane * step]

/* Items shorter than a vector go as a square too, where the CPU can move part of one. */
#define SK_MASKED(move) SK_PACKED(move##u, 512_mask)
#define SK_LOAD_PART(from, size) SK_MASKED(load)((const void *)(from), sk_splat(0), (1 << size) - 1)
#define SK_STORE_PART(to, row, size) SK_MASKED(store)((void *)(to), row, (1 << size) - 1)

/* The entries that are moved in squares. A short rest is quicker one number at a time. */
SK_INLINE ptrdiff_t sk_in_squares(ptrdiff_t size) {
    const ptrdiff_t rest = size % SK_LANES;
    return size < SK_LANES || rest <= SK_LANES / 4 ? size - rest : size;
}

SK_INLINE void sk_read_items(sk_vec *restrict entries, const sk_real *items, ptrdiff_t step,
                             ptrdiff_t size) {
    const ptrdiff_t in_squares = sk_in_squares(size);
    sk_vec rows[SK_LANES];
    if (size < SK_LANES) SK_PREFETCH(0, 0);
#if SK_AVX512
    if (SK_HALF <= size && size < SK_LANES) {
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++)
            rows[lane] = SK_LOAD_PART(items + lane * step, size);
        sk_transpose(rows);
        SK_UNROLLED for (int e = 0; e < SK_LANES - 1; e++) if (e < size) entries[e] = rows[e];
        return;
    }
#endif
    for (ptrdiff_t next = 0; next < in_squares; next += SK_LANES) {
        const ptrdiff_t start = sk_vector_start(next, size);
        sk_load_transposed(rows, items + start, step);
        SK_PREFETCH(start, 0);
        SK_UNROLLED for (int e = 0; e < SK_LANES; e++) entries[start + e] = rows[e];
    }
    for (ptrdiff_t e = in_squares; e < size; e++)
        entries[e] = (sk_vec){SK_EACH_LANE(SK_STRIDED, items + e)};
}

/* Returns the lanes that have a NaN, which costs next to nothing while the rows are in registers. */
SK_INLINE unsigned sk_write_items(const sk_vec *restrict entries, sk_real *items, ptrdiff_t step,
                                  ptrdiff_t size) {
    const ptrdiff_t in_squares = sk_in_squares(size);
    sk_vec rows[SK_LANES];
    unsigned nans = 0;
    if (size < SK_LANES) SK_PREFETCH(0, 1);
#if SK_AVX512
    if (SK_HALF <= size && size < SK_LANES) {
        SK_UNROLLED for (int e = 0; e < SK_LANES; e++) rows[e] = entries[e < size ? e : 0];
        nans = sk_nan_lanes(rows, SK_LANES);
        sk_transpose(rows);
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++)
            SK_STORE_PART(items + lane * step, rows[lane], size);
        return nans;
    }
#endif
    for (ptrdiff_t next = 0; next < in_squares; next += SK_LANES) {
        const ptrdiff_t start = sk_vector_start(next, size);
        SK_UNROLLED for (int e = 0; e < SK_LANES; e++) rows[e] = entries[start + e];
        nans |= sk_nan_lanes(rows, SK_LANES);
        sk_transpose(rows);
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++)
            *(sk_unaligned *)(items + lane * step + start) = rows[lane];
        SK_PREFETCH(start, 1);
    }
    for (ptrdiff_t e = in_squares; e < size; e++)
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++)
            items[lane * step + e] = ((const sk_real *)(entries + e))[lane];
    return nans | sk_nan_lanes(entries + in_squares, size - in_squares);
}

/* The same for items with no gap between them, of a small constant size. */
#define SK_EACH_SQUARE                                                          \
    SK_UNROLLED for (int next = 0; next < sk_in_squares(size); next += SK_LANES)

SK_INLINE void sk_read_tiny_items(sk_vec *restrict entries, const sk_real *items, int size) {
    const ptrdiff_t step = size;
    sk_vec rows[SK_LANES];
    if (size < SK_LANES) return sk_read_items(entries, items, size, size);
    SK_EACH_SQUARE {
        const ptrdiff_t start = sk_vector_start(next, size);
        sk_load_transposed(rows, items + start, size);
        SK_UNROLLED for (int e = 0; e < SK_LANES; e++) entries[start + e] = rows[e];
    }
    SK_UNROLLED for (int e = sk_in_squares(size); e < size; e++)
        entries[e] = (sk_vec){SK_EACH_LANE(SK_STRIDED, items + e)};
}

SK_INLINE void sk_write_tiny_items(const sk_vec *restrict entries, sk_real *items, int size) {
    sk_vec rows[SK_LANES];
    if (size < SK_LANES) return (void)sk_write_items(entries, items, size, size);
    SK_EACH_SQUARE {
        const ptrdiff_t start = sk_vector_start(next, size);
        SK_UNROLLED for (int e = 0; e < SK_LANES; e++) rows[e] = entries[start + e];
        sk_transpose(rows);
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++)
            *(sk_unaligned *)(items + lane * size + start) = rows[lane];
    }
    SK_UNROLLED for (int e = sk_in_squares(size); e < size; e++)
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++) items[lane * size + e] = entries[e][lane];
}

/* The same for a size that can be dealt. */
SK_INLINE void sk_read_short_items(sk_vec *restrict entries, const sk_real *items, int size) {
    sk_vec rows[SK_LANES];
    SK_UNROLLED for (int at = 0; at < size; at++) {
        rows[at] = ((const sk_unaligned *)items)[at];
        __builtin_prefetch((const sk_unaligned *)items + 16 * size + at, 0, 2);
    }
    sk_deal(rows, size, 0);
    SK_UNROLLED for (int e = 0; e < size; e++) entries[e] = rows[e];
}

SK_INLINE void sk_write_short_items(const sk_vec *restrict entries, sk_real *items, int size) {
    sk_vec rows[SK_LANES];
    SK_UNROLLED for (int e = 0; e < size; e++) rows[e] = entries[e];
    sk_deal(rows, size, 1);
    SK_UNROLLED for (int at = 0; at < size; at++) {
        ((sk_unaligned *)items)[at] = rows[at];
        __builtin_prefetch((sk_unaligned *)items + 16 * size + at, 1, 2);
    }
}

#endif
