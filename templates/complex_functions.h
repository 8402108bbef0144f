/* Scalar functions of a complex `num`, on their principal branches. numbers.h includes this. */

#define SK_ONE sk_as_num(sk_splat(1))
#define SK_LN2 sk_splat(0.693147180559945309417)
#define SK_LN10 sk_splat(2.30258509299404568402)

SK_INLINE sk_num sk_times_i(sk_num z) { return sk_from_parts(-z.im, z.re); }
SK_INLINE sk_num sk_over_i(sk_num z) { return sk_from_parts(z.im, -z.re); }
SK_INLINE sk_vec sk_is_zero(sk_num z) { return sk_equal(sk_magnitude(z), sk_splat(0)); }
SK_INLINE sk_vec sk_complex_arg(sk_num z) { return sk_atan2(z.im, z.re); }

/* a·b, but 0 for b = 0 even if a has overflowed: a real argument gives a real result. */
SK_INLINE sk_vec sk_times_or_zero(sk_vec a, sk_vec b) {
    return sk_select(sk_equal(b, sk_splat(0)), b, a * b);
}

SK_INLINE sk_num sk_complex_sign(sk_num z) {
    return sk_choose(sk_is_zero(z), z, sk_divided(z, sk_modulus(z)));
}

SK_OUTLINE sk_num sk_complex_exp(sk_num z) {
    const sk_vec modulus = sk_exp(z.re);
    return sk_from_parts(modulus * sk_cos(z.im), sk_times_or_zero(modulus, sk_sin(z.im)));
}

/* cos y - 1 = -2 sin²(y/2) */
SK_OUTLINE sk_num sk_complex_expm1(sk_num z) {
    const sk_vec half = sk_sin(z.im / 2);
    return sk_from_parts(sk_expm1(z.re) * sk_cos(z.im) - 2 * half * half,
                         sk_times_or_zero(sk_exp(z.re), sk_sin(z.im)));
}

SK_OUTLINE sk_num sk_complex_log(sk_num z) {
    return sk_from_parts(sk_log(sk_modulus(z)), sk_complex_arg(z));
}

/* |1 + z|² = 1 + x(2 + x) + y² */
SK_OUTLINE sk_num sk_complex_log1p(sk_num z) {
    const sk_num direct = sk_complex_log(sk_from_parts(1 + z.re, z.im));
    const sk_vec near = sk_log1p(z.re * (2 + z.re) + z.im * z.im) / 2;
    return sk_from_parts(sk_select(sk_less(sk_magnitude(z), sk_splat(0.5)), near, direct.re), direct.im);
}

SK_INLINE sk_num sk_complex_exp2(sk_num z) { return sk_complex_exp(sk_scaled(z, SK_LN2)); }
SK_INLINE sk_num sk_complex_log2(sk_num z) { return sk_divided(sk_complex_log(z), SK_LN2); }
SK_INLINE sk_num sk_complex_log10(sk_num z) { return sk_divided(sk_complex_log(z), SK_LN10); }

/* The larger part is √((|z| + |x|)/2), and the other follows from it without cancelling. */
SK_OUTLINE sk_num sk_complex_sqrt(sk_num z) {
    const sk_vec major = sk_sqrt(sk_modulus(z) / 2 + sk_abs(z.re) / 2);
    const sk_vec minor = sk_select(sk_is_zero(z), major, sk_abs(z.im) / (2 * major));
    const sk_num root = sk_choose(sk_less(z.re, sk_splat(0)), sk_from_parts(minor, major),
                                  sk_from_parts(major, minor));
    const sk_bits negative = sk_to_bits(z.im) & sk_to_bits(-sk_splat(0));
    return sk_from_parts(root.re, sk_from_bits(sk_to_bits(root.im) | negative));
}

SK_OUTLINE sk_num sk_complex_power(sk_num z, sk_num w) {
    const sk_num power = sk_complex_exp(sk_times(w, sk_complex_log(z)));
    const sk_vec vanishes = sk_both(sk_is_zero(z), sk_less(sk_splat(0), w.re));
    return sk_choose(sk_is_zero(w), SK_ONE, sk_choose(vanishes, z, power));
}

SK_INLINE sk_num sk_complex_integer_power(sk_num z, int exponent) {
    sk_num result = SK_ONE;
    if (exponent < 0) z = sk_over(SK_ONE, z), exponent = -exponent;
    SK_UNROLLED for (; exponent; exponent >>= 1, z = sk_times(z, z))
        if (exponent & 1) result = sk_times(result, z);
    return result;
}

SK_OUTLINE sk_num sk_complex_sinh(sk_num z) {
    return sk_from_parts(sk_sinh(z.re) * sk_cos(z.im), sk_times_or_zero(sk_cosh(z.re), sk_sin(z.im)));
}

SK_OUTLINE sk_num sk_complex_cosh(sk_num z) {
    return sk_from_parts(sk_cosh(z.re) * sk_cos(z.im), sk_times_or_zero(sk_sinh(z.re), sk_sin(z.im)));
}

/* (sinh x cosh x + i sin y cos y) / (sinh² x + cos² y), which beyond |x| = 40 is ±1. */
SK_OUTLINE sk_num sk_complex_tanh(sk_num z) {
    const sk_vec x = sk_max(sk_splat(-40), sk_min(z.re, sk_splat(40)));
    const sk_vec sinh_x = sk_sinh(x), cos_y = sk_cos(z.im);
    return sk_divided(sk_from_parts(sinh_x * sk_cosh(x), sk_sin(z.im) * cos_y),
                      sinh_x * sinh_x + cos_y * cos_y);
}

SK_INLINE sk_num sk_complex_sin(sk_num z) { return sk_over_i(sk_complex_sinh(sk_times_i(z))); }
SK_INLINE sk_num sk_complex_cos(sk_num z) { return sk_complex_cosh(sk_times_i(z)); }
SK_INLINE sk_num sk_complex_tan(sk_num z) { return sk_over_i(sk_complex_tanh(sk_times_i(z))); }

SK_INLINE sk_num sk_complex_sinc(sk_num z) {
    return sk_choose(sk_is_zero(z), SK_ONE, sk_over(sk_complex_sin(z), z));
}

/* The inverse functions are delicate near their cuts, so the C library takes each lane. */
#define SK_COMPLEX_PER_LANE(name)                                                   \
    SK_OUTLINE sk_num sk_complex_##name(sk_num z) {                                 \
        for (int lane = 0; lane < SK_LANES; lane++) {                               \
            __typeof__(SK_LIBM(__builtin_cexp)(0)) w;                               \
            __real__ w = SK_LANE(z.re, lane), __imag__ w = SK_LANE(z.im, lane);     \
            w = SK_LIBM(__builtin_c##name)(w);                                      \
            SK_LANE(z.re, lane) = __real__ w, SK_LANE(z.im, lane) = __imag__ w;     \
        }                                                                           \
        return z;                                                                   \
    }

#if !SK_EXPORTED
SK_COMPLEX_PER_LANE(asin) SK_COMPLEX_PER_LANE(acos) SK_COMPLEX_PER_LANE(atan)
SK_COMPLEX_PER_LANE(asinh) SK_COMPLEX_PER_LANE(acosh) SK_COMPLEX_PER_LANE(atanh)
#endif
