# Decides whether a NaN in a result is to be reported: it is, unless one of its item's inputs,
# parameters or seeds is not finite. But for the look at sums, this runs only once there is a NaN.

cdef bint is_fault(void* watcher, ptrdiff_t block, unsigned lanes) noexcept nogil:
    cdef Worker* worker = <Worker*> watcher
    cdef Py_ssize_t lane, first = worker.tile.first + block * worker.job.lanes
    if worker.invalid or worker.all_excused:
        return worker.invalid
    # A scan comes here at every step, and would otherwise read its sequences each time.
    if worker.excused_block != first:
        worker.excused_block, worker.excused_lanes = first, 0
    lanes &= ~worker.excused_lanes
    for lane in range(min(worker.job.lanes, worker.tile.first + worker.tile.count - first)):
        if not lanes >> lane & 1:
            continue
        if has_finite_sources(worker.job, first + lane, False):
            worker.invalid = has_finite_sources(worker.job, 0, True)
            worker.all_excused = not worker.invalid
            break
        worker.excused_lanes |= 1u << lane
    return worker.invalid


cdef void watch_lanes(Worker* worker, const Array* array, const char* vectors) noexcept nogil:
    # For a result that a recurrence has kept in lanes, whose earlier values do not count.
    cdef int real_bytes = worker.job.batch.real_bytes
    cdef unsigned lanes = 0
    cdef Py_ssize_t at
    for at in range(array.size * worker.job.lanes):
        if isnan(read_real(vectors + at * real_bytes, real_bytes)):
            lanes |= 1u << (at & (worker.job.lanes - 1))
    if lanes and is_fault(worker, 0, lanes):
        worker.invalid = True


cdef bint sums_make_nan(const Job* job) noexcept nogil:
    # Infinite gradients of opposite signs do, though no item has a NaN of its own.
    cdef const Array* array
    cdef Py_ssize_t item
    cdef int at
    for at in range(job.array_count):
        array = &job.passes[0].arrays[at]
        if array.data and array.role == TOTAL and total_has_nan(job, array):
            for item in range(job.batch.items):
                if not has_finite_sources(job, item, False):
                    return False
            return has_finite_sources(job, 0, True)
    return False


cdef bint total_has_nan(const Job* job, const Array* array) noexcept nogil:
    cdef Py_ssize_t direction, entry, segment, segments = (job.batch.items - 1) // job.segment_items + 1
    cdef Py_ssize_t entries = array.size if array.shared else array.segment_stride // <Py_ssize_t> sizeof(double)
    cdef const char* start
    cdef double total
    for direction in range(array.directions if array.shared else 1):
        start = array.data + direction * array.direction_stride
        for entry in range(entries):
            total = 0
            for segment in range(segments):
                total += (<const double*> (start + segment * array.segment_stride))[entry]
            if isnan(total):
                return True
    return False


cdef bint has_finite_sources(const Job* job, Py_ssize_t item, bint shared) noexcept nogil:
    # Either those that the batch shares, or the item's own.
    cdef const Array* array
    cdef int at
    for at in range(job.array_count):
        array = &job.passes[0].arrays[at]
        if array.data and array.role == SOURCE and array.shared == shared:
            if not is_finite(array, array.data + offset_of(array, &job.batch, item)):
                return False
    return True


cdef bint is_finite(const Array* array, const char* item) noexcept nogil:
    cdef Py_ssize_t direction, row, column
    cdef const char* start
    cdef int part
    for direction in range(array.directions):
        for row in range(array.rows):
            start = item + direction * array.direction_stride + row * array.row_stride
            for column in range(array.columns):
                for part in range(array.parts):
                    if not isfinite(read_number(array, start + column * array.column_stride, part)):
                        return False
    return True
