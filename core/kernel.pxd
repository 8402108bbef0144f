# Cython's view of kernel.h, which documents these.

from libc.stdint cimport uint64_t

cdef extern from "kernel.h" nogil:
    ctypedef uint64_t Set "sk_set"
    const int LAST_OPERAND "SK_LAST_OPERAND"
    const Set VALUE "SK_VALUE"
    const Set EVERY_BLOCK "SK_EVERY_BLOCK"
    const Set WATCHED "SK_WATCHED"
    const ptrdiff_t IN_LANES "SK_IN_LANES"
    const ptrdiff_t IN_DOUBLES "SK_IN_DOUBLES"
    const char* CAPSULE_NAME "SK_CAPSULE_NAME"

    ctypedef struct Operand "sk_operand":
        void* data
        ptrdiff_t step

    ctypedef struct Call "sk_call":
        const ptrdiff_t* sizes
        const Operand* sources
        const Operand* results
        void* saved
        ptrdiff_t saved_step
        void* shared
        void* scratch
        void** blas
        Set varying
        Set present
        Set wanted
        bint first
        int live
        const Operand* inputs
        const ptrdiff_t* columns
        ptrdiff_t width
        bint (*is_fault)(void* watcher, ptrdiff_t block, unsigned lanes) noexcept nogil
        void* watcher
        bint overwrites
        void* tape
        ptrdiff_t* patience
        bint (*is_interrupted)(void* watcher) noexcept nogil

    ctypedef int (*Stage "sk_stage")(const Call* call, ptrdiff_t blocks) noexcept nogil

    ctypedef struct Kernel "sk_kernel":
        Stage forward
        Stage jvp
        Stage vjp
