# cython: language_level=3, cdivision=True, auto_pickle=False
"""The one compiled driver: it takes arrays of any layout to the kernels of every op."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from kernel cimport CAPSULE_NAME, EVERY_BLOCK, LAST_OPERAND, VALUE, Call, Kernel, Operand, Set, Stage

cnp.import_array()

include "_arrays.pxi"
include "_workers.pxi"

cdef enum:
    ALIGNMENT = 64
    TILE_BYTES = 16384  # leaves room in the first-level cache for the kernel's scratch
    TILE_WORK = 200000  # so that Ctrl-C is noticed promptly
    CHUNK_BLOCKS = 512
    SUMMED_CHUNK_BLOCKS = 64  # few enough additions in a lane for float32 to stay accurate


cdef inline Py_ssize_t aligned(Py_ssize_t size) noexcept:
    return (size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT


cdef inline Set operand_bit(int position) noexcept:
    return <Set> 1 << min(position, LAST_OPERAND)


cdef class Memory:
    """Aligned bytes, not initialised."""

    cdef void* allocation
    cdef char* start

    def __cinit__(self, size_t size):
        self.allocation = PyMem_Malloc(size + ALIGNMENT)
        if not self.allocation:
            raise MemoryError(f"cannot allocate a workspace of {size:,} bytes")
        self.start = <char*> aligned(<Py_ssize_t> self.allocation)

    def __dealloc__(self):
        PyMem_Free(self.allocation)


cdef Memory zeroed(size_t size):
    cdef Memory memory = Memory.__new__(Memory, size)
    memset(memory.start, 0, size)
    return memory


cdef int propagate_exception() except -1:
    return -1


cdef class Launcher:
    """One compiled kernel at given sizes."""

    cdef Kernel kernel
    cdef Memory sizes, blas
    cdef int lanes, real_bytes
    cdef Py_ssize_t saved, scratch, work

    def __init__(self, table, int position, tuple sizes, list blas, int lanes, int real_bytes, saved, scratch, work):
        self.kernel = (<Kernel*> PyCapsule_GetPointer(table, CAPSULE_NAME))[position]
        self.lanes, self.real_bytes = lanes, real_bytes
        self.saved, self.scratch, self.work = saved, scratch, max(1, min(work, TILE_WORK))
        self.sizes, self.blas = Memory(len(sizes) * sizeof(ptrdiff_t)), Memory(len(blas) * sizeof(void*))
        for at, size in enumerate(sizes):
            (<ptrdiff_t*> self.sizes.start)[at] = size
        for at, routine in enumerate(blas):
            (<void**> self.blas.start)[at] = PyCapsule_GetPointer(routine, PyCapsule_GetName(routine))

    def reserve(self, items):
        """Room for what the forward stage saves over a whole batch."""
        return Memory((1 + (items + self.lanes - 1) // self.lanes) * self.saved * self.lanes * self.real_bytes)

    def run(
        self, tuple shape, list passes, Py_ssize_t segment_items, int threads,
        Memory retained=None, bint replay=True,
    ):
        """Run the passes over a batch, and return whether an item was outside the domain.

        A pass is (mode, sources, results, directions), and the first is the forward one. It
        fills `retained`, if given; without `replay` it is skipped and `retained` is read.
        """
        cdef Job job
        cdef Py_ssize_t operands = sum([len(each[1]) + len(each[2]) for each in passes])
        cdef Memory descriptions = zeroed(len(passes) * sizeof(Pass) + operands * sizeof(Array))
        memset(&job, 0, sizeof(Job))
        job.batch.items, job.batch.real_bytes = 1, self.real_bytes
        for length in shape:
            job.batch.items *= <Py_ssize_t> length
            if length != 1:
                job.batch.shape[job.batch.ndim] = length
                job.batch.ndim += 1
        if not job.batch.items:
            return False

        job.array_count = operands
        job.lanes, job.segment_items = self.lanes, segment_items
        job.saved_bytes = self.saved * self.lanes * self.real_bytes
        job.retained = retained.start if retained is not None else NULL
        job.call.sizes, job.call.blas = <ptrdiff_t*> self.sizes.start, <void**> self.blas.start
        job.call.saved_step = self.saved if retained is not None or len(passes) > 1 else 0
        job.passes, job.pass_count = <Pass*> descriptions.start, len(passes)
        self.describe_passes(&job, passes, shape)
        if not replay:
            job.passes[0].stage = NULL
        elif retained is not None:
            job.passes[0].wanted = ~(<Set> 0)
        return self.launch(&job, self.lay_out(&job, operands), threads)

    cdef int describe_passes(self, Job* job, list passes, tuple shape) except -1:
        cdef Array* arrays = <Array*> (job.passes + job.pass_count)
        cdef Pass* forward = job.passes
        cdef Pass* current = job.passes
        cdef int at
        for mode, sources, results, directions in passes:
            current.arrays, current.sources, current.results = arrays, len(sources), len(results)
            current.directions = 1 if directions is None else directions
            for at, operand in enumerate([*sources, *results]):
                if operand is None:
                    continue
                describe(arrays + at, operand, shape, &job.batch, directions is not None)
                if at < current.sources:
                    current.present |= operand_bit(at)
                else:
                    current.wanted |= operand_bit(at - current.sources)
            if mode == "forward":
                current.stage, current.wanted = self.kernel.forward, VALUE if current.wanted else 0
            else:
                current.stage = self.kernel.jvp if mode == "jvp" else self.kernel.vjp
                forward.wanted |= current.present if mode == "jvp" else current.wanted
            arrays += current.sources + current.results
            current += 1

        job.call.varying = EVERY_BLOCK
        for at in range(forward.sources):
            if not forward.arrays[at].shared:
                job.call.varying |= operand_bit(at)
        return 0

    cdef Py_ssize_t lay_out(self, Job* job, Py_ssize_t operands) noexcept:
        # Choose the tile, place everything in one worker's workspace, and return its size.
        cdef Array* arrays = job.passes[0].arrays
        cdef Py_ssize_t at, items, blocks = CHUNK_BLOCKS, size = aligned(operands * sizeof(Operand))
        cdef Py_ssize_t vector_bytes = self.lanes * self.real_bytes
        cdef Py_ssize_t tiled = 0 if job.retained else job.call.saved_step
        for at in range(operands):
            if arrays[at].role == TOTAL:
                blocks = SUMMED_CHUNK_BLOCKS
            if not (arrays[at].in_place or arrays[at].shared):
                tiled += arrays[at].size
        job.chunk_items = blocks * self.lanes
        blocks = min(blocks, TILE_BYTES // max(tiled * vector_bytes, 1), TILE_WORK // self.work)
        blocks = max(1, min(blocks, job.batch.items // self.lanes))
        job.tile_items = blocks * self.lanes

        for at in range(operands):
            if arrays[at].in_place:
                items = self.lanes if job.batch.items % self.lanes and not arrays[at].shared else 0
            elif arrays[at].role == TOTAL and arrays[at].shared:
                items = self.lanes * arrays[at].directions
            else:
                items = self.lanes if arrays[at].shared else job.tile_items
            arrays[at].buffer = size
            size += aligned(items * arrays[at].size * self.real_bytes)
        job.shared_offset = size
        job.saved_offset = job.shared_offset + aligned(job.saved_bytes)
        blocks = 0 if job.retained else blocks if job.call.saved_step else 1
        job.scratch_offset = job.saved_offset + aligned(blocks * job.saved_bytes)
        return job.scratch_offset + aligned(self.scratch * vector_bytes)

    cdef bint launch(self, Job* job, Py_ssize_t workspace_bytes, int threads) except -1:
        cdef Memory workspaces = Memory.__new__(Memory, threads * workspace_bytes)
        cdef Memory records = zeroed(threads * sizeof(Worker))
        cdef Worker* workers = <Worker*> records.start
        cdef int at
        cdef bint invalid = False
        for at in range(threads):
            workers[at].job, workers[at].workspace = job, workspaces.start + at * workspace_bytes
        with nogil:
            run_workers(workers, threads)
        if job.interrupted:
            propagate_exception()
        for at in range(threads):
            invalid |= workers[at].invalid
        return invalid
