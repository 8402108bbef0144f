/* The functions of blocks.h that are compiled once for all modules. */
#include "blocks.h"

SK_MOVES(extern, sk_shared_read, sk_shared_write, sk_read, sk_write)

sk_vec sk_load_one(const sk_call *call, int position, ptrdiff_t block) {
    sk_vec value;
    sk_read(&value, call, position, block, 1);
    return value;
}

int sk_store_one(sk_vec value, const sk_call *call, int position, ptrdiff_t block) {
    return sk_write(&value, call, position, block, 1);
}

int sk_review_packed(int status, const sk_call *call, ptrdiff_t blocks, sk_set results) {
    if (status & 1 || !status) return status & 1;
    for (const sk_operand *result = call->results; results; result++, results >>= 1)
        for (ptrdiff_t block = 0; results & 1 && result->data && block < blocks; block++) {
            const sk_vec value = ((const sk_scalars *)result->data)[block];
            if (sk_watch(&value, call, block, 1)) return 1;
        }
    return 0;
}
