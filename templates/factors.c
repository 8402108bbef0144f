/* The part of factors.h that is compiled once for all modules. */
#include "factors.h"

#define SK_EACH(lane) SK_UNROLLED for (int lane = 0; lane < SK_LANES; lane++)
#define SK_PANEL (64 / SK_LANES) /* squares */

/* To so many squares of columns from `first` on, of which those before `fresh` are done. Each
 * square of v is turned, so that a vector runs along a row. */
SK_INLINE void sk_add_panel(sk_table table, int in_doubles, ptrdiff_t first, ptrdiff_t fresh,
                            ptrdiff_t squares, sk_vec counts, const sk_vec *u, const sk_vec *v) {
    sk_vec turned[SK_PANEL][SK_LANES];
    for (ptrdiff_t at = 0, j = first; at < squares; at++, j += SK_LANES) {
        sk_vec square[SK_LANES];
        SK_EACH(e) square[e] = j + e < fresh ? sk_splat(0) : sk_select(counts, v[j + e], sk_splat(0));
        sk_transpose(square);
        SK_EACH(lane) turned[at][lane] = square[lane];
    }
    char *row = table.data + first * table.right;
    for (ptrdiff_t i = 0; i < table.rows; i++, row += table.down) {
        sk_vec factors[SK_LANES];
        SK_EACH(lane) factors[lane] = sk_splat(((const sk_real *)(u + i))[lane]);
        for (ptrdiff_t at = 0; at < squares; at++) {
            if (in_doubles) {
                sk_vec sum = factors[0] * turned[at][0];
                SK_EACH(lane) if (lane) sum += factors[lane] * turned[at][lane];
                ((sk_doubles *)row)[at] += SK_CONVERTED(sum, sk_doubles);
            } else {
                SK_EACH(lane) ((sk_unaligned *)(row + lane * table.across))[at] += factors[lane] * turned[at][lane];
            }
        }
    }
}

/* A row's last square overlaps the one before. It comes in a pass of its own, since a load that
 * overlaps a recent store must wait for it. */
SK_INLINE void sk_add_panels(sk_table table, int in_doubles, sk_vec counts, const sk_vec *u, const sk_vec *v) {
    const ptrdiff_t squares = table.columns / SK_LANES;
    ptrdiff_t done = 0;
    for (; done + SK_PANEL <= squares; done += SK_PANEL)
        sk_add_panel(table, in_doubles, done * SK_LANES, 0, SK_PANEL, counts, u, v);
    for (; done + 2 <= squares; done += 2) sk_add_panel(table, in_doubles, done * SK_LANES, 0, 2, counts, u, v);
    for (ptrdiff_t next = done * SK_LANES; next < table.columns; next += SK_LANES)
        sk_add_panel(table, in_doubles, sk_vector_start(next, table.columns), next, 1, counts, u, v);
}

int sk_add_outer(const sk_call *call, ptrdiff_t block, const sk_table *view, sk_vec counts,
                 const sk_vec *u, const sk_vec *v) {
    sk_table table = *view;
    if (!table.data) return 0;
    if (table.down < table.right) { /* A transposed view-> */
        const sk_vec *left = u;
        table.rows = view->columns, table.columns = view->rows, table.down = view->right, table.right = view->down;
        u = v, v = left;
    }
    if (table.is_sum) counts = sk_both(counts, sk_live_lanes(call));
    /* With finite factors, a 0 in v leaves an entry alone, and no term is NaN. */
    sk_bits faults = {0};
    for (ptrdiff_t i = 0; i < table.rows; i++) faults |= sk_to_bits(u[i] - u[i]);
    for (ptrdiff_t j = 0; j < table.columns; j++) faults |= sk_to_bits(v[j] - v[j]);
    const int is_packed = table.right == (table.in_doubles ? sizeof(double) : sizeof(sk_real));
    if (is_packed && table.columns >= SK_LANES && !sk_any_lane(sk_not_equal(sk_from_bits(faults), sk_splat(0)))) {
        if (table.in_doubles) sk_add_panels(table, 1, counts, u, v);
        else sk_add_panels(table, 0, counts, u, v);
        return 0;
    }
    int status = 0;
    for (ptrdiff_t i = 0; i < table.rows; i++)
        for (ptrdiff_t j = 0; j < table.columns; j++)
            status |= sk_add_to_entry(call, block, table, counts, u[i] * v[j], i, j);
    return status;
}
