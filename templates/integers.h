/* Integers in lanes. They have 64 bits in either precision.
 *
 * The most negative one stands for NaN. An overflow or a division by 0 gives it, every operation
 * passes it on, and it is neither equal to, below nor above any integer. */
#ifndef SYMKERN_INTEGERS_H
#define SYMKERN_INTEGERS_H

#include "lanes.h"

#define SK_NOT_AN_INTEGER INT64_MIN

/* They are kept among the vectors of a workspace. With one lane too this is a vector, so that a
 * comparison gives a mask. */
typedef int64_t sk_ints __attribute__((vector_size(8 * SK_LANES), aligned(4), may_alias));
typedef uint64_t sk_wrapping __attribute__((vector_size(8 * SK_LANES), aligned(4)));
typedef int64_t sk_int __attribute__((aligned(4), may_alias));

#define SK_RETURN_INTEGERS(expression)                                      \
    sk_ints result = {0};                                                   \
    for (int lane = 0; lane < SK_LANES; lane++) result[lane] = (expression); \
    return result

SK_INLINE sk_ints sk_whole(int64_t number) { return number + (sk_ints){0}; }

/* Masks of all ones or none. In single precision the integers fill two registers, and GCC would
 * compare those lane by lane. It does keep arithmetic in vectors, so there the sign bit answers. */
SK_INLINE sk_ints sk_is_negative(sk_ints a) {
    return sizeof(sk_real) == 8 ? (sk_ints)(a < 0) : (sk_ints)-((sk_wrapping)a >> 63);
}
SK_INLINE sk_ints sk_is_below(sk_ints a, sk_ints b) {
    const sk_ints gap = (sk_ints)((sk_wrapping)a - (sk_wrapping)b); /* Of the wrong sign if it overflows. */
    return sizeof(sk_real) == 8 ? (sk_ints)(a < b) : sk_is_negative(gap ^ ((a ^ b) & (gap ^ a)));
}
SK_INLINE sk_ints sk_is_same(sk_ints a, sk_ints b) {
    const sk_wrapping differences = (sk_wrapping)(a ^ b);
    return sizeof(sk_real) == 8 ? (sk_ints)(a == b) : ~sk_is_negative((sk_ints)(differences | -differences));
}

SK_INLINE sk_ints sk_masked(sk_ints mask, sk_ints a, sk_ints b) { return (mask & a) | (~mask & b); }
SK_INLINE sk_ints sk_is_missing(sk_ints a) { return sk_is_same(a, sk_whole(SK_NOT_AN_INTEGER)); }
SK_INLINE sk_ints sk_any_missing(sk_ints a, sk_ints b) { return sk_is_missing(a) | sk_is_missing(b); }
SK_INLINE sk_ints sk_unless(sk_ints mask, sk_ints a) { return sk_masked(mask, sk_whole(SK_NOT_AN_INTEGER), a); }

#if SK_LANES > 1
typedef __typeof__((sk_vec){0} < 0) sk_signed_bits;
SK_INLINE sk_vec sk_as_condition(sk_ints mask) { return (sk_vec)__builtin_convertvector(mask, sk_signed_bits); }
SK_INLINE sk_ints sk_as_mask(sk_vec condition) { return __builtin_convertvector((sk_signed_bits)condition, sk_ints); }
#else
SK_INLINE sk_vec sk_as_condition(sk_ints mask) { return mask[0] != 0; }
SK_INLINE sk_ints sk_as_mask(sk_vec condition) { return sk_whole(-(condition != 0)); }
#endif

SK_INLINE sk_vec sk_integer_less(sk_ints a, sk_ints b) {
    return sk_as_condition(sk_is_below(a, b) & ~sk_is_missing(a));
}
SK_INLINE sk_vec sk_integer_less_equal(sk_ints a, sk_ints b) {
    return sk_as_condition(~sk_is_below(b, a) & ~sk_is_missing(a));
}
SK_INLINE sk_vec sk_integer_equal(sk_ints a, sk_ints b) {
    return sk_as_condition(sk_is_same(a, b) & ~sk_is_missing(a));
}
SK_INLINE sk_vec sk_integer_not_equal(sk_ints a, sk_ints b) { return sk_opposite(sk_integer_equal(a, b)); }

SK_INLINE sk_ints sk_integer_select(sk_vec condition, sk_ints a, sk_ints b) {
    return sk_masked(sk_as_mask(condition), a, b);
}
SK_INLINE sk_ints sk_integer_min(sk_ints a, sk_ints b) { return sk_masked(sk_is_below(a, b), a, b); }
SK_INLINE sk_ints sk_integer_max(sk_ints a, sk_ints b) {
    return sk_unless(sk_any_missing(a, b), sk_masked(sk_is_below(a, b), b, a));
}

SK_INLINE sk_ints sk_integer_negate(sk_ints a) { return (sk_ints)-(sk_wrapping)a; }
SK_INLINE sk_ints sk_integer_abs(sk_ints a) { return sk_masked(sk_is_negative(a), sk_integer_negate(a), a); }

/* A sum has overflowed if its sign is that of neither term. */
SK_INLINE sk_ints sk_integer_add(sk_ints a, sk_ints b) {
    const sk_ints sum = (sk_ints)((sk_wrapping)a + (sk_wrapping)b);
    return sk_unless(sk_any_missing(a, b) | sk_is_negative((a ^ sum) & (b ^ sum)), sum);
}
SK_INLINE sk_ints sk_integer_subtract(sk_ints a, sk_ints b) { return sk_integer_add(a, sk_integer_negate(b)); }

SK_INLINE sk_ints sk_integer_multiply(sk_ints a, sk_ints b) {
    sk_ints products = {0};
    for (int lane = 0; lane < SK_LANES; lane++) {
        int64_t product;
        products[lane] = __builtin_mul_overflow(a[lane], b[lane], &product) ? SK_NOT_AN_INTEGER : product;
    }
    return sk_unless(sk_any_missing(a, b), products);
}

/* As in Python, the quotient is rounded down and the remainder has the divisor's sign. */
SK_INLINE int64_t sk_divided_down(int64_t a, int64_t b, int wants_rest) {
    if (a == SK_NOT_AN_INTEGER || b == SK_NOT_AN_INTEGER || !b) return SK_NOT_AN_INTEGER;
    const int was_rounded_up = a % b && (a ^ b) < 0;
    return wants_rest ? a % b + (was_rounded_up ? b : 0) : a / b - was_rounded_up;
}
SK_INLINE sk_ints sk_integer_floor_divide(sk_ints a, sk_ints b) {
    SK_RETURN_INTEGERS(sk_divided_down(a[lane], b[lane], 0));
}
SK_INLINE sk_ints sk_integer_mod(sk_ints a, sk_ints b) {
    SK_RETURN_INTEGERS(sk_divided_down(a[lane], b[lane], 1));
}

SK_INLINE sk_vec sk_to_real(sk_ints a) {
    SK_RETURN_PER_LANE(a[lane] == SK_NOT_AN_INTEGER ? (sk_real)NAN : (sk_real)a[lane]);
}
SK_INLINE sk_ints sk_to_integer(sk_vec x) {
    SK_RETURN_INTEGERS(fabs(SK_LANE(x, lane)) < 0x1p63 ? (int64_t)SK_LANE(x, lane) : SK_NOT_AN_INTEGER);
}

#endif
