/* Numbers of twice the precision, as unevaluated sums high + low (Dekker 1971). */
#ifndef SYMKERN_TWOFOLD_H
#define SYMKERN_TWOFOLD_H

#include "lanes.h"

typedef struct {
    sk_vec high, low;
} sk_twofold;

/* Hides a rounded product from the compiler, which would fuse it into the sums that follow
 * and so break their exactness. */
SK_INLINE sk_vec sk_rounded(sk_vec x) {
#if defined(__x86_64__)
    __asm__("" : "+v"(x));
#elif defined(__aarch64__)
    __asm__("" : "+w"(x));
#else
    __asm__("" : "+m"(x));
#endif
    return x;
}

/* a·b - part, for a part of the rounded product. */
#if SK_HAS_FMA
SK_INLINE sk_vec sk_product_rest(sk_vec a, sk_vec b, sk_vec product, sk_vec part) {
    return sk_fused(a, b, -part);
}
#else
/* The upper half of the digits. Masking, unlike Veltkamp's split, cannot overflow. */
SK_INLINE sk_vec sk_upper_halves(sk_vec x) {
    return sk_from_bits(sk_to_bits(x) & -((sk_integer)1 << (SK_SINGLE ? 12 : 27)));
}

SK_INLINE sk_vec sk_product_rest(sk_vec a, sk_vec b, sk_vec product, sk_vec part) {
    sk_vec a1 = sk_upper_halves(a), a2 = a - a1, b1 = sk_upper_halves(b), b2 = b - b1;
    return (((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2) + (product - part);
}
#endif

/* a·d - b·c, to 1.5 units in the last place (Kahan; see Jeannerod, Louvet and Muller 2013). */
SK_INLINE sk_vec sk_difference_of_products(sk_vec a, sk_vec d, sk_vec b, sk_vec c) {
    const sk_vec taken = sk_rounded(b * c);
    return sk_product_rest(a, d, sk_rounded(a * d), taken) - sk_product_rest(b, c, taken, taken);
}

SK_INLINE sk_twofold sk_pair(sk_vec high, sk_vec low) {
    const sk_twofold x = {high, low};
    return x;
}

/* From two doubles, high and low. */
SK_INLINE sk_twofold sk_twofold_constant(const double parts[2]) {
    const sk_real high = parts[0];
    return sk_pair(sk_splat(high), sk_splat(parts[0] - high + parts[1]));
}

/* a + b with no error (Knuth's two-sum). */
SK_INLINE sk_twofold sk_exact_sum(sk_vec a, sk_vec b) {
    sk_vec sum = a + b, from_b = sum - a;
    return sk_pair(sum, (a - (sum - from_b)) + (b - from_b));
}

/* a + b by a fused multiplication, for CPUs that have separate units for sums and for products. */
SK_INLINE sk_vec sk_sum_by_multiplier(sk_vec a, sk_vec b) { return a * sk_rounded(sk_splat(1)) + b; }

/* total + a·b. The low part may grow: normalise after the last term. */
SK_INLINE sk_twofold sk_add_product(sk_twofold total, sk_twofold a, sk_twofold b) {
    const sk_vec product = sk_rounded(a.high * b.high), sum = total.high + product;
    const sk_vec taken = sum - total.high;
    const sk_vec rest = sk_product_rest(a.high, b.high, product, taken) + a.high * b.low + a.low * b.high;
    return sk_pair(sum, sk_sum_by_multiplier((total.high - (sum - taken)) + rest, total.low));
}

/* Where the high part has cancelled this rounds the low one, which is no more than each sum did. */
SK_INLINE sk_twofold sk_normalised(sk_twofold x) {
    const sk_vec sum = x.high + x.low;
    return sk_pair(sum, x.low - (sum - x.high));
}

SK_INLINE sk_twofold sk_twofold_sum(sk_twofold a, sk_twofold b) {
    sk_twofold sum = sk_exact_sum(a.high, b.high);
    return sk_exact_sum(sum.high, sum.low + (a.low + b.low));
}

/* Exact, for a factor that is 0 or a power of two. */
SK_INLINE sk_twofold sk_twofold_scaled(sk_twofold x, sk_vec factor) {
    return sk_pair(x.high * factor, x.low * factor);
}

SK_INLINE sk_twofold sk_twofold_select(sk_vec condition, sk_twofold a, sk_twofold b) {
    return sk_pair(sk_select(condition, a.high, b.high), sk_select(condition, a.low, b.low));
}

/* Doubles whose high parts are multiples of 2⁻²⁵. Products of those, and sums of them below 8, are
 * exact, so a term costs three operations and not ten (after Ozaki, Ogita, Oishi and Rump 2012).
 * A sum is good to about 2⁻⁷⁹, and one below the grid's spacing to its own last digit. */
SK_INLINE sk_twofold sk_add_product_on_grid(sk_twofold total, sk_twofold a, sk_twofold b) {
    return sk_pair(total.high + a.high * b.high, total.low + a.high * b.low + a.low * (b.high + b.low));
}

SK_INLINE sk_twofold sk_normalised_on_grid(sk_twofold x) {
    const sk_vec shift = sk_splat(3 << 26), high = ((x.high + x.low) + shift) - shift;
    return sk_pair(high, (x.high - high) + x.low);
}

#endif
