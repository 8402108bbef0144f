# Keeps some freed blocks for later calls. An allocator may hand a large block back to the system,
# and faulting fresh pages in for each call then takes several times as long as most kernels.
#
# A block is always resized to what is asked for, which keeps its pages. So an array holds no more
# than it needs, and a sanitizer knows where it ends.

cdef extern from * nogil:
    """
    #define sk_try_lock(flag) (!__atomic_test_and_set(flag, __ATOMIC_ACQUIRE))
    #define sk_unlock(flag) __atomic_clear(flag, __ATOMIC_RELEASE)
    """
    bint try_lock "sk_try_lock"(char* flag)
    void unlock "sk_unlock"(char* flag)

    void* PyMem_RawRealloc(void* memory, size_t size)
    void PyMem_RawFree(void* memory)

    ctypedef struct Allocator "PyDataMemAllocator":
        void* ctx
        void* (*malloc)(void* ctx, size_t size) noexcept nogil
        void* (*realloc)(void* ctx, void* memory, size_t size) noexcept nogil
        void (*free)(void* ctx, void* memory, size_t size) noexcept nogil

    ctypedef struct Handler "PyDataMem_Handler":
        char* name
        Allocator allocator

cdef extern from *:
    void* default_handler "PyDataMem_DefaultHandler"
    object get_handler "PyDataMem_GetHandler"()
    object set_handler "PyDataMem_SetHandler"(object handler)
    object new_array "PyArray_Empty"(int ndim, cnp.npy_intp* shape, cnp.dtype dtype, int fortran)

cdef enum:
    LEAST_POOLED_BYTES = 64 << 10  # Allocators keep smaller blocks themselves.
    POOLED_BLOCKS = 32

cdef struct Block:
    void* start
    size_t size

cdef struct Pool:
    Allocator source
    size_t most_bytes, held_bytes
    Block[POOLED_BLOCKS] blocks  # the oldest first
    int count
    # Whoever finds the lock taken does without the pool. Nobody waits, so a fork cannot deadlock.
    char lock


cdef inline bint is_pooled(const Pool* pool, size_t size) noexcept nogil:
    return LEAST_POOLED_BYTES <= size <= pool.most_bytes // 2


cdef void* take(Pool* pool, size_t size) noexcept nogil:
    cdef Block block = Block(NULL, 0)
    cdef int at, nearest = -1
    cdef size_t gap, least_gap = size // 2
    if is_pooled(pool, size) and try_lock(&pool.lock):
        for at in range(pool.count):
            gap = max(pool.blocks[at].size, size) - min(pool.blocks[at].size, size)
            if gap <= least_gap:
                nearest, least_gap = at, gap
        if nearest >= 0:
            block = remove(pool, nearest)
        unlock(&pool.lock)
    if not block.start:
        return pool.source.malloc(pool.source.ctx, size)
    cdef void* resized = pool.source.realloc(pool.source.ctx, block.start, size)
    if not resized:
        release(pool, block)
    return resized


cdef void give_back(Pool* pool, void* start, size_t size) noexcept nogil:
    if not (is_pooled(pool, size) and try_lock(&pool.lock)):
        release(pool, Block(start, size))
        return
    while pool.count == POOLED_BLOCKS or pool.held_bytes + size > pool.most_bytes:
        release(pool, remove(pool, 0))
    pool.blocks[pool.count] = Block(start, size)
    pool.count += 1
    pool.held_bytes += size
    unlock(&pool.lock)


cdef Block remove(Pool* pool, int at) noexcept nogil:
    cdef Block block = pool.blocks[at]
    pool.count -= 1
    pool.held_bytes -= block.size
    memmove(&pool.blocks[at], &pool.blocks[at] + 1, (pool.count - at) * sizeof(Block))
    return block


cdef inline void release(const Pool* pool, Block block) noexcept nogil:
    pool.source.free(pool.source.ctx, block.start, block.size)


# Workspaces have a pool of their own, since NumPy's allocator is only for Python's threads.

cdef void* raw_malloc(void* ctx, size_t size) noexcept nogil:
    return PyMem_RawRealloc(NULL, size)


cdef void* raw_realloc(void* ctx, void* start, size_t size) noexcept nogil:
    return PyMem_RawRealloc(start, size)


cdef void raw_free(void* ctx, void* start, size_t size) noexcept nogil:
    PyMem_RawFree(start)


cdef Pool workspace_pool
workspace_pool.source.malloc, workspace_pool.source.realloc = raw_malloc, raw_realloc
workspace_pool.source.free, workspace_pool.most_bytes = raw_free, 128 << 20


# A result is an ordinary array that owns its data. NumPy frees that through the handler which
# allocated it: here a copy of its own, with the pool in front.

cdef void* result_malloc(void* ctx, size_t size) noexcept nogil:
    return take(&result_pool, size)


cdef void result_free(void* ctx, void* start, size_t size) noexcept nogil:
    give_back(&result_pool, start, size)


cdef Pool result_pool
cdef object NUMPY_HANDLER = <object> default_handler
cdef Handler handler = (<Handler*> PyCapsule_GetPointer(NUMPY_HANDLER, "mem_handler"))[0]
result_pool.source, result_pool.most_bytes = handler.allocator, 64 << 20
handler.allocator.malloc, handler.allocator.free = result_malloc, result_free
strcpy(handler.name, "symkern")
cdef object POOL_HANDLER = PyCapsule_New(&handler, "mem_handler", NULL)


cpdef object allocate(tuple lengths, cnp.dtype dtype):
    """As ``np.empty``, for a shape that has been checked."""
    cdef cnp.npy_intp[MAX_AXES] shape
    cdef size_t size = dtype.itemsize
    cdef int axis, ndim = len(lengths)
    for axis in range(ndim):
        shape[axis] = lengths[axis]
        size *= shape[axis]
    # The handler is a context variable, so no other thread sees this. A caller's own one stays.
    cdef bint pooled = is_pooled(&result_pool, size) and get_handler() is NUMPY_HANDLER
    if pooled:
        set_handler(POOL_HANDLER)
    try:
        Py_INCREF(dtype)  # NumPy takes over a reference.
        return new_array(ndim, shape, dtype, False)
    finally:
        if pooled:
            set_handler(NUMPY_HANDLER)
