/* The vector type that kernels compute in: one batch item in each lane.
 *
 * Cython is told that `vec` is a double, so its ordinary arithmetic compiles to
 * vector instructions. This header holds what has no operator. The build defines
 *   SK_SINGLE   1 for single precision, 0 for double
 *   SK_COMPLEX  1 for a complex dtype
 *   SK_WIDTH    the numbers in one of the CPU's vectors
 *   SK_LANES    the items in a `vec`: as many, or 1, which makes it a plain number
 *
 * Exports take what they use from these headers, unless item.h has its own. That part is therefore
 * written in what ISO C99 and C++ have in common.
 */
#ifndef SYMKERN_LANES_H
#define SYMKERN_LANES_H

#include <float.h>
#include <math.h>
#include <string.h>

#include "kernel.h"

#define SK_INLINE static inline __attribute__((always_inline))
#define SK_OUTLINE static __attribute__((noinline, unused))
/* Routines are specialised by inlining, so `cdef inline` must be more than a hint. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#define SK_UNROLLED _Pragma("GCC unroll 16")
#define SK_PASTE_(a, b) a##b
#define SK_PASTE(a, b) SK_PASTE_(a, b)

#if SK_SINGLE
typedef float sk_real;
typedef uint32_t sk_integer;
#define SK_EPSILON FLT_EPSILON
#define SK_FRACTION_BITS 23
#define SK_BIAS 127
#define SK_LIBM(name) name##f
#define SK_PACKED(name, width) __builtin_ia32_##name##ps##width
#else
typedef double sk_real;
typedef uint64_t sk_integer;
#define SK_EPSILON DBL_EPSILON
#define SK_FRACTION_BITS 52
#define SK_BIAS 1023
#define SK_LIBM(name) name
#define SK_PACKED(name, width) __builtin_ia32_##name##pd##width
#endif

typedef sk_real sk_wide __attribute__((vector_size(SK_WIDTH * sizeof(sk_real))));
typedef sk_integer sk_wide_bits __attribute__((vector_size(sizeof(sk_wide))));

/* By the width, and not by the compiler's own macros, which a user's -march may widen. */
#define SK_AVX2 (SK_WIDTH == (SK_SINGLE ? 8 : 4))
#define SK_AVX512 (SK_WIDTH == (SK_SINGLE ? 16 : 8))

#if SK_AVX512 || defined(__aarch64__)
#define SK_REGISTERS 32
#else
#define SK_REGISTERS 16
#endif

/* A condition is a `vec` too, so that it can be kept wherever a number can. */
#if SK_LANES > 1
typedef sk_wide sk_vec;
typedef sk_wide_bits sk_bits;
#define SK_LANE(vector, lane) (vector)[lane]
#define SK_CONDITION(test) ((sk_vec)(test))

SK_INLINE sk_vec sk_select(sk_vec condition, sk_vec a, sk_vec b) {
#if SK_AVX2 /* One instruction for three. AVX-512 merges the three by itself. */
    return SK_PACKED(blendv, 256)(b, a, condition);
#else
    return (sk_vec)(((sk_bits)condition & (sk_bits)a) | (~(sk_bits)condition & (sk_bits)b));
#endif
}
SK_INLINE sk_vec sk_both(sk_vec p, sk_vec q) { return (sk_vec)((sk_bits)p & (sk_bits)q); }
SK_INLINE sk_vec sk_either(sk_vec p, sk_vec q) { return (sk_vec)((sk_bits)p | (sk_bits)q); }
SK_INLINE sk_vec sk_opposite(sk_vec p) { return (sk_vec)~(sk_bits)p; }
SK_INLINE sk_vec sk_abs(sk_vec x) { return (sk_vec)((sk_bits)x & ~(sk_bits)(-(sk_vec){0})); }
SK_INLINE int sk_any_lane(sk_vec condition) {
    /* Builtins, since including immintrin.h would double a small module's compile time. */
#if SK_AVX512
    typedef int words __attribute__((vector_size(64)));
    return __builtin_ia32_cvtd2mask512((words)condition) != 0;
#elif SK_AVX2
    typedef float words __attribute__((vector_size(32)));
    return __builtin_ia32_movmskps256((words)condition) != 0;
#else
    sk_integer any = 0;
    for (int lane = 0; lane < SK_LANES; lane++) any |= ((sk_bits)condition)[lane];
    return any != 0;
#endif
}
#else
typedef sk_real sk_vec;
typedef sk_integer sk_bits;
#define SK_LANE(vector, lane) (vector)
#define SK_CONDITION(test) ((test) ? (sk_vec)1 : (sk_vec)0)

SK_INLINE sk_vec sk_select(sk_vec condition, sk_vec a, sk_vec b) { return condition ? a : b; }
SK_INLINE sk_vec sk_both(sk_vec p, sk_vec q) { return p ? q : p; }
SK_INLINE sk_vec sk_either(sk_vec p, sk_vec q) { return p ? p : q; }
SK_INLINE sk_vec sk_opposite(sk_vec p) { return 1 - p; }
SK_INLINE sk_vec sk_abs(sk_vec x) { return SK_LIBM(fabs)(x); }
SK_INLINE int sk_any_lane(sk_vec condition) { return condition != 0; }
#endif

/* The body of a function that the compiler turns back into one vector instruction. */
#define SK_RETURN_PER_LANE(expression)                                                  \
    sk_vec result = {0};                                                                \
    for (int lane = 0; lane < SK_LANES; lane++) SK_LANE(result, lane) = (expression);   \
    return result

SK_INLINE sk_vec sk_splat(double number) { return (sk_real)number - (sk_vec){0}; }

#if defined(__FMA__) || defined(__aarch64__)
#define SK_HAS_FMA 1
/* a·b + c, rounded once. */
SK_INLINE sk_vec sk_fused(sk_vec a, sk_vec b, sk_vec c) {
    SK_RETURN_PER_LANE(SK_LIBM(fma)(SK_LANE(a, lane), SK_LANE(b, lane), SK_LANE(c, lane)));
}
#else
#define SK_HAS_FMA 0
#endif

SK_INLINE sk_vec sk_less(sk_vec x, sk_vec y) { return SK_CONDITION(x < y); }
SK_INLINE sk_vec sk_less_equal(sk_vec x, sk_vec y) { return SK_CONDITION(x <= y); }
SK_INLINE sk_vec sk_equal(sk_vec x, sk_vec y) { return SK_CONDITION(x == y); }
SK_INLINE sk_vec sk_not_equal(sk_vec x, sk_vec y) { return SK_CONDITION(x != y); }
#define SK_NOWHERE sk_splat(0)
#define SK_EVERYWHERE sk_opposite(SK_NOWHERE)

/* y where either is NaN. */
#define SK_X_IF(relation) SK_LANE(x, lane) relation SK_LANE(y, lane) ? SK_LANE(x, lane) : SK_LANE(y, lane)
SK_INLINE sk_vec sk_if_greater(sk_vec x, sk_vec y) { SK_RETURN_PER_LANE(SK_X_IF(>)); }
SK_INLINE sk_vec sk_if_less(sk_vec x, sk_vec y) { SK_RETURN_PER_LANE(SK_X_IF(<)); }

/* Both propagate NaN. */
SK_INLINE sk_vec sk_max(sk_vec x, sk_vec y) {
    return sk_select(sk_not_equal(x, x), x, sk_if_greater(x, y));
}
SK_INLINE sk_vec sk_min(sk_vec x, sk_vec y) {
    return sk_select(sk_not_equal(x, x), x, sk_if_less(x, y));
}

SK_INLINE sk_bits sk_to_bits(sk_vec x) {
    sk_bits bits;
    memcpy(&bits, &x, sizeof x);
    return bits;
}

SK_INLINE sk_vec sk_from_bits(sk_bits bits) {
    sk_vec x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* Added to a small integer, it leaves that in the lowest bits. */
#define SK_INTEGER_SHIFT sk_splat((double)((sk_integer)1 << SK_FRACTION_BITS))

/* The nearest exponent e for which 2ᵉ and 2⁻ᵉ are both normal numbers. */
SK_INLINE sk_vec sk_clamped_exponent(sk_vec e) {
    const sk_vec limit = sk_splat(SK_BIAS - 1);
    return sk_select(sk_less(limit, e), limit, sk_select(sk_less(e, -limit), -limit, e));
}

/* ⌊log₂|x|⌋, clamped; and 0 for 0. */
SK_INLINE sk_vec sk_exponent(sk_vec x) {
    sk_bits biased = sk_to_bits(sk_abs(x)) >> SK_FRACTION_BITS | sk_to_bits(SK_INTEGER_SHIFT);
    sk_vec e = sk_clamped_exponent(sk_from_bits(biased) - (SK_INTEGER_SHIFT + SK_BIAS));
    return sk_select(sk_equal(x, sk_splat(0)), sk_splat(0), e);
}

/* 2ᵉ for a clamped integer. */
SK_INLINE sk_vec sk_power_of_two(sk_vec e) {
    return sk_from_bits(sk_to_bits(e + (SK_INTEGER_SHIFT + SK_BIAS)) << SK_FRACTION_BITS);
}

#endif
