# Decides whether a NaN in a result is to be reported: it is, unless one of its item's inputs,
# parameters or seeds is not finite. This runs only once there is a NaN.

cdef bint is_fault(void* watcher, ptrdiff_t block, unsigned lanes) noexcept nogil:
    cdef Worker* worker = <Worker*> watcher
    cdef Py_ssize_t lane, first = worker.tile.first + block * worker.sweep.lanes
    if worker.invalid or worker.all_excused:
        return worker.invalid
    # A scan comes here at every step, and would otherwise read its sequences each time.
    if worker.excused_block != first:
        worker.excused_block, worker.excused_lanes = first, 0
    lanes &= ~worker.excused_lanes
    for lane in range(min(worker.sweep.lanes, worker.tile.first + worker.tile.count - first)):
        if not lanes >> lane & 1:
            continue
        if has_finite_sources(worker.sweep, first + lane, False):
            worker.invalid = has_finite_sources(worker.sweep, 0, True)
            worker.all_excused, worker.faulty = not worker.invalid, worker.invalid * (1 + first + lane)
            break
        worker.excused_lanes |= 1u << lane
    return worker.invalid


cdef void watch_lanes(Worker* worker, const Array* array, const char* vectors) noexcept nogil:
    # For a result that a recurrence has kept in lanes, whose earlier values do not count.
    cdef int real_bytes = worker.sweep.batch.real_bytes
    cdef unsigned lanes = 0
    cdef Py_ssize_t at
    if array.wanted_kind == c"i":
        return
    for at in range(array.size * worker.sweep.lanes):
        if isnan(read_real(vectors + at * real_bytes, real_bytes)):
            lanes |= 1u << (at & (worker.sweep.lanes - 1))
    if lanes and is_fault(worker, 0, lanes):
        worker.invalid = True


cdef bint all_are_finite(const Sweep* sweep) noexcept nogil:
    cdef Py_ssize_t item
    for item in range(sweep.batch.items):
        if not has_finite_sources(sweep, item, False):
            return False
    return has_finite_sources(sweep, 0, True)


cdef bint has_finite_sources(const Sweep* sweep, Py_ssize_t item, bint shared) noexcept nogil:
    # Either those that the batch shares, or the item's own.
    cdef const Array* array
    cdef int at
    for at in range(sweep.array_count):
        array = &sweep.passes[0].arrays[at]
        if array.data and array.role == SOURCE and array.shared == shared:
            if not is_finite(array, &sweep.batch, item):
                return False
    return True


cdef bint is_finite(const Array* array, const Batch* batch, Py_ssize_t item) noexcept nogil:
    cdef const Array* index = array + array.index
    cdef Py_ssize_t direction, pick, row
    cdef const char* start
    cdef const char* rows
    for direction in range(array.directions):
        start = array.data + offset_of(array, batch, item) + direction * array.direction_stride
        rows = index.data + offset_of(index, batch, item) + direction * index.direction_stride
        for pick in range(array.picks if array.index else 1):
            row = row_at(read_integer(index, rows + entry_offset(index, pick)), array.table_rows) if array.index else 0
            if not has_finite_entries(array, start + row * array.table_stride):
                return False
    return True


cdef bint has_finite_entries(const Array* array, const char* start) noexcept nogil:
    cdef Py_ssize_t row, column
    cdef const char* entries
    cdef int part
    for row in range(array.matrices * array.rows):
        entries = start + entry_offset(array, row * array.columns)
        for column in range(array.columns):
            for part in range(array.parts):
                if not isfinite(read_number(array, entries + column * array.column_stride, part)):
                    return False
    return True
