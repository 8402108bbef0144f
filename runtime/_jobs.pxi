# A job is all the work of one call, planned for the layouts of its arrays but not for their
# addresses. `execute` is the one way to run it, from Python or from compiled code.

cdef enum:
    SUMMED_AT_ONCE = 128  # real numbers


cdef struct Total:
    # A result that is summed over the batch, from a partial sum in double precision for each
    # segment. With no segments it is made zero before the sweeps, which may scatter into it.
    Array result
    Batch entries
    Py_ssize_t segments, offset


cdef struct Steps:
    # What `execute` reads of a Job. Only the last sweep may have partial sums.
    const Sweep** sweeps
    const Total* totals
    int sweep_count, total_count
    Py_ssize_t description_bytes, partial_bytes


cdef Status execute(const Steps* job, char** addresses, int threads, Suspects* suspects) noexcept nogil:
    # `suspects` has a place for each sweep. Without it, nothing here needs Python.
    cdef size_t size = job.description_bytes + job.partial_bytes
    cdef char* memory = <char*> take(&workspace_pool, size)
    cdef char* partial = memory + job.description_bytes
    cdef Status status = DONE, own
    cdef Sweep sweep
    cdef int at
    if not memory:
        return NO_MEMORY
    memset(partial, 0, job.partial_bytes)
    for at in range(job.total_count):
        if not job.totals[at].segments:
            clear(&job.totals[at], addresses)
    for at in range(job.sweep_count):
        if status <= INVALID:
            point_at(&sweep, job.sweeps[at], addresses, memory, partial)
            own = launch(sweep, min(threads, sweep.useful_threads), suspects + at if suspects else NULL)
            status = max(status, own)
    for at in range(job.total_count):
        if job.totals[at].segments and add_up(&job.totals[at], partial, addresses):
            status = max(status, NAN_IN_SUM)
    # Infinite gradients of opposite signs make a NaN, though no item has one of its own.
    if status == NAN_IN_SUM:
        status = INVALID if all_are_finite(&sweep) else DONE
    give_back(&workspace_pool, memory, size)
    return status


cdef int execute_outside_python(const Steps* job, char** addresses, int threads) noexcept nogil:
    return execute(job, addresses, threads, NULL) == NO_MEMORY


cdef void point_at(Sweep* sweep, const Sweep* planned, char** addresses, char* memory, char* partial) noexcept nogil:
    # Make a copy with addresses, whose passes are in `memory`. Other threads may run the job too.
    cdef Array* arrays = <Array*> (<Pass*> memory + planned.pass_count)
    cdef int at
    sweep[0] = planned[0]
    sweep.passes = <Pass*> memcpy(memory, planned.passes, planned.description_bytes)
    for at in range(sweep.pass_count):
        sweep.passes[at].arrays = arrays + sweep.passes[at].first_array
    for at in range(sweep.array_count):
        if arrays[at].owner != NOBODY:
            # A held result's address is the worker's own, and `data` then only says that it is there.
            arrays[at].data = (partial if arrays[at].owner < 0 else addresses[arrays[at].owner]) + arrays[at].offset
    cdef char* output = arrays[sweep.passes[0].sources].data  # Only a sole one can be an input.
    for at in range(sweep.passes[0].sources if output else 0):
        sweep.call.overwrites |= arrays[at].data == output
    if sweep.retained_owner != NOBODY:
        sweep.retained = <char*> aligned(<Py_ssize_t> addresses[sweep.retained_owner])


cdef void clear(const Total* total, char** addresses) noexcept nogil:
    cdef const Array* result = &total.result
    if result.evenly_spaced and result.item_stride == result.entry_bytes:
        memset(addresses[result.owner], 0, total.entries.items * result.entry_bytes)
    else:
        add_up(total, NULL, addresses)


cdef bint add_up(const Total* total, const char* partial, char** addresses) noexcept nogil:
    # In the order of the segments, so that the thread count does not show. Returns whether NaN is among the sums.
    cdef const double* terms = <const double*> (partial + total.offset) if partial else NULL
    cdef double[SUMMED_AT_ONCE] sums, staged
    cdef int parts = total.result.parts, real_bytes = total.entries.real_bytes
    cdef Py_ssize_t segment, at, count, first = 0, size = total.entries.items * parts
    cdef bint has_nan = False
    while first < size:
        count = min(<Py_ssize_t> SUMMED_AT_ONCE, size - first)
        memset(sums, 0, count * sizeof(double))
        for segment in range(total.segments):
            for at in range(count):
                sums[at] += terms[segment * size + first + at]
        for at in range(count):
            has_nan |= isnan(sums[at])
            write_real(<char*> staged + at * real_bytes, real_bytes, sums[at])
        transfer(&total.result, &total.entries, addresses[total.result.owner], first // parts, count // parts, <char*> staged)
        first += count
    return has_nan


cdef int is_invalid(Status status) except -1:
    if status == NO_MEMORY:
        raise MemoryError("cannot allocate a kernel's workspace")
    return -1 if status == INTERRUPTED else status == INVALID  # A signal handler has raised.


cdef class PreparedSweep:
    cdef Sweep sweep
    cdef list kept  # all that the sweep points into
    cdef readonly Py_ssize_t workspace_bytes, tape_bytes

    def limit_threads(self, int most):
        self.sweep.useful_threads = min(self.sweep.useful_threads, most)


cdef class Job:
    """The owners of addresses are the arguments, the indices of those at the positions `taken`,
    and then the results that are not None.

    A sweep comes with the batch of the caller's items, and how many of its own make one of those.
    A total is a result's Layout, its segments, and where their partial sums start.
    """

    cdef Steps steps
    cdef list sweeps, results
    cdef tuple taken
    cdef Memory memory
    cdef readonly int useful_threads

    def __init__(self, list sweeps, list totals, Py_ssize_t partial_bytes, list results, tuple taken):
        cdef PreparedSweep prepared
        self.sweeps, self.results, self.taken, self.useful_threads = sweeps, results, taken, 1
        self.memory = zeroed(len(totals) * sizeof(Total) + len(sweeps) * sizeof(Sweep*))
        cdef Total* own = <Total*> self.memory.start
        self.steps = Steps(<const Sweep**> (own + <Py_ssize_t> len(totals)), own, len(sweeps), len(totals), 0, partial_bytes)
        for at, (prepared, _, _) in enumerate(sweeps):
            self.steps.sweeps[at] = &prepared.sweep
            self.steps.description_bytes = max(self.steps.description_bytes, prepared.sweep.description_bytes)
            self.useful_threads = max(self.useful_threads, prepared.sweep.useful_threads)
        for result, own.segments, own.offset in totals:
            parts = 1 + (result.dtype.kind == "c")
            describe_batch(&own.entries, result.shape, result.dtype.itemsize // parts)
            describe(&own.result, (result, 0, RESULT, result.dtype.kind), result.shape, &own.entries, False, False)
            own += 1

    cpdef list run(self, caller, request, tuple arguments, out):
        """On arguments and `out` arrays of the layouts that it was planned for."""
        cdef list results = list(out) if out else [None] * len(self.results)
        cdef Py_ssize_t at, count = len(arguments) + len(self.taken) + len(results), sweeps = self.steps.sweep_count
        cdef Memory memory = zeroed(count * (sizeof(char*) + sizeof(double)) + sweeps * sizeof(Suspects))
        cdef double* numbers = <double*> memory.start
        cdef char** addresses = <char**> (numbers + count)
        cdef Suspects* suspects = <Suspects*> (addresses + count)
        cdef int threads = min(self.useful_threads, caller.thread_limit()) if self.useful_threads > 1 else 1
        cdef Status status
        for at, argument in enumerate(arguments):
            if cnp.PyArray_Check(argument):
                addresses[at] = cnp.PyArray_BYTES(argument)
            elif type(argument) is Taken:
                addresses[at] = cnp.PyArray_BYTES(argument.table)
            elif argument is not None:
                numbers[at], addresses[at] = argument, <char*> &numbers[at]
        count = len(arguments)
        for at in self.taken:
            index = arguments[at].index
            if not is_plainly_in_range(index, len(arguments[at].table)):
                caller.require_in_range(at, arguments[at])
            addresses[count] = cnp.PyArray_BYTES(index)
            count += 1
        for at, planned in enumerate(self.results):
            if planned is not None:
                if results[at] is None:
                    results[at] = allocate((<tuple> planned)[0], (<tuple> planned)[1])
                addresses[count] = cnp.PyArray_BYTES(results[at])
                count += 1
        with nogil:
            status = execute(&self.steps, addresses, threads, suspects)
        if is_invalid(status) and np.geterr()["invalid"] != "ignore":
            caller.report(request, self.bad_items(addresses, suspects))
        return results

    def entry_point(self):
        """For compiled callers: the addresses of ``int f(job, char** addresses, int threads)``,
        which is nonzero if memory ran out, and of its job. That lives as long as this does."""
        return <size_t> execute_outside_python, <size_t> &self.steps

    cdef list bad_items(self, char** addresses, const Suspects* suspects):
        # For each sweep that has one: the first one's position, and the batch.
        return [
            (self.search(self.steps.sweeps[at], addresses, suspects[at]) // repeats, batch)
            for at, (_, batch, repeats) in enumerate(self.sweeps)
            if suspects[at].count and suspects[at].first >= 0
        ]

    cdef Py_ssize_t search(self, const Sweep* planned, char** addresses, Suspects suspects) except -1:
        # A stage says only that some item is bad, so halve the suspects by running them again.
        # That writes the same results, adds to partial sums that nobody reads, and scatters nothing.
        cdef Memory memory = Memory(self.steps.description_bytes + self.steps.partial_bytes)
        cdef Suspects unused
        cdef Status status
        cdef Sweep sweep
        point_at(&sweep, planned, addresses, memory.start, memory.start + self.steps.description_bytes)
        sweep.next_segment, sweep.scatter_count = suspects.first // sweep.segment_items, 0
        if sweep.retained:  # It is in whole blocks.
            sweep.retained, sweep.replays, sweep.tile_items = NULL, True, sweep.lanes
        while suspects.count > 1:
            sweep.first, sweep.stop = suspects.first, suspects.first + suspects.count // 2
            with nogil:
                status = launch(sweep, 1, &unused)
            if is_invalid(status):
                suspects.count //= 2
            else:
                suspects = Suspects(sweep.stop, suspects.count - suspects.count // 2)
        return suspects.first
