/* glibc has had vector variants of exp, log, sin, cos and pow since 2.22, and of the other functions
 * since 2.35. A build for an older one, as conda's and manylinux's are, cannot link to them all.
 * These stand in for them, and use whatever the system that runs the kernel has. */
#include "functions.h"

#if SK_HAS_VARIANTS && __GLIBC__ == 2 && __GLIBC_MINOR__ < 35
#include <dlfcn.h>

typedef struct {
    void *_Atomic address;
    _Atomic int is_known;
} sk_variant;

SK_OUTLINE void sk_look_up(sk_variant *variant, const char *symbol) {
    void *library = dlopen("libmvec.so.1", RTLD_NOW);
    variant->address = library ? dlsym(library, symbol) : NULL;
    variant->is_known = 1;
}

#define SK_TEXT(expanded) #expanded

/* `scalar` is volatile, or GCC would turn the loop into a call of the stand-in itself. */
#define SK_STAND_IN(name, type, symbol, parameters, vectors, numbers)                  \
    type symbol parameters {                                                           \
        static const char text[] = SK_TEXT(symbol);                                    \
        static sk_variant variant;                                                     \
        if (!variant.is_known) sk_look_up(&variant, text);                             \
        type (*const vector) parameters = variant.address;                             \
        if (vector) return vector vectors;                                             \
        __typeof__(SK_LIBM(name)) *volatile scalar = SK_LIBM(name);                    \
        for (size_t at = 0; at < sizeof x / sizeof x[0]; at++) x[at] = scalar numbers; \
        return x;                                                                      \
    }
#define SK_ONE_OPERAND(name, abi, type) \
    SK_STAND_IN(name, type, SK_VARIANT(abi, v_, name), (type x), (x), (x[at]))
#define SK_TWO_OPERANDS(name, abi, type) \
    SK_STAND_IN(name, type, SK_VARIANT(abi, vv_, name), (type x, type y), (x, y), (x[at], y[at]))

typedef sk_real sk_xmm __attribute__((vector_size(16)));
typedef sk_real sk_ymm __attribute__((vector_size(32)));
typedef sk_real sk_zmm __attribute__((vector_size(64)));

/* Along a row, GCC may call any width that its flags allow. */
#if defined(__AVX512F__)
#define SK_WIDER(each, name) each(name, SK_ABI(d, 4, 8), sk_ymm) each(name, SK_ABI(e, 8, 16), sk_zmm)
#elif defined(__AVX2__)
#define SK_WIDER(each, name) each(name, SK_ABI(d, 4, 8), sk_ymm)
#elif defined(__AVX__)
#define SK_WIDER(each, name) each(name, SK_ABI(c, 4, 8), sk_ymm)
#else
#define SK_WIDER(each, name)
#endif
#define SK_EACH_WIDTH(each, name) each(name, SK_ABI(b, 2, 4), sk_xmm) SK_WIDER(each, name)
#define SK_STAND_INS_1(name) SK_EACH_WIDTH(SK_ONE_OPERAND, name)
#define SK_STAND_INS_2(name) SK_EACH_WIDTH(SK_TWO_OPERANDS, name)

SK_EACH_WITH_VARIANTS(SK_STAND_INS_1, SK_STAND_INS_2)
#endif
