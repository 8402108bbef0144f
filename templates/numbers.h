/* The entries of a dtype: `num` is a `vec`, or under a complex dtype a pair of them.
 *
 * C has no operators for the pair, so a routine that serves both uses these functions.
 */
#ifndef SYMKERN_NUMBERS_H
#define SYMKERN_NUMBERS_H

#include "blocks.h"
#include "functions.h"

#if !SK_COMPLEX

typedef sk_vec sk_num;

SK_INLINE sk_num sk_from_parts(sk_vec re, sk_vec im) { return (void)im, re; }
SK_INLINE sk_vec sk_re(sk_num z) { return z; }
SK_INLINE sk_vec sk_im(sk_num z) { return (void)z, sk_splat(0); }
SK_INLINE sk_num sk_times(sk_num a, sk_num b) { return a * b; }
SK_INLINE sk_num sk_over(sk_num a, sk_num b) { return a / b; }
SK_INLINE sk_num sk_plus_product(sk_num total, sk_num a, sk_num b) { return total + a * b; }
SK_INLINE sk_vec sk_magnitude(sk_num z) { return sk_abs(z); }
SK_INLINE sk_vec sk_modulus(sk_num z) { return sk_abs(z); }
SK_INLINE sk_vec sk_squared_modulus(sk_num z) { return z * z; }

#else

typedef struct {
    sk_vec re, im;
} sk_num;

SK_INLINE sk_num sk_from_parts(sk_vec re, sk_vec im) {
    const sk_num z = {re, im};
    return z;
}
SK_INLINE sk_vec sk_re(sk_num z) { return z.re; }
SK_INLINE sk_vec sk_im(sk_num z) { return z.im; }

SK_INLINE sk_num sk_times(sk_num a, sk_num b) {
    return sk_from_parts(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

SK_INLINE sk_num sk_plus_product(sk_num total, sk_num a, sk_num b) {
    return sk_from_parts(total.re + a.re * b.re - a.im * b.im,
                         total.im + a.re * b.im + a.im * b.re);
}

/* |Re z| + |Im z|, which is within a factor √2 of the modulus, and cheap. */
SK_INLINE sk_vec sk_magnitude(sk_num z) { return sk_abs(z.re) + sk_abs(z.im); }
SK_INLINE sk_vec sk_modulus(sk_num z) { return sk_hypot(z.re, z.im); }
SK_INLINE sk_vec sk_squared_modulus(sk_num z) { return z.re * z.re + z.im * z.im; }

/* Smith's algorithm (1962), which squares nothing and so does not overflow. */
SK_INLINE sk_num sk_over(sk_num a, sk_num b) {
    sk_vec turned = sk_less(sk_abs(b.re), sk_abs(b.im));
    sk_vec major = sk_select(turned, b.im, b.re), minor = sk_select(turned, -b.re, b.im);
    sk_vec x = sk_select(turned, a.im, a.re), y = sk_select(turned, -a.re, a.im);
    sk_vec ratio = sk_select(sk_equal(minor, sk_splat(0)), minor, minor / major);
    sk_vec divisor = major + minor * ratio;
    return sk_from_parts((x + y * ratio) / divisor, (y - x * ratio) / divisor);
}

#endif

SK_INLINE sk_num sk_as_num(sk_vec x) { return sk_from_parts(x, sk_splat(0)); }
SK_INLINE sk_num sk_conjugate(sk_num z) { return sk_from_parts(sk_re(z), -sk_im(z)); }
SK_INLINE sk_num sk_negated(sk_num z) { return sk_from_parts(-sk_re(z), -sk_im(z)); }
SK_INLINE sk_num sk_scaled(sk_num z, sk_vec x) { return sk_from_parts(sk_re(z) * x, sk_im(z) * x); }
SK_INLINE sk_num sk_divided(sk_num z, sk_vec x) { return sk_from_parts(sk_re(z) / x, sk_im(z) / x); }

SK_INLINE sk_num sk_plus(sk_num a, sk_num b) {
    return sk_from_parts(sk_re(a) + sk_re(b), sk_im(a) + sk_im(b));
}

SK_INLINE sk_num sk_minus(sk_num a, sk_num b) { return sk_plus(a, sk_negated(b)); }

SK_INLINE sk_num sk_minus_product(sk_num total, sk_num a, sk_num b) {
    return sk_plus_product(total, sk_negated(a), b);
}

SK_INLINE sk_num sk_choose(sk_vec condition, sk_num a, sk_num b) {
    return sk_from_parts(sk_select(condition, sk_re(a), sk_re(b)),
                         sk_select(condition, sk_im(a), sk_im(b)));
}

SK_INLINE sk_vec sk_same(sk_num a, sk_num b) {
    return sk_both(sk_equal(sk_re(a), sk_re(b)), sk_equal(sk_im(a), sk_im(b)));
}

/* z·2ᵉ for any integer. Three factors span every result that is neither 0 nor infinite. */
SK_INLINE sk_num sk_shifted(sk_num z, sk_vec e) {
    for (int factor = 0; factor < 3; factor++) {
        const sk_vec part = sk_clamped_exponent(e);
        z = sk_scaled(z, sk_power_of_two(part));
        e -= part;
    }
    return z;
}

/* 0 where all entries are finite, and else NaN. Adding it spoils a result in those lanes. */
SK_INLINE sk_vec sk_nan_unless_finite(const sk_num *entries, ptrdiff_t size) {
    const sk_vec *parts = (const sk_vec *)entries;
    sk_bits any = sk_to_bits(sk_splat(0));
    for (ptrdiff_t e = 0; e < size * (1 + SK_COMPLEX); e++) any |= sk_to_bits(parts[e] - parts[e]);
    return sk_from_bits(any);
}

SK_INLINE sk_num sk_spoilt(sk_num z, sk_vec nan) { return sk_plus(z, sk_from_parts(nan, nan)); }

SK_INLINE sk_num sk_load_number(const sk_call *call, int position, ptrdiff_t block) {
    sk_num value;
    sk_load((sk_vec *)&value, call, position, block, 1 + SK_COMPLEX);
    return value;
}

SK_INLINE int sk_store_number(sk_num value, const sk_call *call, int position, ptrdiff_t block) {
    return sk_store((sk_vec *)&value, call, position, block, 1 + SK_COMPLEX);
}

#if SK_COMPLEX
#include "complex_functions.h"
#endif

#endif
