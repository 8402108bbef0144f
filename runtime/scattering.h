/* The inner loops that gather a table's rows, and that add rows and blocks to sums.
 *
 * Rows are short, so most of a plain loop's time would go on finding its end. Each loop is
 * therefore compiled for every width up to SK_WIDEST, and a wider row is cut into such pieces.
 */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define SK_WIDEST 9
/* Rows lie far apart, so the CPU does not fetch them early by itself. */
#define SK_ROWS_AHEAD 32
#define SK_ITEMS_AHEAD 8
#define SK_INLINE static inline __attribute__((always_inline))

/* Calls f(width, ...) with a constant width. */
#define SK_FOR_WIDTH(width, f, ...)   \
    switch (width) {                  \
    case 1: f(1, __VA_ARGS__); break; \
    case 2: f(2, __VA_ARGS__); break; \
    case 3: f(3, __VA_ARGS__); break; \
    case 4: f(4, __VA_ARGS__); break; \
    case 5: f(5, __VA_ARGS__); break; \
    case 6: f(6, __VA_ARGS__); break; \
    case 7: f(7, __VA_ARGS__); break; \
    case 8: f(8, __VA_ARGS__); break; \
    case 9: f(9, __VA_ARGS__); break; \
    }

typedef double sk_quad __attribute__((vector_size(32), aligned(8), may_alias));
typedef double sk_pair __attribute__((vector_size(16), aligned(8), may_alias));

/* Part of a row, in registers. */
typedef struct {
    sk_quad quads[SK_WIDEST / 4];
    sk_pair pair;
    double last;
} sk_piece;

SK_INLINE void sk_load(int width, sk_piece *piece, const double *from) {
    for (int at = 0; at < width / 4; at++) piece->quads[at] = ((const sk_quad *)from)[at];
    if (width & 2) piece->pair = *(const sk_pair *)(from + (width & ~3));
    if (width & 1) piece->last = from[width - 1];
}

SK_INLINE void sk_add_multiple(int width, sk_piece *piece, double factor, const sk_piece *terms) {
    for (int at = 0; at < width / 4; at++) piece->quads[at] += factor * terms->quads[at];
    if (width & 2) piece->pair += factor * terms->pair;
    if (width & 1) piece->last += factor * terms->last;
}

SK_INLINE void sk_store(int width, const sk_piece *piece, double *to) {
    for (int at = 0; at < width / 4; at++) ((sk_quad *)to)[at] = piece->quads[at];
    if (width & 2) *(sk_pair *)(to + (width & ~3)) = piece->pair;
    if (width & 1) to[width - 1] = piece->last;
}

SK_INLINE void sk_add_piece(int width, double *sums, const double *terms) {
    sk_piece piece, own;
    sk_load(width, &piece, sums);
    sk_load(width, &own, terms);
    sk_add_multiple(width, &piece, 1, &own);
    sk_store(width, &piece, sums);
}

SK_INLINE void sk_copy_rows_of(ptrdiff_t width, ptrdiff_t unit, char *to, const char *table,
                               const ptrdiff_t *offsets, ptrdiff_t count) {
    for (ptrdiff_t at = 0; at < count; at++) {
        if (at + SK_ROWS_AHEAD < count) __builtin_prefetch(table + offsets[at + SK_ROWS_AHEAD]);
        memcpy(to + at * width * unit, table + offsets[at], width * unit);
    }
}

/* Copies `count` rows of so many bytes, from these offsets in a table. */
static void sk_copy_rows(char *to, const char *table, const ptrdiff_t *offsets, ptrdiff_t count,
                         ptrdiff_t bytes) {
    if (bytes % 8 == 0 && bytes <= 8 * SK_WIDEST) {
        SK_FOR_WIDTH(bytes / 8, sk_copy_rows_of, 8, to, table, offsets, count)
    } else if (bytes <= 4 * SK_WIDEST) {
        SK_FOR_WIDTH(bytes / 4, sk_copy_rows_of, 4, to, table, offsets, count)
    } else {
        sk_copy_rows_of(bytes, 1, to, table, offsets, count);
    }
}

SK_INLINE void sk_add_rows_of(int width, char *sums, const ptrdiff_t *offsets, ptrdiff_t count,
                              const double *terms, ptrdiff_t step) {
    for (ptrdiff_t at = 0; at < count; at++) {
        if (at + SK_ROWS_AHEAD < count) __builtin_prefetch(sums + offsets[at + SK_ROWS_AHEAD], 1);
        sk_add_piece(width, (double *)(sums + offsets[at]), terms + at * step);
    }
}

/* Adds `count` rows of terms, in order, to the sums at these offsets in bytes. */
static void sk_add_rows(char *sums, const ptrdiff_t *offsets, ptrdiff_t count, const double *terms,
                        ptrdiff_t width) {
    for (ptrdiff_t first = 0; first < width; first += SK_WIDEST) {
        ptrdiff_t piece = width - first < SK_WIDEST ? width - first : SK_WIDEST;
        SK_FOR_WIDTH(piece, sk_add_rows_of, sums + first * sizeof(double), offsets, count,
                     terms + first, width)
    }
}

/* How each item's dense matrix is cut into blocks, and where those go in a sparse matrix. */
typedef struct {
    const ptrdiff_t *heights, *widths;
    ptrdiff_t block_rows, block_columns;
    ptrdiff_t height, width; /* of the whole */
    /* For each row of blocks: the length of the sparse rows that it falls in, and then the position
     * of each block's first entry, complemented if no earlier block lies there. Such a block is
     * written, not added, which spares clearing the matrix. With a step of 0, all items are alike.
     */
    const int64_t *places;
    ptrdiff_t places_step;
    /* The matrix is factorsᵀ terms, each of `depth` rows. With SK_NO_FACTORS, it is the terms. */
    ptrdiff_t depth;
} sk_blocks;

#define SK_NO_FACTORS -1

/* The rows of a block. */
typedef struct {
    double *first;
    ptrdiff_t step;
} sk_strip;

SK_INLINE void sk_add_block(int width, sk_strip sums, sk_strip before, sk_strip ahead,
                            ptrdiff_t height, sk_strip terms, sk_strip factors, ptrdiff_t depth) {
    sk_piece piece, own, two[2]; /* A pixel's two rows of terms stay in registers. */
    for (int k = 0; depth == 2 && k < 2; k++) sk_load(width, two + k, terms.first + k * terms.step);
    for (ptrdiff_t row = 0; row < height; row++) {
        __builtin_prefetch(ahead.first + row * ahead.step + width - 1, 1);
        sk_load(width, &piece, before.first + row * before.step);
        if (depth == SK_NO_FACTORS) {
            sk_load(width, &own, terms.first + row * terms.step);
            sk_add_multiple(width, &piece, 1, &own);
        }
        for (ptrdiff_t k = 0; k < depth; k++) {
            if (depth != 2) sk_load(width, &own, terms.first + k * terms.step);
            sk_add_multiple(width, &piece, factors.first[k * factors.step + row],
                            depth == 2 ? two + k : &own);
        }
        sk_store(width, &piece, sums.first + row * sums.step);
    }
}

SK_INLINE int64_t sk_position(int64_t place) { return place < 0 ? ~place : place; }

SK_INLINE void sk_add_items(double *sums, sk_blocks blocks, ptrdiff_t count, double *all_terms,
                            double *all_factors, ptrdiff_t depth) {
    static double zeros[SK_WIDEST];
    for (ptrdiff_t item = 0; item < count; item++) {
        const int64_t *place = blocks.places + item * blocks.places_step;
        const int64_t *later =
            place + (item + SK_ITEMS_AHEAD < count ? SK_ITEMS_AHEAD * blocks.places_step : 0);
        for (ptrdiff_t i = 0, top = 0; i < blocks.block_rows; top += blocks.heights[i++]) {
            int is_plain = depth == SK_NO_FACTORS;
            ptrdiff_t first_row = is_plain ? item * blocks.height + top : item * depth;
            sk_strip terms = {all_terms + first_row * blocks.width, blocks.width};
            sk_strip factors = {is_plain ? NULL : all_factors + item * depth * blocks.height + top,
                                blocks.height};
            ptrdiff_t length = *place++, later_length = *later++;
            for (ptrdiff_t j = 0; j < blocks.block_columns; j++, place++, later++) {
                sk_strip block = {sums + sk_position(*place), length};
                sk_strip ahead = {sums + sk_position(*later), later_length};
                for (ptrdiff_t left = blocks.widths[j], piece; left; left -= piece) {
                    sk_strip before = {*place < 0 ? zeros : block.first, *place < 0 ? 0 : length};
                    piece = left < SK_WIDEST ? left : SK_WIDEST;
                    SK_FOR_WIDTH(piece, sk_add_block, block, before, ahead, blocks.heights[i],
                                 terms, factors, depth)
                    block.first += piece, ahead.first += piece, terms.first += piece;
                }
            }
        }
    }
}

SK_INLINE void sk_add_any_blocks(double *sums, sk_blocks blocks, ptrdiff_t count, double *terms,
                                 double *factors) {
    if (blocks.depth <= SK_NO_FACTORS) {
        sk_add_items(sums, blocks, count, terms, NULL, SK_NO_FACTORS);
        return;
    }
    /* Items with the same places make one long product. */
    if (!blocks.places_step) blocks.depth *= count, count = 1;
    if (blocks.depth == 2) sk_add_items(sums, blocks, count, terms, factors, 2);
    else sk_add_items(sums, blocks, count, terms, factors, blocks.depth);
}

#ifdef __x86_64__
/* Without FMA, so that the bits are the same either way. */
__attribute__((target("avx"))) static void
sk_add_blocks_avx(double *sums, sk_blocks blocks, ptrdiff_t count, double *terms, double *factors) {
    sk_add_any_blocks(sums, blocks, count, terms, factors);
}
#endif

/* Adds the matrices of `count` items, in order. */
static void sk_add_blocks(double *sums, sk_blocks blocks, ptrdiff_t count, double *terms,
                          double *factors) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx")) {
        sk_add_blocks_avx(sums, blocks, count, terms, factors);
        return;
    }
#endif
    sk_add_any_blocks(sums, blocks, count, terms, factors);
}
