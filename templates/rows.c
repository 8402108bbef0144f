/* Real products, triangular solves and transposes of one item, in vectors along the rows. */
#include "rows.h"

#define SK_LINE (64 / (ptrdiff_t)sizeof(sk_real))
#define SK_TILE_VECTORS (SK_REGISTERS < 32 ? 3 : 4)

#define SK_EACH_ROW SK_UNROLLED for (int i = 0; i < SK_TILE_ROWS; i++)
#define SK_EACH_VECTOR SK_UNROLLED for (int j = 0; j < vectors; j++)
#define SK_VECTOR_OF(row) *(sk_unaligned *)(row + (j < vectors - 1 ? j * SK_WIDTH : last))

/* So many vectors of C's columns, of which the last starts at `last`. A's entry (i, k) is at
 * i·down + k·right. A tile that overhangs repeats the last row. Each tile prefetches so many
 * `lines` for each vector, from `ahead` on. */
SK_INLINE void sk_multiply_panel(int vectors, ptrdiff_t last, ptrdiff_t rows, ptrdiff_t inner,
                                 ptrdiff_t columns, sk_real *C, const sk_real *A, ptrdiff_t down,
                                 ptrdiff_t right, const sk_real *B, sk_real scale, const sk_real *D,
                                 const sk_real *ahead, ptrdiff_t lines) {
    for (ptrdiff_t top = 0; top < rows; top += SK_TILE_ROWS) {
        sk_wide sums[SK_TILE_ROWS][SK_TILE_VECTORS], b[SK_TILE_VECTORS];
        ptrdiff_t row[SK_TILE_ROWS];
        for (ptrdiff_t line = 0; line < vectors * lines; line++, ahead += SK_LINE)
            __builtin_prefetch(ahead, 0, 2);
        SK_EACH_ROW row[i] = top + i < rows ? top + i : rows - 1;
        SK_EACH_ROW SK_EACH_VECTOR sums[i][j] = (sk_wide){0};
        for (const sk_real *a = A, *b_row = B; b_row < B + inner * columns; a += right, b_row += columns) {
            SK_EACH_VECTOR b[j] = SK_VECTOR_OF(b_row);
            SK_EACH_ROW SK_EACH_VECTOR sums[i][j] += a[row[i] * down] * b[j];
        }
        if (scale != 1) SK_EACH_ROW SK_EACH_VECTOR sums[i][j] *= scale;
        if (D) SK_EACH_ROW SK_EACH_VECTOR sums[i][j] += SK_VECTOR_OF(D + row[i] * columns);
        SK_EACH_ROW SK_EACH_VECTOR SK_VECTOR_OF(C + row[i] * columns) = sums[i][j];
    }
}

/* C = scale A B + D, where D may be C or NULL, and A has strides as above. If B is `streamed`, the
 * next item follows it, and is fetched meanwhile. Each line just once: a prefetch for each row of B
 * cost a fifth more time. */
void sk_multiply_rows(ptrdiff_t rows, ptrdiff_t inner, ptrdiff_t columns, sk_real *C,
                      const sk_real *A, ptrdiff_t down, ptrdiff_t right, const sk_real *B,
                      int streamed, sk_real scale, const sk_real *D) {
    const ptrdiff_t lines = streamed && rows ? 1 + inner * SK_WIDTH * SK_TILE_ROWS / SK_LINE / rows : 0;
    for (ptrdiff_t left = 0, vectors; left < columns; left += vectors * SK_WIDTH) {
        /* Never one vector alone at the end, whose overlap would add D twice. */
        const ptrdiff_t rest = (columns - left + SK_WIDTH - 1) / SK_WIDTH;
        vectors = rest <= SK_TILE_VECTORS ? rest : SK_TILE_VECTORS - (rest == SK_TILE_VECTORS + 1);
        const ptrdiff_t last = sk_vector_start((vectors - 1) * SK_WIDTH, columns - left);
        SK_UNROLLED for (int known = 1; known <= SK_TILE_VECTORS; known++)
            if (known == vectors)
                sk_multiply_panel(known, last, rows, inner, columns, C + left, A, down, right,
                                  B + left, scale, D ? D + left : NULL, B + inner * (columns + left), lines);
    }
}

/* X ← T⁻¹ X for a triangular T, whose entry (i, k) is at i·down + k·right. A band of rows at a
 * time: one product subtracts the rows that are solved, which leaves a small triangle. */
void sk_substitute_rows(ptrdiff_t n, ptrdiff_t columns, sk_real *X, const sk_real *T,
                        ptrdiff_t down, ptrdiff_t right, int lower, int unit) {
    for (ptrdiff_t solved = 0; solved < n; solved += SK_TILE_ROWS) {
        const ptrdiff_t rows = n - solved < SK_TILE_ROWS ? n - solved : SK_TILE_ROWS;
        const ptrdiff_t top = lower ? solved : n - solved - rows, known = lower ? 0 : top + rows;
        sk_real *band = X + top * columns;
        sk_multiply_rows(rows, solved, columns, band, T + top * down + known * right, down, right,
                         X + known * columns, 0, -1, band);
        for (ptrdiff_t step = 0; step < rows; step++) {
            const ptrdiff_t i = top + (lower ? step : rows - 1 - step);
            sk_real *restrict row = X + i * columns;
            for (ptrdiff_t k = lower ? top : i + 1; k < (lower ? i : top + rows); k++) {
                const sk_real entry = T[i * down + k * right], *other = X + k * columns;
                for (ptrdiff_t j = 0; j < columns; j++) row[j] -= entry * other[j];
            }
            if (unit) continue;
            const sk_real reciprocal = 1 / T[i * (down + right)];
            for (ptrdiff_t j = 0; j < columns; j++) row[j] *= reciprocal;
        }
    }
}

/* The transpose of a matrix with so many rows and columns. */
void sk_transpose_matrix(ptrdiff_t rows, ptrdiff_t columns, sk_real *restrict result,
                         const sk_real *restrict A) {
    if (rows < SK_WIDTH || columns < SK_WIDTH) {
        for (ptrdiff_t j = 0; j < columns; j++)
            for (ptrdiff_t i = 0; i < rows; i++) result[j * rows + i] = A[i * columns + j];
        return;
    }
    for (ptrdiff_t next_column = 0; next_column < columns; next_column += SK_WIDTH) {
        for (ptrdiff_t next_row = 0; next_row < rows; next_row += SK_WIDTH) {
            const ptrdiff_t i = sk_vector_start(next_row, rows);
            const ptrdiff_t j = sk_vector_start(next_column, columns);
            sk_wide square[SK_WIDTH];
            sk_load_transposed(square, A + i * columns + j, columns);
            SK_UNROLLED for (int at = 0; at < SK_WIDTH; at++)
                *(sk_unaligned *)(result + (j + at) * rows + i) = square[at];
        }
    }
}
