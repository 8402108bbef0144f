/* The logarithm of the gamma function, and its derivatives. */
#ifndef SYMKERN_GAMMAS_H
#define SYMKERN_GAMMAS_H

#include "functions.h"

/* B₂, B₄, ... */
static const double sk_bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                      5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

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
    const sk_vec pi = sk_splat(3.141592653589793), reflected = sk_less(x, sk_splat(0));
    const sk_vec pole = pi / sk_sin(pi * (x - sk_floor(x + sk_splat(0.5))));
    sk_vec result = sk_splat(0), series = sk_splat(0);
    x = sk_select(reflected, 1 - x, x);
    for (int step = 0; step < 12; step++, x += 1) result += 1 / (x * x);
    for (int k = 0; k < 7; k++) series = (series + sk_splat(sk_bernoulli[6 - k])) / (x * x);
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
    /* In units of 16, no power underflows before the result does. */
    const sk_vec u = sk_select(sk_less(x, sk_splat(1)), sk_splat(1), sk_splat(0.0625));
    const int last = first + 10;
    const sk_vec y = x + sk_splat(last), growth = gap ? sk_log1p(*gap / y) : y;
    sk_vec series = sk_splat(0), power = 1 / y, factor = sk_integer_power(u, n + 1);
    double coefficient = 0.5 * (n + 1), factorial = 1;
    for (int j = 1; j <= 8; j++, power /= y * y) {
        const sk_vec term = sk_splat(coefficient * sk_bernoulli[j - 1]) * power;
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

/* ψ⁽ⁿ⁾(x) = (-1)ⁿ⁺¹ n! ζ(n + 1, x), for an order from 2 to 20. Left of 0, ζ is the sum
 * over all integers k, less that over the negative ones. The first is a sum to each side of the
 * nearest pole, and for an even n those two cancel term by term. */
SK_OUTLINE sk_vec sk_low_polygamma(int n, sk_vec x) {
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

/* n! ζ(n + 1, x) for x > 0 and a high order, where few terms count unless x is far above n. */
SK_OUTLINE long double sk_high_zeta(long double n, long double x) {
    const long double root = expl(lgammal(n + 1) / (n + 1)); /* of n!, which alone would overflow */
    long double sum = 0, term = powl(root / x, n + 1), factor = (n + 1) / 2;
    for (int k = 0; x < 4 * n; k++, term = powl(root / ++x, n + 1)) {
        sum += term;
        if (sum == sum + term || k > 400) return sum;
    }
    long double rest = x / n + 0.5;
    for (int j = 1; j <= 8; j++) {
        rest += (factor /= x) * sk_bernoulli[j - 1];
        factor *= (n + 2 * j) * (n + 2 * j + 1) / ((2 * j + 1) * (2 * j + 2) * x);
    }
    return term ? sum + term * rest : sum;
}

SK_OUTLINE double sk_high_polygamma(double n, double x) {
    const int sign = fmod(n, 2) ? 1 : -1;
    if (!(x < 0)) return sign * sk_high_zeta(n, fabs(x));
    const long double part = (long double)x - floor(x);
    const long double around = sign * sk_high_zeta(n, part) + sk_high_zeta(n, ceil(x) - x);
    return part ? around - sk_high_zeta(n, 1 - (long double)x) : NAN;
}

/* Each order among the lanes in turn. It is NaN unless that is an integer from 0 on. */
SK_OUTLINE sk_vec sk_polygamma(sk_vec orders, sk_vec x) {
    sk_vec result = sk_splat(NAN), done = SK_NOWHERE;
    for (int lane = 0; lane < SK_LANES; lane++) {
        const double n = SK_LANE(orders, lane);
        if (SK_LANE(done, lane) || !(n >= 0 && n == floor(n) && n < INFINITY)) continue;
        if (n > 20) {
            SK_LANE(result, lane) = sk_high_polygamma(n, SK_LANE(x, lane));
            continue;
        }
        const sk_vec alike = sk_equal(orders, sk_splat(n));
        result = sk_select(alike, n == 0 ? sk_digamma(x) : n == 1 ? sk_trigamma(x) : sk_low_polygamma(n, x), result);
        done = sk_either(done, alike);
    }
    return result;
}

#endif
