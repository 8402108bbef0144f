# Gathers the rows of taken tables, and scatters results into sums that many items have a part in.
#
# A worker holds such results for one short segment. It then waits for that segment's turn, and
# adds them to the sums. So there is one copy of each sum, and its order is that of the items.

cdef extern from "scattering.h" nogil:
    ctypedef struct Blocks "sk_blocks":
        const ptrdiff_t* heights
        const ptrdiff_t* widths
        ptrdiff_t block_rows, block_columns, height, width
        const int64_t* places
        ptrdiff_t places_step, depth
    void copy_rows "sk_copy_rows"(char* to, const char* table, const ptrdiff_t* offsets, ptrdiff_t count, ptrdiff_t bytes)
    void add_rows "sk_add_rows"(char* sums, const ptrdiff_t* offsets, ptrdiff_t count, const double* terms, ptrdiff_t width)
    void add_blocks "sk_add_blocks"(double* sums, Blocks blocks, ptrdiff_t count, double* terms, double* factors)

cdef extern from "<fenv.h>" nogil:
    int FE_INVALID
    int feclearexcept(int)
    int fetestexcept(int)

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef enum:
    YIELDS_BEFORE_SLEEP = 2000  # about a millisecond
    SLEEP_MICROSECONDS = 100


cdef struct Scatter:
    int sums  # among the sweep's arrays: a taken one, or a sparse matrix's entries and then its places
    Py_ssize_t terms, factors  # where they start among the held numbers
    Blocks blocks


cdef list describe_scatters(Sweep* sweep, scattering, tuple shape, Array** spare):
    # Returns what the sweep then points into.
    cdef Memory memory = zeroed(len(scattering.scatters) * sizeof(Scatter)), sizes
    cdef Scatter* scatter = <Scatter*> memory.start
    cdef Blocks* blocks
    cdef Array* sums
    cdef list kept = [memory]
    sweep.scatters, sweep.scatter_count = scatter, len(scattering.scatters)
    sweep.held_numbers, sweep.sum_count = scattering.held_numbers, scattering.sum_count
    for each in scattering.scatters:
        sums, blocks = spare[0], &scatter.blocks
        scatter.sums, scatter.terms, scatter.factors = sums - sweep.passes[0].arrays, each.terms, each.factors
        spare[0] += 1
        if each.places is None:
            operand = each.sums, each.rank, SCATTERED, each.sums.dtype.kind
            describe(sums, operand, shape, &sweep.batch, False, False)
            describe_index(sums, operand, shape, &sweep.batch, False, spare)
        else:
            describe_address(sums, each.sums)
            describe_address(sums + 1, each.places)
            spare[0] += 1
            kept.append(sizes := integers(each.heights + each.widths))
            blocks.block_rows, blocks.block_columns = len(each.heights), len(each.widths)
            blocks.heights, blocks.widths = <ptrdiff_t*> sizes.start, <ptrdiff_t*> sizes.start + blocks.block_rows
            blocks.height, blocks.width, blocks.depth = sum(each.heights), sum(each.widths), each.depth
            blocks.places_step = blocks.block_rows * (1 + blocks.block_columns) * (each.places.shape[0] > 1)
        scatter += 1
    return kept


cdef bint is_plainly_in_range(cnp.ndarray index, uint64_t rows) noexcept:
    # A short cut for the usual kind of index, since NumPy's min and max take several times as long as a small call.
    cdef const uint64_t* entries = <const uint64_t*> cnp.PyArray_DATA(index)
    cdef uint64_t signs = 0
    cdef Py_ssize_t at
    if not (cnp.PyArray_ISSIGNED(index) and cnp.PyArray_ITEMSIZE(index) == 8 and cnp.PyArray_ISCARRAY_RO(index)):
        return False
    for at in range(cnp.PyArray_SIZE(index)):
        signs |= (entries[at] + rows) | (rows - 1 - entries[at])
    return not signs >> 63


cdef const ptrdiff_t* locate(Worker* worker, const Array* array, Py_ssize_t direction, const Tile* tile) noexcept nogil:
    # The offset of each row that a tile of a taken array is made of.
    cdef const Array* index = array + array.index
    cdef Operand bound = bind(worker, index, direction, tile, True)
    cdef const int64_t* rows = <const int64_t*> bound.data
    cdef ptrdiff_t* offsets = <ptrdiff_t*> (worker.workspace + array.offsets)
    cdef Py_ssize_t item, at, start, picks = array.picks, step = bound.step // index.parts
    cdef Py_ssize_t length = array.table_rows, stride = array.table_stride
    if step == picks and array.evenly_spaced and not array.item_stride:
        for at in range(tile.count * picks):
            offsets[at] = row_at(rows[at], length) * stride
        return offsets
    for item in range(tile.count):
        start = offset_of(array, &worker.sweep.batch, tile.first + item)
        for at in range(picks):
            offsets[item * picks + at] = start + row_at(rows[item * step + at], length) * stride
    return offsets


cdef void stage(Worker* worker, const Array* array, Py_ssize_t direction, const Tile* tile) noexcept nogil:
    # Copy a tile of a source to its staging area.
    cdef const Batch* batch = &worker.sweep.batch
    cdef char* data = array.data + direction * array.direction_stride
    cdef char* buffer = worker.workspace + array.buffer
    if not array.index:
        transfer(array, batch, data, tile.first, tile.count, buffer)
        return
    cdef const ptrdiff_t* offsets = locate(worker, array, direction, tile)
    cdef Py_ssize_t at, row_bytes = array.size // array.picks * batch.real_bytes
    if array.packed:
        copy_rows(buffer, data, offsets, tile.count * array.picks, row_bytes)
        return
    for at in range(tile.count * array.picks):
        transfer_run(array, batch.real_bytes, data + offsets[at], 1, buffer + at * row_bytes)


cdef bint scatter_in_turn(Worker* worker, Py_ssize_t segment, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    # Returns False if the sweep has been interrupted.
    cdef Sweep* sweep = worker.sweep
    cdef char* held = worker.workspace + sweep.held_offset
    cdef int at, waits = 0
    if sweep.batch.real_bytes == 4:
        widen(held, sweep.held_numbers)
    while acquire(&sweep.turn) != segment:
        worker.passes_to_check = 0
        if is_interrupted(worker):
            return False
        if waits < YIELDS_BEFORE_SLEEP:
            waits += 1
            sched_yield()
        else:
            usleep(SLEEP_MICROSECONDS)
    # No lane is masked here, so the flag says exactly whether infinite terms have made a NaN.
    feclearexcept(FE_INVALID)
    for at in range(sweep.scatter_count):
        add_to_sum(worker, &sweep.scatters[at], <double*> held, first, stop)
    sweep.made_nan |= fetestexcept(FE_INVALID) != 0
    publish(&sweep.turn, segment + 1)
    return True


cdef void widen(char* numbers, Py_ssize_t count) noexcept nogil:
    # From floats to doubles, in place.
    cdef float narrow
    cdef double wide
    while count:
        count -= 1
        memcpy(&narrow, numbers + 4 * count, 4)
        wide = narrow
        memcpy(numbers + 8 * count, &wide, 8)


cdef void add_to_sum(Worker* worker, const Scatter* scatter, double* held, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Array* sums = &worker.sweep.passes[0].arrays[scatter.sums]
    cdef double* terms = held + scatter.terms
    cdef Blocks blocks = scatter.blocks
    cdef Tile tile = Tile(0, first, 0)
    if not sums.data:
        return
    if not sums.index:
        blocks.places = <const int64_t*> sums[1].data + first * blocks.places_step
        add_blocks(<double*> sums.data, blocks, stop - first, terms, held + scatter.factors)
        return
    while tile.first < stop:
        tile.count = min(worker.sweep.tile_items, stop - tile.first)
        add_rows(sums.data, locate(worker, sums, 0, &tile), tile.count * sums.picks, terms, sums.size // sums.picks)
        terms += tile.count * sums.size
        tile.first += tile.count
