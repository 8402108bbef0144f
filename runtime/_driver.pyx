# cython: language_level=3, cdivision=True, auto_pickle=False
"""The one compiled driver: it takes arrays of any layout to the kernels of every op."""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport Py_TYPE
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from cpython.ref cimport Py_INCREF
from libc.math cimport isfinite, isnan
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from kernel cimport CAPSULE_NAME, EVERY_BLOCK, IN_LANES, LAST_OPERAND, VALUE, WATCHED, Call, Kernel, Operand, Set, Stage

cdef extern from *:
    """
    #include <stdlib.h>

    /* glibc returns freed memory to the system above a threshold, which rises to the largest
     * block ever freed. Below it, faulting fresh pages in for each call's results takes longer
     * than most kernels. Freeing one large block raises it, as dropping one large array would. */
    static void sk_keep_freed_pages(void) {
        void *volatile block = malloc(16 << 20);
        free(block);
    }
    """
    void keep_freed_pages "sk_keep_freed_pages"()

cdef extern from "Python.h" nogil:
    void* PyMem_RawMalloc(size_t size)
    void PyMem_RawFree(void* memory)

cnp.import_array()
keep_freed_pages()

include "_arrays.pxi"
include "_workers.pxi"
include "_nans.pxi"
include "_recurrence.pxi"
include "_shortcuts.pxi"

cdef enum:
    ALIGNMENT = 64
    TILE_BYTES = 16384  # leaves room in the first-level cache for the kernel's scratch
    TILE_WORK = 200000  # so that Ctrl-C is noticed promptly
    CHUNK_BLOCKS = 8192
    SUMMED_CHUNK_BLOCKS = 64  # few enough additions in a lane for float32 to stay accurate


cdef inline Py_ssize_t aligned(Py_ssize_t size) noexcept nogil:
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


cdef Memory integers(tuple values):
    cdef Memory memory = Memory(len(values) * sizeof(ptrdiff_t))
    for at, value in enumerate(values):
        (<ptrdiff_t*> memory.start)[at] = value
    return memory


cdef class Launcher:
    """One compiled kernel at given sizes."""

    cdef Kernel kernel, joined
    cdef Memory sizes, blas
    cdef int lanes, real_bytes
    cdef Py_ssize_t saved, scratch, work

    def __init__(
        self, table, int position, joined, tuple sizes, list blas, int lanes, int real_bytes, saved, scratch, work
    ):
        cdef Kernel* kernels = <Kernel*> PyCapsule_GetPointer(table, CAPSULE_NAME)
        self.kernel = kernels[position]
        if joined is not None:
            self.joined = kernels[<int> joined]
        self.lanes, self.real_bytes = lanes, real_bytes
        self.saved, self.scratch, self.work = saved, scratch, max(1, min(work, TILE_WORK))
        self.sizes, self.blas = integers(sizes), Memory(len(blas) * sizeof(void*))
        for at, routine in enumerate(blas):
            (<void**> self.blas.start)[at] = PyCapsule_GetPointer(routine, PyCapsule_GetName(routine))

    def reserve(self, items):
        """Room for what the forward stage saves over a whole batch."""
        return Memory((1 + (items + self.lanes - 1) // self.lanes) * self.saved * self.lanes * self.real_bytes)

    def prepare(
        self, tuple shape, list passes, Py_ssize_t segment_items,
        Memory retained=None, bint replay=True, tuple recurrence=None, tuple columns=None,
    ):
        """The Run of these passes over a batch that is not empty.

        A pass is (mode, sources, results, directions), and the first is the forward one. It
        fills `retained`, if given; without `replay` it is skipped and `retained` is read.
        A recurrence is (steps, the sequence inputs, each carry's input and real numbers, sparse).
        `columns` is for a kernel that writes Jacobians: each input's first or -1, and the width.
        """
        cdef Run run = Run.__new__(Run)
        cdef Job* job = &run.job
        job.array_count = sum([len(each[1]) + len(each[2]) for each in passes])
        run.description_bytes = len(passes) * sizeof(Pass) + job.array_count * sizeof(Array)
        run.descriptions, run.kept = zeroed(run.description_bytes), [self, retained]
        job.batch.items, job.batch.real_bytes = 1, self.real_bytes
        for length in shape:
            job.batch.items *= <Py_ssize_t> length
            if length != 1:
                job.batch.shape[job.batch.ndim] = length
                job.batch.ndim += 1
        job.lanes, job.segment_items = self.lanes, segment_items
        job.lanes_shift = (<object> self.lanes).bit_length() - 1
        job.saved_bytes = self.saved * self.lanes * self.real_bytes
        job.retained = retained.start if retained is not None else NULL
        job.call.sizes, job.call.blas = <ptrdiff_t*> self.sizes.start, <void**> self.blas.start
        job.call.saved_step = self.saved if retained is not None or len(passes) > 1 else 0
        job.passes, job.pass_count = <Pass*> run.descriptions.start, len(passes)
        self.describe_passes(job, passes, shape, recurrence)
        if recurrence is not None:
            run.kept.append(describe_recurrence(job, recurrence))
        if columns is not None:
            run.kept.append(describe_columns(job, columns))
        if not replay:
            job.passes[0].stage = NULL
        elif retained is not None:
            job.passes[0].wanted = ~(<Set> 0)
        elif len(passes) == 2 and passes[1][3] is None and recurrence is None:
            self.join_passes(job)
        run.workspace_bytes = self.lay_out(job)
        return run

    cdef int describe_passes(self, Job* job, list passes, tuple shape, tuple recurrence) except -1:
        cdef Array* arrays = <Array*> (job.passes + job.pass_count)
        cdef Pass* forward = job.passes
        cdef Pass* current = job.passes
        cdef int at, position
        cdef bint timed = False
        for mode, sources, results, directions in passes:
            current.arrays, current.sources, current.results = arrays, len(sources), len(results)
            current.first_array = arrays - forward.arrays
            current.directions = 1 if directions is None else directions
            current.is_forward, current.reverse = mode == "forward", mode == "vjp"
            for at, operand in enumerate([*sources, *results]):
                if operand is None:
                    continue
                position = at if at < current.sources else at - current.sources
                if recurrence is not None:
                    of_input = (at < current.sources) != current.reverse
                    timed = position in recurrence[1] if of_input else position >= len(recurrence[2])
                    arrays[at].vectors = not timed
                describe(arrays + at, operand, shape, &job.batch, directions is not None, timed)
                if at < current.sources:
                    current.present |= operand_bit(position)
                else:
                    current.wanted |= operand_bit(position)
            if current.is_forward:
                current.stage, current.wanted = self.kernel.forward, VALUE if current.wanted else 0
            else:
                current.stage = self.kernel.vjp if current.reverse else self.kernel.jvp
                forward.wanted |= current.wanted if current.reverse else current.present
            arrays += current.sources + current.results
            current += 1
        job.call.varying = EVERY_BLOCK
        cdef char* output = forward.arrays[forward.sources].data  # Only a sole one can be an input.
        for at in range(forward.sources):
            if not forward.arrays[at].shared:
                job.call.varying |= operand_bit(at)
            if output and forward.arrays[at].data == output:
                job.call.overwrites = True
        return 0

    cdef void join_passes(self, Job* job) noexcept:
        cdef Pass* forward = job.passes
        cdef Pass* linear = job.passes + 1
        cdef Stage both = self.joined.vjp if linear.reverse else self.joined.jvp
        if both:
            forward.stage, forward.present, linear.stage = both, linear.present, NULL
            forward.results += linear.sources + linear.results
            job.call.saved_step = 0

    cdef Py_ssize_t lay_out(self, Job* job) noexcept:
        # Choose the tile, place everything in one worker's workspace, and return its size.
        cdef Array* arrays = job.passes[0].arrays
        cdef Py_ssize_t at, items, blocks = CHUNK_BLOCKS, size = aligned(job.array_count * sizeof(Operand))
        cdef Py_ssize_t vector_bytes = self.lanes * self.real_bytes
        cdef Py_ssize_t tiled = 0 if job.retained else job.call.saved_step
        for at in range(job.array_count):
            if arrays[at].role == TOTAL:
                blocks = SUMMED_CHUNK_BLOCKS
            if not (arrays[at].in_place or arrays[at].shared):
                tiled += arrays[at].size
        job.chunk_items = blocks * self.lanes
        blocks = min(blocks, TILE_BYTES // max(tiled * vector_bytes, 1), TILE_WORK // self.work)
        blocks = 1 if job.recurrence else max(1, min(blocks, job.batch.items // self.lanes))
        job.tile_items = blocks * self.lanes
        job.passes_per_check = TILE_WORK // (self.work * blocks)
        for at in range(job.array_count):
            if arrays[at].vectors:
                arrays[at].vectors, items = size, self.lanes
                size += aligned(arrays[at].size * vector_bytes)
            elif arrays[at].in_place:
                items = self.lanes if job.batch.items % self.lanes and not arrays[at].shared else 0
            elif arrays[at].role == TOTAL and arrays[at].shared:
                items = self.lanes * arrays[at].directions
            else:
                items = self.lanes if arrays[at].shared else job.tile_items
            arrays[at].buffer = size
            size += aligned(items * arrays[at].size * self.real_bytes)
        size = lay_out_sums(job, size) if job.recurrence else size
        job.tape_offset = size
        for at in range(job.recurrence.carries if job.recurrence and job.passes[job.pass_count - 1].reverse else 0):
            size += job.recurrence.steps * job.recurrence.sizes[at] * vector_bytes
        job.shared_offset = aligned(size)
        job.saved_offset = job.shared_offset + aligned(job.saved_bytes)
        blocks = 0 if job.retained else blocks if job.call.saved_step else 1
        job.scratch_offset = job.saved_offset + aligned(blocks * job.saved_bytes)
        return job.scratch_offset + aligned(self.scratch * vector_bytes)


cdef Memory describe_recurrence(Job* job, tuple given):
    # Carries take part in every pass, whether or not the caller has an array for them.
    steps, sequences, carries, sparse = given
    cdef Memory memory = zeroed(sizeof(Recurrence) + len(carries) * (sizeof(Py_ssize_t) + sizeof(int)))
    cdef Recurrence* recurrence = <Recurrence*> memory.start
    cdef Pass* current
    cdef int at, carry, source, result
    recurrence.steps, recurrence.carries, recurrence.sparse = steps, len(carries), sparse
    recurrence.sizes = <Py_ssize_t*> (recurrence + 1)
    recurrence.inputs = <int*> (recurrence.sizes + recurrence.carries)
    job.recurrence, job.call.varying = recurrence, EVERY_BLOCK
    for at in sequences:
        job.call.varying |= operand_bit(at)
    for carry in range(recurrence.carries):
        recurrence.inputs[carry], recurrence.sizes[carry] = carries[carry]
        job.call.varying |= operand_bit(recurrence.inputs[carry])
        for at in range(job.pass_count):
            current = &job.passes[at]
            source, result = ends_of(job, current, carry)
            current.arrays[source].vectors = current.arrays[result].vectors = True
            current.arrays[source].size = current.arrays[result].size = recurrence.sizes[carry]
            if at:
                current.present |= operand_bit(source)
                current.wanted |= operand_bit(result - current.sources)
                job.passes[0].wanted |= operand_bit(recurrence.inputs[carry])
    return memory


cdef Memory describe_columns(Job* job, tuple given):
    starts, job.call.width = given
    cdef Memory memory = integers(starts)
    job.call.columns = <ptrdiff_t*> memory.start
    for at, start in enumerate(starts):
        if start >= 0:
            job.passes[0].wanted |= operand_bit(at)
    return memory


cdef class Run:
    """A job that is ready to start."""

    cdef Job job
    cdef Memory descriptions
    cdef list kept  # all that the job points into, but for the arrays
    cdef Py_ssize_t description_bytes
    cdef readonly Py_ssize_t workspace_bytes

    def start(self, int threads):
        """Returns whether an item was outside the domain, or finite sources gave a NaN."""
        cdef Status status
        with nogil:
            status = launch(self.job, self.workspace_bytes, threads, True)
        return is_invalid(status)


cdef Status launch(Job job, Py_ssize_t workspace_bytes, int threads, bint interruptible) noexcept nogil:
    cdef void* memory = PyMem_RawMalloc(ALIGNMENT + threads * (workspace_bytes + sizeof(Worker)))
    cdef char* workspaces = <char*> aligned(<Py_ssize_t> memory)
    cdef Worker* workers = <Worker*> (workspaces + threads * workspace_bytes)
    cdef Status status = DONE
    cdef int at
    if not memory:
        return NO_MEMORY
    memset(workers, 0, threads * sizeof(Worker))
    for at in range(threads):
        workers[at].job, workers[at].workspace = &job, workspaces + at * workspace_bytes
    if interruptible:
        workers[0].next_signal_check = seconds() + SIGNAL_INTERVAL
    run_workers(workers, threads)
    for at in range(threads):
        if workers[at].invalid:
            status = INVALID
    PyMem_RawFree(memory)
    if job.interrupted:
        return INTERRUPTED
    return INVALID if status == INVALID or sums_make_nan(&job) else DONE


cdef int is_invalid(Status status) except -1:
    if status == NO_MEMORY:
        raise MemoryError("cannot allocate a kernel's workspace")
    return -1 if status == INTERRUPTED else status == INVALID  # A signal handler has raised.
