/* Moves a block of items between the caller's arrays and lanes, and finds its workspace. */
#ifndef SYMKERN_BLOCKS_H
#define SYMKERN_BLOCKS_H

#include "shuffles.h"

SK_INLINE void sk_clear(sk_vec *entries, ptrdiff_t size) {
    for (ptrdiff_t e = 0; e < size; e++) entries[e] = sk_splat(0);
}

SK_INLINE void sk_copy(sk_vec *restrict to, const sk_vec *restrict from, ptrdiff_t size) {
    for (ptrdiff_t e = 0; e < size; e++) to[e] = from[e];
}

SK_INLINE sk_real *sk_first_item(const sk_operand *operand, ptrdiff_t block) {
    return (sk_real *)operand->data + block * SK_LANES * operand->step;
}

/* Where to transpose the square that covers entry `next`. The last one overlaps the one before. */
SK_INLINE ptrdiff_t sk_square_start(ptrdiff_t next, ptrdiff_t size) {
    return SK_LANES == 1 || next + SK_LANES <= size ? next : size - SK_LANES;
}

/* The same place in the next block. The hardware does not see a stream in these strides. */
#define SK_PREFETCH(items, writing) \
    if (SK_LANES > 1) __builtin_prefetch(items + (SK_LANES + lane) * step + start, writing)

/* Items shorter than a vector are transposed too, where the CPU can move part of one. */
#if defined(__AVX512F__) && SK_LANES > 1
#define SK_SHORTEST_TRANSPOSED (SK_LANES / 2)
#if SK_SINGLE
#define SK_MASKED(move) __builtin_ia32_##move##ups512_mask
#else
#define SK_MASKED(move) __builtin_ia32_##move##upd512_mask
#endif
#define SK_LOAD_PART(from, size) SK_MASKED(load)((const void *)(from), sk_splat(0), (1 << size) - 1)
#define SK_STORE_PART(to, row, size) SK_MASKED(store)((void *)(to), row, (1 << size) - 1)
#endif

#define SK_STRIDED(lane, from) (from)[lane * step]

/* The entries that are moved in squares. A short rest is quicker one number at a time. */
SK_INLINE ptrdiff_t sk_in_squares(ptrdiff_t size) {
    const ptrdiff_t rest = size % SK_LANES;
    return size < SK_LANES || rest <= SK_LANES / 4 ? size - rest : size;
}

SK_OUTLINE void sk_load_any(sk_vec *restrict entries, const sk_call *call, int position,
                            ptrdiff_t block, ptrdiff_t size) {
    const sk_operand *source = &call->sources[position];
    const ptrdiff_t step = source->step;
    if (!step) {
        const sk_real *item = source->data;
        for (ptrdiff_t e = 0; e < size; e++) entries[e] = sk_splat(item ? item[e] : 0);
        return;
    }
    if (step == SK_IN_LANES) return sk_copy(entries, source->data, size);
    const sk_real *items = sk_first_item(source, block);
    if (size < SK_LANES) {
        SK_UNROLLED for (int lane = 0, start = 0; lane < SK_LANES; lane++) SK_PREFETCH(items, 0);
#ifdef SK_SHORTEST_TRANSPOSED
        if (size >= SK_SHORTEST_TRANSPOSED) {
            sk_vec rows[SK_LANES];
            SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++)
                rows[lane] = SK_LOAD_PART(items + lane * step, size);
            sk_transpose(rows);
            SK_UNROLLED for (int e = 0; e < SK_LANES - 1; e++) if (e < size) entries[e] = rows[e];
            return;
        }
#endif
    }
    const ptrdiff_t in_squares = sk_in_squares(size);
    for (ptrdiff_t next = 0; next < in_squares; next += SK_LANES) {
        const ptrdiff_t start = sk_square_start(next, size);
        sk_vec rows[SK_LANES];
        sk_load_transposed(rows, items + start, step);
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++) SK_PREFETCH(items, 0);
        SK_UNROLLED for (int e = 0; e < SK_LANES; e++) entries[start + e] = rows[e];
    }
    for (ptrdiff_t e = in_squares; e < size; e++)
        entries[e] = (sk_vec){SK_EACH_LANE(SK_STRIDED, items + e)};
}

SK_OUTLINE void sk_store_any(const sk_vec *restrict entries, const sk_call *call, int position,
                             ptrdiff_t block, ptrdiff_t size) {
    const sk_operand *result = &call->results[position];
    const ptrdiff_t step = result->step;
    if (!result->data) return;
    if (!step) {
        sk_vec *totals = result->data;
        sk_vec live = sk_less((sk_vec){SK_EACH_LANE(SK_LANE_NUMBER, 0)}, sk_splat(call->live));
        for (ptrdiff_t e = 0; e < size; e++) totals[e] += sk_select(live, entries[e], sk_splat(0));
        return;
    }
    if (step == SK_IN_LANES) return sk_copy(result->data, entries, size);
    sk_real *items = sk_first_item(result, block);
    if (size < SK_LANES) {
        SK_UNROLLED for (int lane = 0, start = 0; lane < SK_LANES; lane++) SK_PREFETCH(items, 1);
#ifdef SK_SHORTEST_TRANSPOSED
        if (size >= SK_SHORTEST_TRANSPOSED) {
            sk_vec rows[SK_LANES];
            SK_UNROLLED for (int e = 0; e < SK_LANES; e++) rows[e] = entries[e < size ? e : 0];
            sk_transpose(rows);
            SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++)
                SK_STORE_PART(items + lane * step, rows[lane], size);
            return;
        }
#endif
    }
    const ptrdiff_t in_squares = sk_in_squares(size);
    for (ptrdiff_t next = 0; next < in_squares; next += SK_LANES) {
        const ptrdiff_t start = sk_square_start(next, size);
        sk_vec rows[SK_LANES];
        SK_UNROLLED for (int e = 0; e < SK_LANES; e++) rows[e] = entries[start + e];
        sk_transpose(rows);
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++) {
            *(sk_unaligned *)(items + lane * step + start) = rows[lane];
            SK_PREFETCH(items, 1);
        }
    }
    for (ptrdiff_t e = in_squares; e < size; e++)
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++)
            items[lane * step + e] = ((const sk_real *)(entries + e))[lane];
}

/* entries[e] holds entry e of every item. */
SK_INLINE void sk_load(sk_vec *restrict entries, const sk_call *call, int position,
                       ptrdiff_t block, ptrdiff_t size) {
    const sk_operand *source = &call->sources[position];
    if (!sk_can_deal(size) || source->step != size)
        return sk_load_any(entries, call, position, block, size);
    const sk_unaligned *items = (const sk_unaligned *)source->data + block * size;
    sk_vec rows[SK_LANES];
    SK_UNROLLED for (int at = 0; at < size; at++) {
        rows[at] = items[at];
        __builtin_prefetch(items + 4 * size + at);
    }
    sk_deal(rows, size, 0);
    SK_UNROLLED for (int e = 0; e < size; e++) entries[e] = rows[e];
}

SK_INLINE void sk_store(const sk_vec *restrict entries, const sk_call *call, int position,
                        ptrdiff_t block, ptrdiff_t size) {
    const sk_operand *result = &call->results[position];
    if (!sk_can_deal(size) || result->step != size)
        return sk_store_any(entries, call, position, block, size);
    sk_unaligned *items = (sk_unaligned *)result->data + block * size;
    sk_vec rows[SK_LANES];
    SK_UNROLLED for (int e = 0; e < size; e++) rows[e] = entries[e];
    sk_deal(rows, size, 1);
    SK_UNROLLED for (int at = 0; at < size; at++) {
        items[at] = rows[at];
        __builtin_prefetch(items + 4 * size + at, 1);
    }
}

SK_INLINE sk_vec sk_load_scalar(const sk_call *call, int position, ptrdiff_t block) {
    const sk_operand *source = &call->sources[position];
    if (source->step == 1) return ((const sk_unaligned *)source->data)[block];
    if (source->step == SK_IN_LANES) return *(const sk_vec *)source->data;
    if (source->step == 0 && source->data) return sk_splat(*(const sk_real *)source->data);
    sk_vec value;
    sk_load(&value, call, position, block, 1);
    return value;
}

SK_INLINE void sk_store_scalar(sk_vec value, const sk_call *call, int position, ptrdiff_t block) {
    const sk_operand *result = &call->results[position];
    if (result->step == 1) {
        ((sk_unaligned *)result->data)[block] = value;
    } else if (result->step == SK_IN_LANES) {
        *(sk_vec *)result->data = value;
    } else if (result->data) {
        sk_vec copy = value; /* so that `value` needs no address on the fast path */
        sk_store(&copy, call, position, block, 1);
    }
}

/* Whether the scalars lie side by side in the `needed` operands, and in those of the `optional`
 * ones that are given. */
SK_INLINE int sk_side_by_side(const sk_operand *operands, sk_set needed, sk_set optional) {
    for (; needed | optional; operands++, needed >>= 1, optional >>= 1)
        if ((needed & 1 || (optional & 1 && operands->data)) && operands->step != 1) return 0;
    return 1;
}

/* For such operands. */
SK_INLINE sk_vec sk_load_packed(const sk_call *call, int position, ptrdiff_t block) {
    return ((const sk_unaligned *)call->sources[position].data)[block];
}

SK_INLINE void sk_store_packed(sk_vec value, const sk_call *call, int position, ptrdiff_t block) {
    sk_unaligned *items = call->results[position].data;
    if (items) items[block] = value;
}

/* Whether any of these inputs differs from the block before. */
SK_INLINE int sk_changed(const sk_call *call, ptrdiff_t block, sk_set inputs) {
    return (call->varying & inputs) || (call->first && block == 0);
}

/* Where values that depend on these inputs are kept: with the block, or once for the batch. */
SK_INLINE sk_vec *sk_saved(const sk_call *call, ptrdiff_t block, sk_set inputs) {
    const int varies = inputs == SK_EVERY_BLOCK || call->varying & inputs;
    return varies ? (sk_vec *)call->saved + block * call->saved_step : call->shared;
}

/* Calls one part of a long stage in a way that cannot be inlined, because a compiler's time
 * grows faster than the length of a function. */
SK_INLINE int sk_run_part(sk_stage part, const sk_call *call, ptrdiff_t block) {
    volatile sk_stage opaque = part;
    return opaque(call, block);
}

#endif
