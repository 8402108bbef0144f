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

SK_EACH_WITH_VARIANTS(SK_VECTOR_1, SK_VECTOR_2)
SK_PER_LANE_1(sqrt) SK_PER_LANE_1(floor) SK_PER_LANE_1(ceil)
SK_PER_LANE_1(tgamma) SK_PER_LANE_1(lgamma) SK_PER_LANE_2(fmod)

SK_INLINE sk_vec sk_integer_power(sk_vec x, int exponent) {
    sk_vec result = sk_splat(1);
    if (exponent < 0) x = 1 / x, exponent = -exponent;
    _Pragma("GCC unroll 8") for (; exponent; exponent >>= 1, x *= x)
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

/* SymPy's is complex left of 0, where C's is log|Γ|. */
SK_INLINE sk_vec sk_loggamma(sk_vec x) {
    return sk_select(sk_less(x, sk_splat(0)), sk_splat(NAN), sk_lgamma(x));
}

/* ψ(x) = ψ(1 - x) - π/tan(πx) and ψ(x) = ψ(x + 1) - 1/x move x beyond 12. There
 * ψ(x) ≈ log x - 1/(2x) - Σ B₂ₖ/(2k x²ᵏ) is exact to rounding after six terms. */
SK_OUTLINE sk_vec sk_digamma(sk_vec x) {
    static const double bernoulli_terms[] = {-691.0 / 32760, 1.0 / 132,  -1.0 / 240,
                                             1.0 / 252,      -1.0 / 120, 1.0 / 12};
    const sk_vec pi = sk_splat(3.141592653589793), zero = sk_splat(0);
    const sk_vec reflected = sk_less(x, zero), fraction = x - sk_floor(x + sk_splat(0.5));
    sk_vec result = sk_select(reflected, -pi / sk_tan(pi * fraction), zero), series = zero;
    result = sk_select(sk_both(reflected, sk_equal(fraction, zero)), sk_splat(NAN), result);
    x = sk_select(reflected, 1 - x, x);
    for (int step = 0; step < 12; step++, x += 1) result -= 1 / x;
    for (int k = 0; k < 6; k++) series = (series + sk_splat(bernoulli_terms[k])) / (x * x);
    return result + sk_log(x) - sk_splat(0.5) / x - series;
}

/* The derivative of each of those formulas. */
SK_OUTLINE sk_vec sk_trigamma(sk_vec x) {
    static const double bernoulli[] = {7.0 / 6,  -691.0 / 2730, 5.0 / 66, -1.0 / 30,
                                       1.0 / 42, -1.0 / 30,     1.0 / 6};
    const sk_vec pi = sk_splat(3.141592653589793), reflected = sk_less(x, sk_splat(0));
    const sk_vec pole = pi / sk_sin(pi * (x - sk_floor(x + sk_splat(0.5))));
    sk_vec result = sk_splat(0), series = sk_splat(0);
    x = sk_select(reflected, 1 - x, x);
    for (int step = 0; step < 12; step++, x += 1) result += 1 / (x * x);
    for (int k = 0; k < 7; k++) series = (series + sk_splat(bernoulli[k])) / (x * x);
    result += (1 + sk_splat(0.5) / x + series) / x;
    return sk_select(reflected, pole * pole - result, result);
}

/* (u(x + k))⁻ᵖ, less the same at x + gap if there is one. The power would multiply the rounding
 * error of x + k by p, so that is taken out. */
SK_INLINE sk_vec sk_zeta_term(int p, sk_vec x, int k, sk_vec u, const sk_vec *gap) {
    const sk_vec shift = sk_splat(k), y = x + shift, part = y - x, exponent = sk_splat(-p);
    const sk_vec lost = (x - (y - part)) + (shift - part);
    const sk_vec error = sk_select(sk_less(sk_splat(0), sk_abs(lost)), lost / y, sk_splat(0));
    const sk_vec power = sk_pow(u * y, exponent) * (1 + exponent * error);
    return gap ? power * -sk_expm1(exponent * sk_log1p(*gap / y)) : power;
}

/* n! ζ(n + 1, x + first), less the same at x + gap if there is one, for x + first ≥ 0. Ten terms of
 * Σ (x + k)⁻ⁿ⁻¹ leave a rest for the Euler-Maclaurin formula at y:
 * y⁻ⁿ/n + y⁻ⁿ⁻¹/2 + Σ B₂ⱼ/(2j)! (n + 1)…(n + 2j - 1) y⁻ⁿ⁻²ʲ. */
SK_OUTLINE sk_vec sk_zeta(int n, sk_vec x, int first, const sk_vec *gap) {
    static const double bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                       5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
    /* In units of 16, no power underflows before the result does. */
    const sk_vec u = sk_select(sk_less(x, sk_splat(1)), sk_splat(1), sk_splat(0.0625));
    const int last = first + 10;
    const sk_vec y = x + sk_splat(last), growth = gap ? sk_log1p(*gap / y) : y;
    sk_vec series = sk_splat(0), power = 1 / y, factor = sk_integer_power(u, n + 1);
    double coefficient = 0.5 * (n + 1), factorial = 1;
    for (int j = 1; j <= 8; j++, power /= y * y) {
        const sk_vec term = sk_splat(coefficient * bernoulli[j - 1]) * power;
        series += gap ? term * -sk_expm1(sk_splat(-n - 2 * j) * growth) : term;
        coefficient *= (n + 2.0 * j) * (n + 2 * j + 1) / ((2 * j + 1) * (2 * j + 2));
    }
    sk_vec sum = series * sk_zeta_term(n + 1, x, last, u, NULL);
    sum += sk_zeta_term(n + 1, x, last, u, gap) / 2;
    for (int k = last - 1; k >= first; k--) sum += sk_zeta_term(n + 1, x, k, u, gap);
    for (int k = 2; k <= n; k++) factorial *= k;
    /* The leading term is larger by y, and would underflow with the others. */
    return sk_splat(factorial) * factor * sum +
           sk_splat(factorial / n) * (factor / u) * sk_zeta_term(n, x, last, u, gap);
}

/* ψ⁽ⁿ⁾(x) = (-1)ⁿ⁺¹ n! ζ(n + 1, x), for one order from 2 to 20 in all lanes. Left of 0, ζ is the sum
 * over all integers k, less that over the negative ones. The first is a sum to each side of the
 * nearest pole, and for an even n those two cancel term by term. */
SK_OUTLINE sk_vec sk_polygamma(sk_vec order, sk_vec x) {
    const int n = SK_LANE(order, 0);
    const sk_vec zero = sk_splat(0), reflected = sk_less(x, zero);
    const sk_vec right = sk_splat(n % 2 ? 1 : -1) * sk_zeta(n, sk_abs(x), 0, NULL);
    if (!sk_any_lane(reflected)) return right;
    const sk_vec offset = x - sk_floor(x + sk_splat(0.5)), near = sk_abs(offset), gap = 1 - 2 * near;
    const sk_vec beyond = sk_zeta(n, sk_abs(x), 1, NULL);
    sk_vec left = n % 2 ? sk_zeta(n, near, 0, NULL) + sk_zeta(n, -near, 1, NULL) - beyond
                        : -sk_sign(offset) * sk_zeta(n, near, 0, &gap) - beyond;
    left = sk_select(sk_equal(x, sk_floor(x)), sk_splat(NAN), left);
    return sk_select(reflected, left, right);
}

#endif
