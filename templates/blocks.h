/* Moves a block of items between the caller's arrays and lanes, and finds its workspace. */
#ifndef SYMKERN_BLOCKS_H
#define SYMKERN_BLOCKS_H

#include "shuffles.h"

#if SK_LANES > 1
#include "items.h"
#define SK_LANE_NUMBERS ((sk_vec){SK_EACH_LANE(SK_LANE_NUMBER, 0)})
typedef sk_unaligned sk_scalars;
#else
#define SK_LANE_NUMBERS 0
typedef sk_real sk_scalars;
#endif

#if SK_LANES > 1
typedef double sk_doubles __attribute__((vector_size(SK_LANES * sizeof(double)), aligned(8)));
#define SK_CONVERTED(x, type) __builtin_convertvector(x, type)
#else
typedef double sk_doubles;
#define SK_CONVERTED(x, type) (type)(x)
#endif

/* Those that hold items of their own, and so count in a sum. */
SK_INLINE sk_vec sk_live_lanes(const sk_call *call) {
    return sk_less(SK_LANE_NUMBERS, sk_splat(SK_LANES > 1 ? call->live : 1));
}

SK_INLINE double sk_total_of_lanes(sk_vec terms) {
    double sums[SK_LANES];
    SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++) sums[lane] = SK_LANE(terms, lane);
    SK_UNROLLED for (int half = SK_LANES / 2; half; half /= 2)
        SK_UNROLLED for (int lane = 0; lane < half; lane++) sums[lane] += sums[lane + half];
    return sums[0];
}

SK_INLINE void sk_clear(sk_vec *entries, ptrdiff_t size) {
    for (ptrdiff_t e = 0; e < size; e++) entries[e] = sk_splat(0);
}

SK_INLINE void sk_copy(sk_vec *restrict to, const sk_vec *restrict from, ptrdiff_t size) {
    for (ptrdiff_t e = 0; e < size; e++) to[e] = from[e];
}

SK_INLINE sk_real *sk_first_item(const sk_operand *operand, ptrdiff_t block) {
    return (sk_real *)operand->data + block * SK_LANES * operand->step;
}

/* Pure, since it changes nothing that a kernel reads. Else a loop would fetch all its addresses
 * again for each block. */
SK_OUTLINE __attribute__((pure, cold)) int sk_ask(int (*is_fault)(void *, ptrdiff_t, unsigned),
                                                  void *watcher, ptrdiff_t block, unsigned lanes) {
    return is_fault(watcher, block, lanes);
}

SK_INLINE int sk_overwrites(const sk_call *call) { return call->varying & SK_WATCHED && call->overwrites; }

SK_INLINE int sk_is_fault(const sk_call *call, ptrdiff_t block, unsigned nan_lanes) {
    if (__builtin_expect(!nan_lanes, 1) || !(call->varying & SK_WATCHED)) return 0;
    return sk_ask(call->is_fault, call->watcher, block, nan_lanes);
}

/* Whether an item with finite sources has a NaN here, which each store returns. One that
 * overwrites a source must find that out first. */
SK_INLINE int sk_watch(const sk_vec *entries, const sk_call *call, ptrdiff_t block, ptrdiff_t size) {
#if SK_LANES > 1
    const unsigned lanes = sk_nan_lanes(entries, size);
#else
    const unsigned lanes = sk_has_nan(entries, size);
#endif
    return sk_is_fault(call, block, lanes);
}

SK_INLINE void sk_read_from(sk_vec *entries, const sk_operand *source, ptrdiff_t block, ptrdiff_t size) {
    if (!source->step) {
        const sk_real *item = source->data;
        if (SK_LANES == 1 && (const void *)entries == item) return;
        for (ptrdiff_t e = 0; e < size; e++) entries[e] = sk_splat(item ? item[e] : 0);
        return;
    }
    if (source->step == SK_IN_LANES) return sk_copy(entries, source->data, size);
    const sk_real *items = sk_first_item(source, block);
#if SK_LANES > 1
    sk_read_items(entries, items, source->step, size);
#else
    if (entries != items) sk_copy(entries, items, size);
#endif
}

SK_INLINE int sk_write_to(const sk_vec *entries, const sk_call *call, const sk_operand *result,
                          ptrdiff_t block, ptrdiff_t size) {
    if (!result->data) return 0;
    if (result->step == SK_IN_LANES) {
        sk_copy(result->data, entries, size);
        return 0;
    }
    if (!result->step) {
        sk_vec *restrict totals = result->data;
        const sk_vec counted = sk_live_lanes(call);
        for (ptrdiff_t e = 0; e < size; e++) totals[e] += sk_select(counted, entries[e], sk_splat(0));
        return sk_watch(entries, call, block, size);
    }
    sk_real *items = sk_first_item(result, block);
#if SK_LANES > 1
    const int status = sk_overwrites(call) && sk_watch(entries, call, block, size);
    return status | sk_is_fault(call, block, sk_write_items(entries, items, result->step, size));
#else
    const int status = sk_watch(entries, call, block, size);
    if (entries != items) sk_copy(items, entries, size);
    return status;
#endif
}

#define sk_read(entries, call, position, block, size) \
    sk_read_from(entries, &(call)->sources[position], block, size)
#define sk_write(entries, call, position, block, size) \
    sk_write_to(entries, call, &(call)->results[position], block, size)

/* Each module defines these two by SK_MOVES. With one size, it makes them of sk_read and sk_write,
 * which the compiler can then specialise. Otherwise it calls those in blocks.c. */
static void sk_load(sk_vec *entries, const sk_call *call, int position, ptrdiff_t block, ptrdiff_t size);
static int sk_store(const sk_vec *entries, const sk_call *call, int position, ptrdiff_t block, ptrdiff_t size);
__typeof__(sk_load) sk_shared_read;
__typeof__(sk_store) sk_shared_write;

#define SK_MOVES(linkage, load, store, read, write)                                        \
    linkage void load(sk_vec *entries, const sk_call *call, int position, ptrdiff_t block, \
                      ptrdiff_t size) {                                                    \
        read(entries, call, position, block, size);                                        \
    }                                                                                      \
    linkage int store(const sk_vec *entries, const sk_call *call, int position,            \
                      ptrdiff_t block, ptrdiff_t size) {                                   \
        return write(entries, call, position, block, size);                                \
    }
#define SK_OWN_MOVES SK_MOVES(SK_OUTLINE, sk_load, sk_store, sk_read, sk_write)
#define SK_SHARED_MOVES SK_MOVES(static, sk_load, sk_store, sk_shared_read, sk_shared_write)

/* In blocks.c. The load is pure, so that a loop need not fetch its addresses again after it. */
sk_vec sk_load_one(const sk_call *call, int position, ptrdiff_t block) __attribute__((pure));
int sk_store_one(sk_vec value, const sk_call *call, int position, ptrdiff_t block);

/* For a constant size of 2ᵃ3ᵇ. */
SK_INLINE void sk_load_short(sk_vec *entries, const sk_call *call, int position, ptrdiff_t block,
                             int size) {
#if SK_LANES > 2
    const sk_operand *source = &call->sources[position];
    if (size < SK_LANES && source->step == size)
        return sk_read_short_items(entries, sk_first_item(source, block), size);
#endif
    sk_load(entries, call, position, block, size);
}

SK_INLINE int sk_store_short(const sk_vec *entries, const sk_call *call, int position,
                             ptrdiff_t block, int size) {
#if SK_LANES > 2
    const sk_operand *result = &call->results[position];
    if (size < SK_LANES && result->step == size) {
        const int status = sk_watch(entries, call, block, size);
        sk_write_short_items(entries, sk_first_item(result, block), size);
        return status;
    }
#endif
    return sk_store(entries, call, position, block, size);
}

/* For a kernel so short that these moves are most of its time. They are inlined, with constant
 * strides, so that its entries can stay in registers. */
SK_INLINE void sk_load_tiny(sk_vec *entries, const sk_call *call, int position, ptrdiff_t block, int size) {
#if SK_LANES > 1 && SK_WITH_FIXED_SIZES
    const sk_operand *source = &call->sources[position];
    if (__builtin_expect(source->step == size, 1))
        return sk_read_tiny_items(entries, (const sk_real *)source->data + block * SK_LANES * size, size);
#endif
    sk_load(entries, call, position, block, size);
}

SK_INLINE int sk_store_tiny(const sk_vec *entries, const sk_call *call, int position, ptrdiff_t block, int size) {
#if SK_LANES > 1 && SK_WITH_FIXED_SIZES
    const sk_operand *result = &call->results[position];
    if (__builtin_expect(result->step == size && !sk_nan_lanes(entries, size), 1)) {
        sk_write_tiny_items(entries, (sk_real *)result->data + block * SK_LANES * size, size);
        return 0;
    }
#endif
    return sk_store(entries, call, position, block, size);
}

/* With one item at a time, a matrix stays in the caller's array if it can, and else is at `spare`.
 * Loading or storing it then does nothing. */
SK_INLINE sk_vec *sk_borrowed(const sk_operand *operands, int position, ptrdiff_t block,
                              sk_vec *spare) {
    if (!operands || !operands[position].step || operands[position].step == SK_IN_LANES) return spare;
    return (sk_vec *)sk_first_item(&operands[position], block);
}

/* A source that the batch shares can stay too. */
SK_INLINE sk_vec *sk_borrowed_source(const sk_operand *sources, int position, ptrdiff_t block,
                                     sk_vec *spare) {
    const int is_shared = sources && sources[position].data && !sources[position].step;
    return is_shared ? sources[position].data : sk_borrowed(sources, position, block, spare);
}

/* Not where `out` is one of the inputs, which may still be read. */
SK_INLINE sk_vec *sk_borrowed_output(const sk_call *call, int position, ptrdiff_t block, int inputs,
                                     sk_vec *spare) {
    for (int at = 0; at < inputs; at++)
        if (call->sources[at].data == call->results[position].data) return spare;
    return sk_borrowed(call->results, position, block, spare);
}

SK_INLINE sk_vec sk_load_scalar(const sk_call *call, int position, ptrdiff_t block) {
    const sk_operand *source = &call->sources[position];
    if (source->step == 1) return ((const sk_scalars *)source->data)[block];
    if (source->step == SK_IN_LANES) return *(const sk_vec *)source->data;
    if (source->step == 0 && source->data) return sk_splat(*(const sk_real *)source->data);
    return sk_load_one(call, position, block);
}

SK_INLINE int sk_store_scalar(sk_vec value, const sk_call *call, int position, ptrdiff_t block) {
    const sk_operand *result = &call->results[position];
    int status = 0;
    if (result->step == 1) {
        status = sk_watch(&value, call, block, 1);
        ((sk_scalars *)result->data)[block] = value;
    } else if (result->step == SK_IN_LANES) {
        *(sk_vec *)result->data = value;
    } else if (result->data) {
        status = sk_store_one(value, call, position, block);
    }
    return status;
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
    return ((const sk_scalars *)call->sources[position].data)[block];
}

SK_INLINE int sk_store_packed(sk_vec value, const sk_call *call, int position, ptrdiff_t block,
                              int watched) {
    sk_scalars *items = call->results[position].data;
    if (!items) return 0;
    items[block] = value;
    /* A store across two cache lines stalls until both have come. A call that wants only values
     * has fewer streams, and the hardware keeps up with those. */
    if (call->wanted != SK_VALUE) __builtin_prefetch(items + block + 16, 1);
#if SK_LANES > 1
    return watched ? sk_nan_lanes(&value, 1) << 1 : 0;
#else
    return (watched && value != value) << 1;
#endif
}

/* A branch for each packed store would show in so short a loop. Those only mark the status above
 * its lowest bit, and after the loop this looks at the `results` again if one has. */
int sk_review_packed(int status, const sk_call *call, ptrdiff_t blocks, sk_set results);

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
