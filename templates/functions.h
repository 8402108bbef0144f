/* Scalar functions on vectors: glibc's vector variants where they exist, else lane by lane. */
#ifndef SYMKERN_FUNCTIONS_H
#define SYMKERN_FUNCTIONS_H

#include "lanes.h"

#if defined(__x86_64__) && defined(__GLIBC__)
#define SK_HAS_VARIANTS 1 /* In libmvec, or else in variants.c. */
#else
#define SK_HAS_VARIANTS 0
#endif

/* ONE or TWO of each function that has variants, by the count of its operands. */
#define SK_EACH_WITH_VARIANTS(ONE, TWO)                                            \
    ONE(exp) ONE(exp2) ONE(expm1) ONE(log) ONE(log2) ONE(log10) ONE(log1p)         \
    ONE(sin) ONE(cos) ONE(tan) ONE(asin) ONE(acos) ONE(atan)                       \
    ONE(sinh) ONE(cosh) ONE(tanh) ONE(asinh) ONE(acosh) ONE(atanh)                 \
    ONE(erf) ONE(erfc) TWO(pow) TWO(atan2) TWO(hypot)

/* The x86-64 vector function ABI names a variant like _ZGVeN8v_sin. */
#if SK_SINGLE
#define SK_ABI(isa, doubles, singles) _ZGV##isa##N##singles
#else
#define SK_ABI(isa, doubles, singles) _ZGV##isa##N##doubles
#endif
#define SK_VARIANT(abi, operands, name) SK_PASTE(SK_PASTE(abi, operands), SK_LIBM(name))

#define SK_PER_LANE_1(name)                                                        \
    SK_INLINE sk_vec sk_##name(sk_vec x) { SK_RETURN_PER_LANE(SK_LIBM(name)(SK_LANE(x, lane))); }
#define SK_PER_LANE_2(name)                                                        \
    SK_INLINE sk_vec sk_##name(sk_vec x, sk_vec y) {                               \
        SK_RETURN_PER_LANE(SK_LIBM(name)(SK_LANE(x, lane), SK_LANE(y, lane)));     \
    }

#if SK_HAS_VARIANTS && SK_LANES > 1
#if SK_AVX512
#define SK_OWN_ABI SK_ABI(e, 8, 16)
#elif SK_AVX2
#define SK_OWN_ABI SK_ABI(d, 4, 8)
#else
#define SK_OWN_ABI SK_ABI(b, 2, 4)
#endif
#define SK_VECTOR_1(name)                                                          \
    sk_vec SK_VARIANT(SK_OWN_ABI, v_, name)(sk_vec) __attribute__((const));        \
    SK_INLINE sk_vec sk_##name(sk_vec x) { return SK_VARIANT(SK_OWN_ABI, v_, name)(x); }
#define SK_VECTOR_2(name)                                                          \
    sk_vec SK_VARIANT(SK_OWN_ABI, vv_, name)(sk_vec, sk_vec) __attribute__((const)); \
    SK_INLINE sk_vec sk_##name(sk_vec x, sk_vec y) { return SK_VARIANT(SK_OWN_ABI, vv_, name)(x, y); }
#elif SK_HAS_VARIANTS && !defined(__clang__)
/* With one item at a time, GCC may call the variants along the rows of a matrix. */
#define SK_SIMD __attribute__((simd("notinbranch")))
#define SK_VECTOR_1(name) SK_SIMD sk_real SK_LIBM(name)(sk_real); SK_PER_LANE_1(name)
#define SK_VECTOR_2(name) SK_SIMD sk_real SK_LIBM(name)(sk_real, sk_real); SK_PER_LANE_2(name)
#else
#define SK_VECTOR_1 SK_PER_LANE_1
#define SK_VECTOR_2 SK_PER_LANE_2
#endif

#if !SK_EXPORTED /* An export calls the C library by its own names. */
SK_EACH_WITH_VARIANTS(SK_VECTOR_1, SK_VECTOR_2)
SK_PER_LANE_1(sqrt) SK_PER_LANE_1(floor) SK_PER_LANE_1(ceil)
SK_PER_LANE_1(tgamma) SK_PER_LANE_1(lgamma) SK_PER_LANE_2(fmod)
#endif

SK_INLINE sk_vec sk_integer_power(sk_vec x, int exponent) {
    sk_vec result = sk_splat(1);
    if (exponent < 0) x = 1 / x, exponent = -exponent;
    SK_UNROLLED for (; exponent; exponent >>= 1, x *= x)
        if (exponent & 1) result *= x;
    return result;
}

#if SK_HAS_FMA
/* x/d = x·high + x·low, for a constant 1/d = high + low (Brisebarre, Muller and Raina, Accelerating
 * correctly rounded floating-point division when the divisor is known in advance, 2004). With an
 * integer d < 2²⁰, no quotient is near enough to a tie to round differently, unless it is under 2d
 * times the smallest normal number. Both parts are positive, which keeps ∞ and the sign of 0. */
SK_INLINE sk_vec sk_over_integer(sk_vec x, int divisor) {
    const sk_real d = divisor, nearest = 1 / d, below = nearest * (1 - SK_EPSILON / 2);
    const sk_real high = SK_LIBM(fma)(-nearest, d, 1) > 0 ? nearest : below;
    return sk_fused(x, sk_splat(high), x * (SK_LIBM(fma)(-high, d, 1) / d));
}
#else
SK_INLINE sk_vec sk_over_integer(sk_vec x, int divisor) { return x / (sk_real)divisor; }
#endif

SK_INLINE sk_vec sk_heaviside(sk_vec x, sk_vec at_zero) {
    sk_vec zero = sk_splat(0);
    sk_vec otherwise = sk_select(sk_equal(x, zero), at_zero, x);
    return sk_select(sk_less(zero, x), sk_splat(1), sk_select(sk_less(x, zero), zero, otherwise));
}

SK_INLINE sk_vec sk_sign(sk_vec x) { return 2 * sk_heaviside(x, sk_splat(0.5)) - 1; }

/* With the sign of the divisor, as in SymPy and Python. */
SK_INLINE sk_vec sk_mod(sk_vec x, sk_vec y) {
    sk_vec rest = sk_fmod(x, y);
    return sk_select(sk_less(rest * sk_sign(y), sk_splat(0)), rest + y, rest);
}

SK_INLINE sk_vec sk_arg(sk_vec x) { return sk_atan2(sk_splat(0), x + 0); }

SK_INLINE sk_vec sk_sinc(sk_vec x) {
    return sk_select(sk_equal(x, sk_splat(0)), sk_splat(1), sk_sin(x) / x);
}

#endif
