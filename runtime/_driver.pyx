# cython: language_level=3, cdivision=True, auto_pickle=False, freethreading_compatible=True
"""The one compiled driver: it takes arrays of any layout to the kernels of every op."""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport Py_TYPE
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer, PyCapsule_New
from cpython.ref cimport Py_INCREF
from libc.math cimport isfinite, isnan
from libc.stdint cimport INT64_MIN, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memmove, memset, strcpy
from posix.unistd cimport usleep

from kernel cimport CAPSULE_NAME, EVERY_BLOCK, IN_DOUBLES, IN_LANES, LAST_OPERAND, VALUE, WATCHED, Call, Kernel, Operand, Set, Stage

import numpy as np

from symkern.core.interface import Mode
from symkern.runtime.taken import Taken

cnp.import_array()

include "_arrays.pxi"
include "_pools.pxi"
include "_workers.pxi"
include "_scattering.pxi"
include "_nans.pxi"
include "_recurrence.pxi"
include "_jobs.pxi"
include "_calls.pxi"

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
    cdef Py_ssize_t saved, scratch, tape, work
    cdef tuple tables, table_gradients

    def __init__(
        self, table, int position, joined, tuple sizes, list blas, int lanes, int real_bytes, saved, scratch, tape,
        work, tuple tables, tuple table_gradients,
    ):
        cdef Kernel* kernels = <Kernel*> PyCapsule_GetPointer(table, CAPSULE_NAME)
        self.kernel = kernels[position]
        if joined is not None:
            self.joined = kernels[<int> joined]
        self.lanes, self.real_bytes, self.tables, self.table_gradients = lanes, real_bytes, tables, table_gradients
        self.saved, self.scratch, self.tape, self.work = saved, scratch, tape, max(1, min(work, TILE_WORK))
        self.sizes, self.blas = integers(sizes), Memory(len(blas) * sizeof(void*))
        for at, routine in enumerate(blas):
            (<void**> self.blas.start)[at] = PyCapsule_GetPointer(routine, PyCapsule_GetName(routine))

    def retained_bytes(self, items):
        """For what the forward stage saves over a whole batch."""
        return ALIGNMENT + (1 + (items + self.lanes - 1) // self.lanes) * self.saved * self.lanes * self.real_bytes

    def prepare(
        self, tuple shape, list passes, Py_ssize_t segment_items, int useful_threads,
        retained, tuple recurrence, tuple columns, scattering,
    ):
        """These passes over a batch that is not empty.

        A pass is (mode, sources, results, directions), and the first is the forward one. Alone, it
        fills `retained`, if given; with others it is skipped, and they read that.
        A recurrence is (steps, the sequence inputs, each carry's input and real numbers, sparse).
        `columns` is for a kernel that writes Jacobians: each input's first or -1, and the width.
        `scattering` is None, or says where the results that the workers hold are added.
        """
        cdef PreparedSweep prepared = PreparedSweep.__new__(PreparedSweep)
        cdef Sweep* sweep = &prepared.sweep
        operands = [operand for each in passes for operand in (*each[1], *each[2])]
        # After the passes' own arrays come their indices, and two for each scatter.
        sweep.array_count = len(operands) + sum([bool(each and each[0].rows) for each in operands])
        sweep.array_count += 2 * len(scattering.scatters) if scattering else 0
        sweep.description_bytes = len(passes) * sizeof(Pass) + sweep.array_count * sizeof(Array)
        cdef Memory descriptions = zeroed(sweep.description_bytes)
        prepared.kept = [self, descriptions, passes]
        describe_batch(&sweep.batch, shape, self.real_bytes)
        sweep.stop, sweep.segment_items, sweep.useful_threads = sweep.batch.items, segment_items, useful_threads
        sweep.lanes, sweep.lanes_shift = self.lanes, (<object> self.lanes).bit_length() - 1
        sweep.saved_bytes = self.saved * self.lanes * self.real_bytes
        sweep.retained_owner = NOBODY if retained is None else retained.owner
        sweep.replays = retained is None or len(passes) == 1
        sweep.call.sizes, sweep.call.blas = <ptrdiff_t*> self.sizes.start, <void**> self.blas.start
        sweep.call.saved_step = self.saved if retained is not None or len(passes) > 1 else 0
        sweep.passes, sweep.pass_count = <Pass*> descriptions.start, len(passes)
        cdef Array* spare = <Array*> (sweep.passes + sweep.pass_count)
        for at in range(sweep.array_count):
            spare[<int> at].owner = NOBODY
        spare += <int> len(operands)
        self.describe_passes(sweep, passes, shape, recurrence, &spare)
        sweep.sum_count = sweep.batch.items
        if scattering:
            prepared.kept += describe_scatters(sweep, scattering, shape, &spare)
        if recurrence is not None:
            prepared.kept.append(describe_recurrence(sweep, recurrence))
        if columns is not None:
            prepared.kept.append(describe_columns(sweep, columns))
        if retained is not None and sweep.replays:
            sweep.passes[0].wanted = ~(<Set> 0)
        elif sweep.replays and len(passes) == 2 and passes[1][3] is None and recurrence is None:
            self.join_passes(sweep)
        if any([each[0] is Mode.VJP for each in passes]):
            prepared.tape_bytes = sweep.tape_bytes = self.tape * self.lanes * self.real_bytes
        prepared.workspace_bytes = sweep.workspace_bytes = self.lay_out(sweep)
        return prepared

    cdef int describe_passes(self, Sweep* sweep, list passes, tuple shape, tuple recurrence, Array** spare) except -1:
        cdef Array* arrays = <Array*> (sweep.passes + sweep.pass_count)
        cdef Pass* forward = sweep.passes
        cdef Pass* current = sweep.passes
        cdef int at, position
        cdef bint of_input, is_table, timed = False
        for mode, sources, results, directions in passes:
            current.arrays, current.sources, current.results = arrays, len(sources), len(results)
            current.first_array = arrays - forward.arrays
            current.directions = 1 if directions is None else directions
            current.is_forward, current.reverse = mode is Mode.FORWARD, mode is Mode.VJP
            for at, operand in enumerate([*sources, *results]):
                if operand is None:
                    continue
                position = at if at < current.sources else at - current.sources
                of_input = (at < current.sources) != current.reverse
                if recurrence is not None:
                    timed = position in recurrence[1] if of_input else position >= len(recurrence[2])
                describe(arrays + at, operand, shape, &sweep.batch, directions is not None, timed)
                describe_index(arrays + at, operand, shape, &sweep.batch, timed, spare)
                if arrays[at].role == TOTAL:
                    is_table = arrays[at].in_doubles = arrays[at].shared and position in self.table_gradients
                else:
                    is_table = arrays[at].shared and of_input and position in self.tables
                arrays[at].vectors = recurrence is not None and not (timed or is_table)
                if at < current.sources:
                    current.present |= operand_bit(position)
                else:
                    current.wanted |= operand_bit(position)
            if current.is_forward:
                current.stage, current.wanted = self.kernel.forward, VALUE if current.wanted else 0
            else:  # A kernel of second order has its hvp in the jvp's place.
                current.stage = self.kernel.vjp if current.reverse else self.kernel.jvp
                forward.wanted |= current.wanted if current.reverse else current.present
            arrays += current.sources + current.results
            current += 1
        sweep.call.varying = EVERY_BLOCK
        for at in range(forward.sources):
            if not forward.arrays[at].shared:
                sweep.call.varying |= operand_bit(at)
        return 0

    cdef void join_passes(self, Sweep* sweep) noexcept:
        cdef Pass* forward = sweep.passes
        cdef Pass* linear = sweep.passes + 1
        cdef Stage both = self.joined.vjp if linear.reverse else self.joined.jvp
        if both:
            forward.stage, forward.present, linear.stage = both, linear.present, NULL
            forward.results += linear.sources + linear.results
            sweep.call.saved_step = 0

    cdef Py_ssize_t lay_out(self, Sweep* sweep) noexcept:
        # Choose the tile, place everything in one worker's workspace, and return its size.
        cdef Array* arrays = sweep.passes[0].arrays
        cdef Py_ssize_t at, items, blocks = CHUNK_BLOCKS, size = aligned(sweep.array_count * sizeof(Operand))
        cdef Py_ssize_t vector_bytes = self.lanes * self.real_bytes
        cdef bint retains = sweep.retained_owner != NOBODY
        cdef Py_ssize_t tiled = 0 if retains else sweep.call.saved_step
        for at in range(sweep.array_count):
            if arrays[at].role == TOTAL and not arrays[at].in_doubles:
                blocks = SUMMED_CHUNK_BLOCKS
            if not (arrays[at].in_place or arrays[at].shared):
                tiled += arrays[at].size
        sweep.chunk_items = blocks * self.lanes
        blocks = min(blocks, TILE_BYTES // max(tiled * vector_bytes, 1), TILE_WORK // self.work)
        blocks = 1 if sweep.recurrence or sweep.tape_bytes else max(1, min(blocks, sweep.batch.items // self.lanes))
        sweep.tile_items = blocks * self.lanes
        sweep.passes_per_check = TILE_WORK // (self.work * blocks)
        for at in range(sweep.array_count):
            if arrays[at].vectors:
                arrays[at].vectors, items = size, self.lanes
                size += aligned(arrays[at].size * vector_bytes)
            elif arrays[at].in_place:
                items = self.lanes if self.lanes > 1 and not arrays[at].shared else 0  # for a partial block
            elif arrays[at].role == SCATTERED:
                items = 0
            elif arrays[at].role == TOTAL and arrays[at].shared:
                items = 0 if arrays[at].in_doubles else self.lanes * arrays[at].directions
            else:
                items = 1 if arrays[at].shared else sweep.tile_items
            arrays[at].buffer = size
            arrays[at].offsets = size = size + aligned(items * arrays[at].size * self.real_bytes)
            items = sweep.tile_items if arrays[at].role == SCATTERED else items
            size += aligned(items * arrays[at].picks * sizeof(ptrdiff_t))
        sweep.held_offset = size
        size += aligned(sweep.held_numbers * sizeof(double))
        size = lay_out_sums(sweep, size) if sweep.recurrence else size
        sweep.tape_offset = size
        size += sweep.tape_bytes
        for at in range(sweep.recurrence.carries if sweep.recurrence and sweep.passes[sweep.pass_count - 1].reverse else 0):
            size += sweep.recurrence.steps * sweep.recurrence.sizes[at] * vector_bytes
        sweep.shared_offset = aligned(size)
        sweep.saved_offset = sweep.shared_offset + aligned(sweep.saved_bytes)
        blocks = blocks if sweep.call.saved_step and not retains else 1
        sweep.scratch_offset = sweep.saved_offset + aligned(blocks * sweep.saved_bytes)
        return sweep.scratch_offset + aligned(self.scratch * vector_bytes)


cdef Memory describe_recurrence(Sweep* sweep, tuple given):
    # Carries take part in every pass, whether or not the caller has an array for them.
    steps, sequences, carries, sparse = given
    cdef Memory memory = zeroed(sizeof(Recurrence) + len(carries) * (sizeof(Py_ssize_t) + sizeof(int)))
    cdef Recurrence* recurrence = <Recurrence*> memory.start
    cdef Pass* current
    cdef int at, carry, source, result
    recurrence.steps, recurrence.carries, recurrence.sparse = steps, len(carries), sparse
    recurrence.sizes = <Py_ssize_t*> (recurrence + 1)
    recurrence.inputs = <int*> (recurrence.sizes + recurrence.carries)
    sweep.recurrence, sweep.call.varying = recurrence, EVERY_BLOCK
    for at in sequences:
        sweep.call.varying |= operand_bit(at)
    for carry in range(recurrence.carries):
        recurrence.inputs[carry], recurrence.sizes[carry] = carries[carry]
        sweep.call.varying |= operand_bit(recurrence.inputs[carry])
        for at in range(sweep.pass_count):
            current = &sweep.passes[at]
            source, result = ends_of(sweep, current, carry)
            current.arrays[source].vectors = current.arrays[result].vectors = True
            current.arrays[source].size = current.arrays[result].size = recurrence.sizes[carry]
            if at:
                current.present |= operand_bit(source)
                current.wanted |= operand_bit(result - current.sources)
                sweep.passes[0].wanted |= operand_bit(recurrence.inputs[carry])
    return memory


cdef Memory describe_columns(Sweep* sweep, tuple given):
    starts, sweep.call.width = given
    cdef Memory memory = integers(starts)
    sweep.call.columns = <ptrdiff_t*> memory.start
    for at, start in enumerate(starts):
        if start >= 0:
            sweep.passes[0].wanted |= operand_bit(at)
    return memory
