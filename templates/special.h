/* Calls a function of scipy.special.cython_special for each lane, in double precision. Cython gives
 * each a further argument, and one that has optional arguments a second. */
#ifndef SYMKERN_SPECIAL_H
#define SYMKERN_SPECIAL_H

#include "lanes.h"

typedef void (*sk_pointer)();
#define SK_AS(...) ((double (*)(__VA_ARGS__))function)

SK_OUTLINE sk_vec sk_scipy_of_1(sk_pointer function, sk_vec x) {
    SK_RETURN_PER_LANE(SK_AS(double, int)(SK_LANE(x, lane), 0));
}

SK_OUTLINE sk_vec sk_scipy_of_2(sk_pointer function, sk_vec x, sk_vec y) {
    SK_RETURN_PER_LANE(SK_AS(double, double, int)(SK_LANE(x, lane), SK_LANE(y, lane), 0));
}

SK_OUTLINE sk_vec sk_scipy_of_3(sk_pointer function, sk_vec x, sk_vec y, sk_vec z) {
    SK_RETURN_PER_LANE(SK_AS(double, double, double, int)(SK_LANE(x, lane), SK_LANE(y, lane), SK_LANE(z, lane), 0));
}

/* The time grows with the order, and so that is bounded. */
SK_OUTLINE sk_vec sk_scipy_of_order(sk_pointer function, sk_vec n, sk_vec x) {
    SK_RETURN_PER_LANE(SK_LANE(n, lane) >= 0 && SK_LANE(n, lane) <= 1 << 24
                           ? SK_AS(ptrdiff_t, double, int, void *)(SK_LANE(n, lane), SK_LANE(x, lane), 0, NULL)
                           : NAN);
}

#endif
