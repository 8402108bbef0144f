/* What a loop needs: the rows of the caller's arrays, long sums, and a way to be stopped. */
#ifndef SYMKERN_LOOPS_H
#define SYMKERN_LOOPS_H

#include "tables.h"

/* Whether to stop for Ctrl-C. The driver is asked after a certain amount of work. */
SK_INLINE int sk_interrupted(const sk_call *call, ptrdiff_t work) {
    return __builtin_expect((*call->patience -= work) < 0, 0) && call->is_interrupted(call->watcher);
}

SK_INLINE ptrdiff_t sk_largest_lane(sk_ints counts) {
    ptrdiff_t largest = 0;
    for (int lane = 0; lane < SK_LANES; lane++) largest = counts[lane] > largest ? counts[lane] : largest;
    return largest;
}

/* A call that will not run the vjp has no tape. */
SK_INLINE sk_vec *sk_taped(const sk_call *call, ptrdiff_t offset) {
    return call->tape ? (sk_vec *)call->tape + offset : NULL;
}

/* In blocks.c. Offsets and sizes count real numbers. */
void sk_read_row(sk_vec *entries, const sk_operand *source, ptrdiff_t block, ptrdiff_t offset, ptrdiff_t size);
int sk_write_row(const sk_vec *entries, const sk_call *call, int position, ptrdiff_t block,
                 ptrdiff_t offset, ptrdiff_t size);

/* So few entries are moved one at a time, and can stay in registers. */
#define SK_IS_SHORT_ROW(size) (__builtin_constant_p(size) && (size) <= 2)

SK_INLINE sk_vec sk_across_items(const sk_real *first, ptrdiff_t step) {
    sk_vec entry = {0};
    SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++) SK_LANE(entry, lane) = first[lane * step];
    return entry;
}

SK_INLINE void sk_load_row(sk_vec *entries, const sk_operand *sources, int position, ptrdiff_t block,
                           ptrdiff_t offset, ptrdiff_t size) {
    const sk_operand *source = &sources[position];
    if (!SK_IS_SHORT_ROW(size)) return sk_read_row(entries, source, block, offset, size);
    for (ptrdiff_t e = 0; e < size; e++) {
        if (source->step) entries[e] = sk_across_items(sk_first_item(source, block) + offset + e, source->step);
        else entries[e] = sk_splat(source->data ? ((const sk_real *)source->data)[offset + e] : 0);
    }
}

SK_INLINE void sk_load_integer_row(sk_ints *entries, const sk_operand *sources, int position,
                                   ptrdiff_t block, ptrdiff_t offset, ptrdiff_t size) {
    const sk_table source = sk_operand_table(&sources[position], block, 1, 1, sizeof(sk_int));
    for (ptrdiff_t e = 0; e < size; e++) {
        sk_ints entry = {0};
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++)
            entry[lane] = SK_ENTRY(sk_int, source, lane, (offset + e) * source.right);
        entries[e] = entry;
    }
}

SK_INLINE int sk_store_row(const sk_vec *entries, const sk_call *call, int position, ptrdiff_t block,
                           ptrdiff_t offset, ptrdiff_t size) {
    const sk_operand *result = &call->results[position];
    if (!SK_IS_SHORT_ROW(size)) return sk_write_row(entries, call, position, block, offset, size);
    if (!result->data) return 0;
    if (!result->step || result->step == SK_IN_DOUBLES) {
        const sk_vec copies[] = {entries[0], entries[size > 1]};
        return sk_write_row(copies, call, position, block, offset, size);
    }
    sk_real *items = sk_first_item(result, block) + offset;
    for (ptrdiff_t e = 0; e < size; e++)
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++) items[lane * result->step + e] = SK_LANE(entries[e], lane);
    return sk_watch(entries, call, block, size);
}

/* A memo of so many vectors holds one lane of what each step makes of shared rows, up to an `end`. */
SK_INLINE int sk_can_keep(const sk_call *call, sk_set inputs, ptrdiff_t end, ptrdiff_t vectors) {
    return !(call->varying & inputs) && end <= vectors * SK_LANES;
}

SK_INLINE int sk_was_kept(const sk_call *call, ptrdiff_t block, sk_set inputs, ptrdiff_t end, ptrdiff_t vectors) {
    return sk_can_keep(call, inputs, end, vectors) && !sk_changed(call, block, inputs);
}

SK_INLINE void sk_keep(const sk_vec *entries, sk_vec *memo, ptrdiff_t offset, ptrdiff_t size) {
    for (ptrdiff_t e = 0; e < size; e++) memcpy((sk_real *)memo + offset + e, entries + e, sizeof(sk_real));
}

/* Bit for bit, since an entry may be a condition. */
SK_INLINE void sk_recall(sk_vec *entries, const sk_vec *memo, ptrdiff_t offset, ptrdiff_t size) {
    for (ptrdiff_t e = 0; e < size; e++) {
        sk_integer bits;
        memcpy(&bits, (const sk_real *)memo + offset + e, sizeof bits);
        entries[e] = sk_from_bits(bits | sk_to_bits(sk_splat(0)));
    }
}

/* Into a matrix in lanes. One that does not count adds 0, which spares a branch for each. */
SK_INLINE void sk_scatter_some_lanes(sk_table table, sk_vec counts, sk_vec terms, sk_ints rows, sk_ints columns) {
    const sk_places at = sk_locate(table, rows, columns);
    const sk_ints counted = sk_as_mask(counts), offsets = at.offsets & counted;
    if (!table.rows || !table.columns || !sk_all(at.inside | ~counted))
        return sk_scatter_where(table, SK_LANES, counted, terms, rows, columns);
    terms = sk_select(counts, terms, sk_splat(0));
    SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++) SK_AT(sk_real, table, offsets[lane]) += SK_LANE(terms, lane);
}

/* In single precision, a sum over steps takes its terms in runs. `runs` has two vectors for each
 * entry: the sum of the runs so far, and what rounding has cut off that (Knuth's two-sum). */
#define SK_STEPS_IN_A_RUN 64

SK_INLINE void sk_start_runs(sk_vec *runs, ptrdiff_t size) {
    if (SK_SINGLE) sk_clear(runs, 2 * size);
}

SK_INLINE void sk_end_run(sk_vec *totals, sk_vec *runs, ptrdiff_t size, ptrdiff_t step) {
    for (ptrdiff_t e = 0; SK_SINGLE && step % SK_STEPS_IN_A_RUN == 0 && e < size; e++) {
        const sk_vec earlier = runs[2 * e], sum = earlier + totals[e], taken = sum - earlier;
        const sk_vec lost = (earlier - (sum - taken)) + (totals[e] - taken);
        runs[2 * e] = sum;
        runs[2 * e + 1] += sk_select(sk_equal(lost, lost), lost, sk_splat(0)); /* NaN if infinite. */
        totals[e] = sk_splat(0);
    }
}

SK_INLINE void sk_join_runs(sk_vec *totals, sk_vec *runs, ptrdiff_t size) {
    sk_end_run(totals, runs, size, 0);
    for (ptrdiff_t e = 0; SK_SINGLE && e < size; e++) totals[e] = runs[2 * e] + runs[2 * e + 1];
}

#endif
