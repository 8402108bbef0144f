/* Reads a matrix, or adds to one, at a place of each lane's own. Integers come and go this way too. */
#ifndef SYMKERN_TABLES_H
#define SYMKERN_TABLES_H

#include "blocks.h"
#include "integers.h"

/* A matrix in the caller's array or in the workspace. Steps are in bytes. */
typedef struct {
    char *data;
    ptrdiff_t rows, columns, down, right;
    ptrdiff_t across; /* from one lane's matrix to the next; 0 if they share one */
    int is_sum;       /* whether it is a sum over items, to which spare lanes must not add */
    int in_doubles, is_watched;
} sk_table;

#define SK_AT(type, table, offset) (*(type *)((table).data + (offset)))
#define SK_ENTRY(type, table, lane, offset) SK_AT(type, table, (lane) * (table).across + (offset))

SK_INLINE sk_table sk_table_at(const void *data, ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t entry,
                               ptrdiff_t across) {
    return (sk_table){(char *)data, rows, columns, columns * entry, entry, across};
}

#define sk_lane_table(entries, rows, columns) \
    sk_table_at(entries, rows, columns, sizeof *(entries), sizeof *(entries) / SK_LANES)
#define sk_constant_table(numbers, rows, columns) sk_table_at(numbers, rows, columns, sizeof(sk_real), 0)

SK_INLINE sk_table sk_operand_table(const sk_operand *operand, ptrdiff_t block, ptrdiff_t rows,
                                    ptrdiff_t columns, ptrdiff_t bytes) {
    static const int64_t zero = 0;
    if (!operand->data) return sk_table_at(&zero, rows, columns, 0, 0);
    if (operand->step == SK_IN_LANES) return sk_table_at(operand->data, rows, columns, bytes * SK_LANES, bytes);
    return sk_table_at(sk_first_item(operand, block), rows, columns, bytes, operand->step * (ptrdiff_t)sizeof(sk_real));
}

#define sk_source_table(call, position, block, rows, columns) \
    sk_operand_table(&(call)->sources[position], block, rows, columns, sizeof(sk_real))
#define sk_input_table(call, position, block, rows, columns) \
    sk_operand_table(&(call)->inputs[position], block, rows, columns, sizeof(sk_real))
#define sk_integer_input_table(call, position, block, rows, columns) \
    sk_operand_table(&(call)->inputs[position], block, rows, columns, sizeof(sk_int))
#define sk_integer_source_table(call, position, block, rows, columns) \
    sk_operand_table(&(call)->sources[position], block, rows, columns, sizeof(sk_int))

/* A view of a whole table. Here the offset and the steps count entries. */
SK_INLINE sk_table sk_part_of(sk_table table, ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t offset,
                              ptrdiff_t down, ptrdiff_t right) {
    const ptrdiff_t entry = table.right;
    if (table.data) table.data += offset * entry;
    table.rows = rows, table.columns = columns, table.down = down * entry, table.right = right * entry;
    return table;
}

/* Of a whole table, counted row by row. */
SK_INLINE sk_vec sk_table_entry(sk_table table, ptrdiff_t at) {
    SK_RETURN_PER_LANE(SK_ENTRY(sk_real, table, lane, at * table.right));
}
SK_INLINE sk_ints sk_integer_table_entry(sk_table table, ptrdiff_t at) {
    if (table.across == sizeof(sk_int)) return SK_ENTRY(sk_ints, table, 0, at * table.right);
    SK_RETURN_INTEGERS(SK_ENTRY(sk_int, table, lane, at * table.right));
}

/* Each lane's offset from the table's data, and whether both its indices are in range. A negative
 * one counts from the end. */
typedef struct {
    sk_ints offsets, inside;
} sk_places;

SK_INLINE sk_places sk_locate(sk_table table, sk_ints rows, sk_ints columns) {
    const sk_wrapping i = (sk_wrapping)(rows + (sk_is_negative(rows) & table.rows));
    const sk_wrapping j = (sk_wrapping)(columns + (sk_is_negative(columns) & table.columns));
    sk_wrapping lanes;
    SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++) lanes[lane] = lane;
    return (sk_places){(sk_ints)(i * (uint64_t)table.down + j * (uint64_t)table.right + lanes * (uint64_t)table.across),
                       sk_is_negative((sk_ints)(~i & (i - (uint64_t)table.rows) & ~j & (j - (uint64_t)table.columns)))};
}

SK_INLINE int sk_all(sk_ints mask) { return !sk_any_lane(sk_as_condition(~mask)); }

/* Every lane reads something, so that there is no branch for each. */
SK_INLINE sk_vec sk_gather(sk_table table, sk_ints rows, sk_ints columns) {
    if (!table.rows || !table.columns) return sk_splat(NAN);
    const sk_places at = sk_locate(table, rows, columns);
    const sk_ints offsets = at.offsets & at.inside;
    sk_vec entries = {0};
    SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++) SK_LANE(entries, lane) = SK_AT(sk_real, table, offsets[lane]);
    return sk_select(sk_as_condition(at.inside), entries, sk_splat(NAN));
}

SK_INLINE sk_ints sk_integer_gather(sk_table table, sk_ints rows, sk_ints columns) {
    const sk_places at = sk_locate(table, rows, columns);
    SK_RETURN_INTEGERS(at.inside[lane] ? SK_AT(sk_int, table, at.offsets[lane]) : SK_NOT_AN_INTEGER);
}

#define SK_BLOCKS_AHEAD (24 / SK_LANES + 1)
#define SK_CACHED_ENTRIES 32768

/* An address out of bounds does no harm here. */
SK_INLINE void sk_prefetch(sk_table table, sk_ints rows, sk_ints columns) {
    if (table.rows * table.columns <= SK_CACHED_ENTRIES || !table.data) return;
    const sk_wrapping addresses = (sk_wrapping)sk_locate(table, rows, columns).offsets + (uintptr_t)table.data;
    SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++) __builtin_prefetch((void *)(uintptr_t)addresses[lane]);
    __asm__ volatile(""); /* Else GCC drops the call of a function that only prefetches. */
}

/* How many entries of an ascending column are not above x. The lanes bisect in step and without
 * branches, so that their reads overlap. */
SK_OUTLINE void sk_bisect(const sk_table *column, const sk_real *x, sk_int *counts) {
    ptrdiff_t below[SK_LANES] = {0};
    for (ptrdiff_t left = column->rows; left; left /= 2) {
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++) {
            const sk_real middle = SK_ENTRY(sk_real, *column, lane, (below[lane] + left / 2) * column->down);
            below[lane] += -(ptrdiff_t)!(x[lane] < middle) & (left - left / 2);
        }
    }
    for (int lane = 0; lane < SK_LANES; lane++) counts[lane] = below[lane];
}

SK_INLINE sk_ints sk_search(sk_table column, sk_vec x) {
    sk_ints counts;
    sk_bisect(&column, (const sk_real *)&x, (sk_int *)&counts);
    return counts;
}

SK_INLINE double sk_add_at(sk_table table, ptrdiff_t offset, sk_real term) {
    if (table.in_doubles) return SK_AT(double, table, offset) += term;
    return SK_AT(sk_real, table, offset) += term;
}

/* Makes the matrix at this offset NaN. If its corners are, an earlier item has done so. */
SK_INLINE void sk_spoil(sk_table table, ptrdiff_t first) {
    if (!table.rows || !table.columns) return;
    const ptrdiff_t last = first + (table.rows - 1) * table.down + (table.columns - 1) * table.right;
    if (table.is_sum && isnan(sk_add_at(table, first, 0)) && isnan(sk_add_at(table, last, 0))) return;
    for (ptrdiff_t i = 0; i < table.rows; i++)
        for (ptrdiff_t j = 0; j < table.columns; j++) sk_add_at(table, first + i * table.down + j * table.right, NAN);
}

SK_OUTLINE void sk_scatter_some(sk_table table, int lanes, const sk_ints *counts, const sk_real *terms, const sk_places *at) {
    for (int lane = 0; lane < lanes; lane++) {
        if (!(*counts)[lane]) continue;
        if (at->inside[lane]) sk_add_at(table, at->offsets[lane], terms[lane]);
        else sk_spoil(table, lane * table.across);
    }
}

/* Lane by lane, so that a shared table gets its terms in the order of the items. */
SK_INLINE void sk_scatter_where(sk_table table, int lanes, sk_ints counts, sk_vec terms, sk_ints rows, sk_ints columns) {
    const sk_places at = sk_locate(table, rows, columns);
    if (lanes == SK_LANES && table.in_doubles && sk_all(counts & at.inside)) {
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++) SK_AT(double, table, at.offsets[lane]) += SK_LANE(terms, lane);
    } else {
        const sk_places places = at;
        const sk_ints counted = counts;
        const sk_vec added = terms;
        sk_scatter_some(table, lanes, &counted, (const sk_real *)&added, &places);
    }
}

SK_INLINE void sk_scatter(sk_table table, sk_vec terms, sk_ints rows, sk_ints columns) {
    sk_scatter_where(table, SK_LANES, sk_whole(-1), terms, rows, columns);
}

/* A gradient, for sk_part_of. It has no data if nobody wants it. */
SK_INLINE sk_table sk_gradient_table(const sk_call *call, int position, ptrdiff_t block) {
    const sk_operand *result = &call->results[position];
    sk_table table = sk_lane_table((sk_vec *)result->data, 1, 1);
    table.is_watched = result->step != SK_IN_LANES;
    table.in_doubles = result->step == SK_IN_DOUBLES;
    table.is_sum = table.in_doubles || !result->step;
    if (table.in_doubles) {
        table.right = sizeof(double), table.across = 0;
    } else if (!table.is_sum && table.is_watched) {
        table.data = (char *)sk_first_item(result, block);
        table.right = sizeof(sk_real), table.across = result->step * (ptrdiff_t)sizeof(sk_real);
    }
    return table;
}

SK_INLINE void sk_start_gradient(const sk_call *call, int position, ptrdiff_t block, ptrdiff_t size) {
    const sk_table table = sk_gradient_table(call, position, block);
    if (!table.data || table.is_sum) return;
    if (!table.is_watched) return sk_clear((sk_vec *)table.data, size);
    for (int lane = 0; lane < SK_LANES; lane++) memset(table.data + lane * table.across, 0, size * sizeof(sk_real));
}

SK_INLINE int sk_add_to_gradient(const sk_call *call, ptrdiff_t block, sk_table table, sk_vec counts,
                                 sk_vec terms, sk_ints rows, sk_ints columns) {
    if (!table.data) return 0;
    sk_scatter_where(table, table.is_sum ? call->live : SK_LANES, sk_as_mask(counts), terms, rows, columns);
    terms = sk_select(counts, terms, sk_splat(0));
    return table.is_watched && sk_watch(&terms, call, block, 1);
}

/* The same at one place for all lanes, which is inside the view. */
SK_INLINE int sk_add_to_entry(const sk_call *call, ptrdiff_t block, sk_table table, sk_vec counts,
                              sk_vec terms, ptrdiff_t row, ptrdiff_t column) {
    if (!table.data) return 0;
    const ptrdiff_t offset = row * table.down + column * table.right;
    terms = sk_select(table.is_sum ? sk_both(counts, sk_live_lanes(call)) : counts, terms, sk_splat(0));
    if (table.in_doubles) SK_AT(double, table, offset) += sk_total_of_lanes(terms);
    else SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++) SK_ENTRY(sk_real, table, lane, offset) += SK_LANE(terms, lane);
    return table.is_watched && sk_watch(&terms, call, block, 1);
}

/* Whole rows, whose place is found once. A column is a row of the transposed view. */

SK_INLINE int sk_has_packed_rows(sk_table table, ptrdiff_t entry_bytes) {
    return SK_LANES > 1 && table.right == entry_bytes && table.columns >= SK_LANES;
}

SK_INLINE void sk_gather_row(sk_vec *restrict entries, sk_table table, sk_ints rows) {
    const sk_places at = sk_locate(table, rows, sk_whole(0));
    ptrdiff_t e = 0;
    if (!sk_all(at.inside)) {
        for (; e < table.columns; e++) entries[e] = sk_gather(table, rows, sk_whole(e));
        return;
    }
    const char *starts[SK_LANES];
    SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++) starts[lane] = table.data + at.offsets[lane];
#if SK_LANES > 1
    for (; sk_has_packed_rows(table, sizeof(sk_real)) && e + SK_LANES <= table.columns; e += SK_LANES) {
        sk_vec square[SK_LANES];
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++)
            square[lane] = *(const sk_unaligned *)(starts[lane] + e * sizeof(sk_real));
        sk_transpose(square);
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++) entries[e + lane] = square[lane];
    }
#endif
    for (; e < table.columns; e++) {
        sk_vec entry = {0};
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++)
            SK_LANE(entry, lane) = *(const sk_real *)(starts[lane] + e * table.right);
        entries[e] = entry;
    }
}

SK_OUTLINE int sk_add_row_by_entries(const sk_call *call, ptrdiff_t block, const sk_table *table,
                                     const sk_vec *counts, const sk_vec *terms, const sk_ints *rows) {
    int status = 0;
    for (ptrdiff_t e = 0; e < table->columns; e++)
        status |= sk_add_to_gradient(call, block, *table, *counts, terms[e], *rows, sk_whole(e));
    return status;
}

SK_INLINE int sk_add_row_to_gradient(const sk_call *call, ptrdiff_t block, sk_table table, sk_vec counts,
                                     const sk_vec *terms, sk_ints rows) {
    if (!table.data) return 0;
    const sk_places at = sk_locate(table, rows, sk_whole(0));
    if (!(table.in_doubles && call->live == SK_LANES && sk_all(sk_as_mask(counts) & at.inside))) {
        const sk_table own = table;
        const sk_vec counted = counts;
        const sk_ints indices = rows;
        return sk_add_row_by_entries(call, block, &own, &counted, terms, &indices);
    }
    char *starts[SK_LANES];
    SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++) starts[lane] = table.data + at.offsets[lane];
    ptrdiff_t e = 0;
#if SK_LANES > 1 && !SK_SINGLE
    for (; sk_has_packed_rows(table, sizeof(double)) && e + SK_LANES <= table.columns; e += SK_LANES) {
        sk_vec square[SK_LANES];
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++) square[lane] = terms[e + lane];
        sk_transpose(square);
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++)
            *(sk_unaligned *)(starts[lane] + e * sizeof(double)) += square[lane];
    }
#endif
    for (; e < table.columns; e++)
        SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++)
            *(double *)(starts[lane] + e * table.right) += ((const sk_real *)(terms + e))[lane];
    return sk_watch(terms, call, block, table.columns);
}

/* Integer sources and results */

SK_INLINE void sk_load_integers(sk_ints *entries, const sk_call *call, int position, ptrdiff_t block,
                                ptrdiff_t size) {
    const sk_table source = sk_integer_source_table(call, position, block, size, 1);
    for (ptrdiff_t e = 0; e < size; e++) entries[e] = sk_integer_table_entry(source, e);
}

SK_INLINE int sk_store_integers(const sk_ints *entries, const sk_call *call, int position,
                                ptrdiff_t block, ptrdiff_t size) {
    const sk_table result = sk_operand_table(&call->results[position], block, size, 1, sizeof(sk_int));
    for (ptrdiff_t e = 0; call->results[position].data && e < size; e++)
        for (int lane = 0; lane < SK_LANES; lane++) SK_ENTRY(sk_int, result, lane, e * result.right) = entries[e][lane];
    return 0;
}

SK_INLINE sk_ints sk_load_integer(const sk_call *call, int position, ptrdiff_t block) {
    return sk_integer_table_entry(sk_integer_source_table(call, position, block, 1, 1), 0);
}

SK_INLINE int sk_store_integer(sk_ints value, const sk_call *call, int position, ptrdiff_t block) {
    return sk_store_integers(&value, call, position, block, 1);
}

#endif
