/* Transposes in registers: squares, and short items that lie side by side. */
#ifndef SYMKERN_SHUFFLES_H
#define SYMKERN_SHUFFLES_H

#include "lanes.h"

typedef sk_wide sk_unaligned __attribute__((aligned(sizeof(sk_real))));

#if SK_WIDTH == 2
#define SK_EACH_LANE(F, k) F(0, k), F(1, k)
#elif SK_WIDTH == 4
#define SK_EACH_LANE(F, k) F(0, k), F(1, k), F(2, k), F(3, k)
#elif SK_WIDTH == 8
#define SK_EACH_LANE(F, k) F(0, k), F(1, k), F(2, k), F(3, k), F(4, k), F(5, k), F(6, k), F(7, k)
#else
#define SK_EACH_LANE(F, k)                                                                \
    F(0, k), F(1, k), F(2, k), F(3, k), F(4, k), F(5, k), F(6, k), F(7, k), F(8, k),      \
    F(9, k), F(10, k), F(11, k), F(12, k), F(13, k), F(14, k), F(15, k)
#endif

#ifdef __clang__
#define SK_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SK_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (sk_wide_bits){__VA_ARGS__})
#endif

#define SK_HALF (SK_WIDTH / 2)
#define SK_LANE_NUMBER(lane, k) lane
#define SK_UPPER(lane, k) ((lane & k) ? SK_WIDTH + lane - k : lane)
#define SK_LOWER(lane, k) ((lane & k) ? SK_WIDTH + lane : lane + k)

/* Where the vector that covers number `next` starts. The last one overlaps the one before. */
SK_INLINE ptrdiff_t sk_vector_start(ptrdiff_t next, ptrdiff_t size) {
    return next + SK_WIDTH <= size ? next : size - SK_WIDTH;
}

/* A bit for each lane in which one of these vectors has a NaN. On x86, one comparison tests two. */
SK_INLINE unsigned sk_nan_lanes(const sk_unaligned *vectors, ptrdiff_t count) {
    enum { UNORDERED = 3, CURRENT_ROUNDING = 4 };
#if SK_AVX512
#define SK_NAN_IN(a, b) SK_PACKED(cmp, 512_mask)(a, b, UNORDERED, -1, CURRENT_ROUNDING)
    __typeof__(SK_NAN_IN(*vectors, *vectors)) found = 0;
#elif SK_AVX2
#define SK_NAN_IN(a, b) (sk_wide_bits) SK_PACKED(cmp, 256)(a, b, UNORDERED)
    sk_wide_bits found = {0};
#else
#define SK_NAN_IN(a, b) (sk_wide_bits)((a != a) | (b != b))
    sk_wide_bits found = {0};
#endif
    if (count & 1) found = SK_NAN_IN(vectors[0], vectors[0]);
#define SK_EACH_PAIR \
    for (ptrdiff_t at = count & 1; at < count; at += 2) found |= SK_NAN_IN(vectors[at], vectors[at + 1])
    if (__builtin_constant_p(count)) { /* They may be in registers. */
        SK_UNROLLED SK_EACH_PAIR;
    } else {
        SK_EACH_PAIR;
    }
#if SK_AVX512
    return found;
#elif SK_AVX2
    return SK_PACKED(movmsk, 256)((sk_wide)found);
#else
    unsigned lanes = 0;
    for (int lane = 0; lane < SK_WIDTH; lane++) lanes |= found[lane] & 1u << lane;
    return lanes;
#endif
}

/* Whether one of so many numbers is NaN. It tests aligned vectors, and one at each end. */
SK_INLINE int sk_has_nan(const sk_real *numbers, ptrdiff_t count) {
    int found = 0;
    if (count < SK_WIDTH) {
        for (ptrdiff_t at = 0; at < count; at++) found |= numbers[at] != numbers[at];
        return found;
    }
    const ptrdiff_t skipped = -(uintptr_t)numbers % sizeof(sk_wide) / sizeof(sk_real);
    const sk_wide ends[] = {*(const sk_unaligned *)numbers, *(const sk_unaligned *)(numbers + count - SK_WIDTH)};
    found = sk_nan_lanes((const sk_unaligned *)(numbers + skipped), (count - skipped) / SK_WIDTH);
    return (found | sk_nan_lanes(ends, 2)) != 0;
}

/* In every 2k×2k square, swap the two k×k squares off its diagonal. */
#define SK_SWAP_SQUARES(rows, k)                                               \
    SK_UNROLLED for (int row = 0; row < SK_WIDTH; row++) if (!(row & k)) {     \
        sk_wide a = rows[row], b = rows[row + k];                              \
        rows[row] = SK_SHUFFLE(a, b, SK_EACH_LANE(SK_UPPER, k));               \
        rows[row + k] = SK_SHUFFLE(a, b, SK_EACH_LANE(SK_LOWER, k));           \
    }

/* Each quarter of the square, in its place. */
SK_INLINE void sk_transpose_quarters(sk_wide rows[SK_WIDTH]) {
#if SK_WIDTH > 2
    SK_SWAP_SQUARES(rows, 1)
#endif
#if SK_WIDTH > 4
    SK_SWAP_SQUARES(rows, 2)
#endif
#if SK_WIDTH > 8
    SK_SWAP_SQUARES(rows, 4)
#endif
}

SK_INLINE void sk_transpose(sk_wide rows[SK_WIDTH]) {
    sk_transpose_quarters(rows);
    SK_SWAP_SQUARES(rows, SK_HALF)
}

#if SK_AVX2 || SK_AVX512
typedef double sk_half __attribute__((vector_size(sizeof(sk_wide) / 2), aligned(4), may_alias));

SK_INLINE sk_wide sk_joined(sk_half low, sk_half high) {
#if defined(__clang__) && SK_AVX512
    return (sk_wide)__builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7);
#elif defined(__clang__)
    return (sk_wide)__builtin_shufflevector(low, high, 0, 1, 2, 3);
#elif SK_AVX512 /* GCC would spend a shuffle on the portable form. */
    const __auto_type whole = __builtin_ia32_pd512_256pd(low);
    return (sk_wide)__builtin_ia32_insertf64x4_mask(whole, high, 1, whole, -1);
#else
    return (sk_wide)__builtin_ia32_vinsertf128_pd256(__builtin_ia32_pd256_pd(low), high, 1);
#endif
}
#endif

/* The transpose of a square in memory, whose rows are `step` numbers apart. Loading it in
 * halves swaps the quarters without a shuffle. */
SK_INLINE void sk_load_transposed(sk_wide rows[SK_WIDTH], const sk_real *square, ptrdiff_t step) {
#if SK_AVX2 || SK_AVX512
    SK_UNROLLED for (int row = 0; row < SK_WIDTH; row++) {
        const sk_real *first = square + row % SK_HALF * step + row / SK_HALF * SK_HALF;
        rows[row] = sk_joined(*(const sk_half *)first, *(const sk_half *)(first + SK_HALF * step));
    }
    sk_transpose_quarters(rows);
#else
    SK_UNROLLED for (int row = 0; row < SK_WIDTH; row++)
        rows[row] = *(const sk_unaligned *)(square + row * step);
    sk_transpose(rows);
#endif
}

/* Items of 2ᵃ3ᵇ entries, fewer than the lanes, take fewer shuffles than a square. Dealing the
 * numbers of `size` vectors out to r heaps, once for each prime factor r, sorts them by entry.
 * Zipping undoes that. */
#define SK_DEALT_OF_2(lane, heap) 2 * lane + heap
#define SK_ZIPPED_OF_2(lane, k) lane % 2 * SK_WIDTH + (k * SK_WIDTH + lane) / 2
/* Three sources take two shuffles: of the first two, and of that with the third. */
#define SK_DEALT_FIRST(lane, heap) (3 * lane + heap) % (2 * SK_WIDTH)
#define SK_DEALT_LAST(lane, heap) (3 * lane + heap < 2 * SK_WIDTH ? lane : 3 * lane + heap - SK_WIDTH)
#define SK_ZIPPED_FIRST(lane, k) (k * SK_WIDTH + lane) % 3 % 2 * SK_WIDTH + (k * SK_WIDTH + lane) / 3
#define SK_ZIPPED_LAST(lane, k) \
    ((k * SK_WIDTH + lane) % 3 < 2 ? lane : SK_WIDTH + (k * SK_WIDTH + lane) / 3)
#define SK_OF_2(how, k) SK_SHUFFLE(a, b, SK_EACH_LANE(SK_##how##_OF_2, k))
#define SK_OF_3(how, k)                                                   \
    SK_SHUFFLE(SK_SHUFFLE(a, b, SK_EACH_LANE(SK_##how##_FIRST, k)), c,    \
               SK_EACH_LANE(SK_##how##_LAST, k))

SK_INLINE void sk_deal_once(sk_wide rows[SK_WIDTH], int size, int heaps, int zipping) {
    const int groups = size / heaps;
    sk_wide old[SK_WIDTH];
    SK_UNROLLED for (int at = 0; at < size; at++) old[at] = rows[at];
    SK_UNROLLED for (int group = 0; group < groups; group++) {
        const sk_wide *from = old + (zipping ? group : heaps * group);
        sk_wide *to = rows + (zipping ? heaps * group : group);
        const int from_step = zipping ? groups : 1, to_step = zipping ? 1 : groups;
        const sk_wide a = from[0], b = from[from_step], c = from[(heaps - 1) * from_step];
        if (heaps == 2) {
            to[0] = zipping ? SK_OF_2(ZIPPED, 0) : SK_OF_2(DEALT, 0);
            to[to_step] = zipping ? SK_OF_2(ZIPPED, 1) : SK_OF_2(DEALT, 1);
        } else {
            to[0] = zipping ? SK_OF_3(ZIPPED, 0) : SK_OF_3(DEALT, 0);
            to[to_step] = zipping ? SK_OF_3(ZIPPED, 1) : SK_OF_3(DEALT, 1);
            to[2 * to_step] = zipping ? SK_OF_3(ZIPPED, 2) : SK_OF_3(DEALT, 2);
        }
    }
}

SK_INLINE void sk_deal(sk_wide rows[SK_WIDTH], int size, int zipping) {
    SK_UNROLLED for (int power = 2; power < SK_WIDTH; power *= 2)
        if (size % power == 0) sk_deal_once(rows, size, 2, zipping);
    SK_UNROLLED for (int power = 3; power < SK_WIDTH; power *= 3)
        if (size % power == 0) sk_deal_once(rows, size, 3, zipping);
}

#endif
