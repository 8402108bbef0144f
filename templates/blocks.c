/* The functions of blocks.h and loops.h that are compiled once for all modules. */
#include "loops.h"

SK_MOVES(extern, sk_shared_read, sk_shared_write, sk_read, sk_write)

sk_vec sk_load_one(const sk_call *call, int position, ptrdiff_t block) {
    sk_vec value;
    sk_read(&value, call, position, block, 1);
    return value;
}

int sk_store_one(sk_vec value, const sk_call *call, int position, ptrdiff_t block) {
    return sk_write(&value, call, position, block, 1);
}

void sk_read_row(sk_vec *entries, const sk_operand *source, ptrdiff_t block, ptrdiff_t offset, ptrdiff_t size) {
    const sk_operand row = {source->data ? (sk_real *)source->data + offset : NULL, source->step};
    sk_read_from(entries, &row, block, size);
}

int sk_write_row(const sk_vec *entries, const sk_call *call, int position, ptrdiff_t block,
                 ptrdiff_t offset, ptrdiff_t size) {
    const sk_operand *result = &call->results[position];
    if (!result->data) return 0;
    if (result->step == SK_IN_DOUBLES) {
        double *totals = (double *)result->data + offset;
        const sk_vec counted = sk_live_lanes(call);
        ptrdiff_t e = 0;
#if SK_LANES > 1 && !SK_SINGLE
        for (; e + SK_LANES <= size; e += SK_LANES) {
            sk_vec square[SK_LANES];
            SK_UNROLLED for (int at = 0; at < SK_LANES; at++) square[at] = sk_select(counted, entries[e + at], sk_splat(0));
            sk_transpose(square);
            SK_UNROLLED for (int lane = 1; lane < SK_LANES; lane++) square[0] += square[lane];
            *(sk_unaligned *)(totals + e) += square[0];
        }
#endif
        for (; e < size; e++) totals[e] += sk_total_of_lanes(sk_select(counted, entries[e], sk_splat(0)));
        return sk_watch(entries, call, block, size);
    }
    const sk_operand row = {(sk_real *)result->data + offset * (result->step ? 1 : SK_LANES), result->step};
    return sk_write_to(entries, call, &row, block, size);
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
