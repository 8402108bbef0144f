/* The vector type that kernels compute in: one batch item in each lane.
 *
 * Cython is told that `vec` is a double, so its ordinary arithmetic compiles to
 * vector instructions. This header holds what has no operator. The build defines
 *   SK_SINGLE  1 for float32, 0 for float64
 *   SK_LANES   the lanes in a vector; with 1, `vec` is a plain number
 */
#ifndef SYMKERN_LANES_H
#define SYMKERN_LANES_H

#include <float.h>
#include <math.h>

#include "kernel.h"

#define SK_INLINE static inline __attribute__((always_inline))
#define SK_OUTLINE static __attribute__((noinline, unused))
/* Routines are specialised by inlining, so `cdef inline` must be more than a hint. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#define SK_PASTE_(a, b) a##b
#define SK_PASTE(a, b) SK_PASTE_(a, b)

#if SK_SINGLE
typedef float sk_real;
typedef int32_t sk_integer;
#define SK_LIBM(name) name##f
#else
typedef double sk_real;
typedef int64_t sk_integer;
#define SK_LIBM(name) name
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define SK_REGISTERS 32
#else
#define SK_REGISTERS 16
#endif

/* A condition is a `vec` too, so that it can be kept wherever a number can. */
#if SK_LANES > 1
typedef sk_real sk_vec __attribute__((vector_size(SK_LANES * sizeof(sk_real))));
typedef sk_integer sk_bits __attribute__((vector_size(sizeof(sk_vec))));
#define SK_LANE(vector, lane) (vector)[lane]
#define SK_CONDITION(test) ((sk_vec)(test))

SK_INLINE sk_vec sk_select(sk_vec condition, sk_vec a, sk_vec b) {
    return (sk_vec)(((sk_bits)condition & (sk_bits)a) | (~(sk_bits)condition & (sk_bits)b));
}
SK_INLINE sk_vec sk_both(sk_vec p, sk_vec q) { return (sk_vec)((sk_bits)p & (sk_bits)q); }
SK_INLINE sk_vec sk_either(sk_vec p, sk_vec q) { return (sk_vec)((sk_bits)p | (sk_bits)q); }
SK_INLINE sk_vec sk_opposite(sk_vec p) { return (sk_vec)~(sk_bits)p; }
SK_INLINE sk_vec sk_abs(sk_vec x) { return (sk_vec)((sk_bits)x & ~(sk_bits)(-(sk_vec){0})); }
SK_INLINE int sk_any_lane(sk_vec condition) {
    sk_integer any = 0;
    for (int lane = 0; lane < SK_LANES; lane++) any |= ((sk_bits)condition)[lane];
    return any != 0;
}
#else
typedef sk_real sk_vec;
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

SK_INLINE sk_vec sk_less(sk_vec x, sk_vec y) { return SK_CONDITION(x < y); }
SK_INLINE sk_vec sk_less_equal(sk_vec x, sk_vec y) { return SK_CONDITION(x <= y); }
SK_INLINE sk_vec sk_equal(sk_vec x, sk_vec y) { return SK_CONDITION(x == y); }
SK_INLINE sk_vec sk_not_equal(sk_vec x, sk_vec y) { return SK_CONDITION(x != y); }
#define SK_NOWHERE sk_splat(0)
#define SK_EVERYWHERE sk_opposite(SK_NOWHERE)

/* Both propagate NaN. */
SK_INLINE sk_vec sk_max(sk_vec x, sk_vec y) {
    return sk_select(sk_either(sk_less(y, x), sk_not_equal(x, x)), x, y);
}
SK_INLINE sk_vec sk_min(sk_vec x, sk_vec y) {
    return sk_select(sk_either(sk_less(x, y), sk_not_equal(x, x)), x, y);
}

#endif
