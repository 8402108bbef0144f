/* The long functions of blocks.h, which are compiled once for all modules. */
#include "blocks.h"

SK_INLINE void sk_read(sk_vec *entries, const sk_call *call, int position, ptrdiff_t block,
                       ptrdiff_t size) {
    const sk_operand *source = &call->sources[position];
    if (!source->step) {
        const sk_real *item = source->data;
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

SK_INLINE int sk_write(const sk_vec *entries, const sk_call *call, int position, ptrdiff_t block,
                       ptrdiff_t size) {
    const sk_operand *result = &call->results[position];
    if (!result->data) return 0;
    if (result->step == SK_IN_LANES) {
        sk_copy(result->data, entries, size);
        return 0;
    }
    if (!result->step) {
        sk_vec *restrict totals = result->data;
        const sk_vec counted = sk_less(SK_LANE_NUMBERS, sk_splat(SK_LANES > 1 ? call->live : 1));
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

void sk_load(sk_vec *entries, const sk_call *call, int position, ptrdiff_t block, ptrdiff_t size) {
    sk_read(entries, call, position, block, size);
}

int sk_store(const sk_vec *entries, const sk_call *call, int position, ptrdiff_t block, ptrdiff_t size) {
    return sk_write(entries, call, position, block, size);
}

sk_vec sk_load_one(const sk_call *call, int position, ptrdiff_t block) {
    sk_vec value;
    sk_read(&value, call, position, block, 1);
    return value;
}

int sk_store_one(sk_vec value, const sk_call *call, int position, ptrdiff_t block) {
    return sk_write(&value, call, position, block, 1);
}

int sk_review_packed(int status, const sk_call *call, ptrdiff_t blocks, sk_set results) {
    if (status & 1 || !status) return status & 1;
    for (const sk_operand *result = call->results; results; result++, results >>= 1)
        for (ptrdiff_t block = 0; results & 1 && result->data && block < blocks; block++) {
            const sk_vec value = ((const sk_scalars *)result->data)[block];
            if (sk_watch(&value, call, block, 1)) return 1;
        }
    return 0;
}
