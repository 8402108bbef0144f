# Runs a job without the GIL. A batch is cut into segments, which threads take in any order;
# a segment into chunks, after each of which the lanes' totals are added up in float64; and a
# chunk into tiles, each of which goes through all passes while it is in the cache.

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    int pthread_create(pthread_t*, const void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_join(pthread_t, void**)

cdef extern from * nogil:
    """
    #include <time.h>
    #ifndef CLOCK_MONOTONIC_COARSE
    #define CLOCK_MONOTONIC_COARSE CLOCK_MONOTONIC
    #endif
    #define sk_atomic_add(counter, step) __atomic_fetch_add(counter, step, __ATOMIC_RELAXED)
    #define sk_atomic_read(counter) __atomic_load_n(counter, __ATOMIC_RELAXED)

    static double sk_seconds(void) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
        return now.tv_sec + 1e-9 * now.tv_nsec;
    }

    /* If a handler raises, the exception stays set for the caller to propagate. */
    static int sk_signal_raised(void) {
        PyGILState_STATE state = PyGILState_Ensure();
        int raised = PyErr_CheckSignals() < 0;
        PyGILState_Release(state);
        return raised;
    }
    """
    Py_ssize_t atomic_add "sk_atomic_add"(Py_ssize_t* counter, Py_ssize_t step)
    Py_ssize_t atomic_read "sk_atomic_read"(Py_ssize_t* counter)
    double seconds "sk_seconds"()
    bint signal_raised "sk_signal_raised"()

cdef double SIGNAL_INTERVAL = 0.1

cdef struct Pass:
    Stage stage
    Array* arrays  # the sources, then the results
    int sources, results
    Py_ssize_t directions
    Set present, wanted

cdef struct Job:
    Batch batch
    Call call  # the fields that are the same for every worker
    Pass* passes
    int pass_count, array_count, lanes
    Py_ssize_t segment_items, chunk_items, tile_items
    Py_ssize_t saved_bytes  # of one block
    char* retained  # NULL, or the shared block followed by every saved block
    Py_ssize_t shared_offset, saved_offset, scratch_offset  # in a workspace, after its operands
    Py_ssize_t next_segment, interrupted

cdef struct Worker:
    Job* job
    char* workspace
    pthread_t thread
    bint started, invalid
    double next_signal_check  # 0 unless it is the calling thread


cdef void run_workers(Worker* workers, int count) noexcept nogil:
    # Threads live for one call, so there is no pool to repair after a fork. If one cannot be
    # started, the others take its segments.
    cdef int at
    for at in range(1, count):
        workers[at].started = pthread_create(&workers[at].thread, NULL, work, &workers[at]) == 0
    workers[0].next_signal_check = seconds() + SIGNAL_INTERVAL
    work(&workers[0])
    for at in range(1, count):
        if workers[at].started:
            pthread_join(workers[at].thread, NULL)


cdef void* work(void* argument) noexcept nogil:
    cdef Worker* worker = <Worker*> argument
    cdef Job* job = worker.job
    cdef Call call = job.call
    cdef Py_ssize_t segment, first, stop
    cdef bint replays = job.passes[0].stage != NULL

    call.first = True
    call.scratch = worker.workspace + job.scratch_offset
    call.saved = worker.workspace + job.saved_offset
    call.shared = worker.workspace + job.shared_offset if replays else job.retained
    while True:
        segment = atomic_add(&job.next_segment, 1)
        first = segment * job.segment_items
        stop = min(first + job.segment_items, job.batch.items)
        if first >= stop:
            return NULL
        while first < stop:
            if not run_chunk(worker, &call, segment, first, min(first + job.chunk_items, stop)):
                return NULL
            first += job.chunk_items
        if segment == 0 and replays and job.retained:
            memcpy(job.retained, call.shared, job.saved_bytes)


cdef bint run_chunk(Worker* worker, Call* call, Py_ssize_t segment, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    # Returns False if the job has been interrupted.
    cdef Job* job = worker.job
    cdef Py_ssize_t count, direction
    cdef int at
    add_lane_totals(worker, -1)
    while first < stop:
        # Whole blocks, or the one that is not whole.
        count = min(job.tile_items, stop - first)
        count -= count % job.lanes if count > job.lanes else 0
        call.live = min(count, job.lanes)
        if job.retained:
            call.saved = job.retained + (1 + first // job.lanes) * job.saved_bytes
        for at in range(job.pass_count):
            for direction in range(job.passes[at].directions if job.passes[at].stage else 0):
                if is_interrupted(worker):
                    return False
                run_pass(worker, call, &job.passes[at], direction, segment, first, count)
        call.first = False
        first += count
    add_lane_totals(worker, segment)
    return True


cdef inline bint is_interrupted(Worker* worker) noexcept nogil:
    if worker.next_signal_check and seconds() > worker.next_signal_check:
        worker.next_signal_check = seconds() + SIGNAL_INTERVAL
        atomic_add(&worker.job.interrupted, signal_raised())
    return atomic_read(&worker.job.interrupted)


cdef void run_pass(
    Worker* worker, Call* call, const Pass* current,
    Py_ssize_t direction, Py_ssize_t segment, Py_ssize_t first, Py_ssize_t count,
) noexcept nogil:
    cdef Job* job = worker.job
    cdef Operand* operands = <Operand*> worker.workspace
    cdef const Array* array
    cdef char* data
    cdef char* buffer
    cdef Py_ssize_t spare, item_bytes
    cdef int at

    for at in range(current.sources + current.results):
        array = &current.arrays[at]
        if not array.data:
            operands[at] = Operand(NULL, 0)
            continue
        data, buffer = array.data + direction * array.direction_stride, worker.workspace + array.buffer
        if array.in_place and (array.shared or count >= job.lanes):
            operands[at] = Operand(data + first * array.item_stride, array.item_stride // job.batch.real_bytes)
            continue
        if array.role == TOTAL and array.shared:
            buffer += direction * array.size * job.lanes * job.batch.real_bytes
        operands[at] = Operand(buffer, 0 if array.shared else array.size)
        if array.role == SOURCE and not array.shared:
            transfer(array, &job.batch, data, first, count, buffer)
            # Spare lanes repeat a real item, so that they neither fail nor take longer.
            item_bytes = array.size * job.batch.real_bytes
            for spare in range(count, job.lanes):
                memcpy(buffer + spare * item_bytes, buffer, item_bytes)
        elif array.role == SOURCE and (call.first or array.direction_stride):
            transfer(array, &job.batch, data, 0, 1, buffer)

    call.sources, call.results = operands, operands + current.sources
    call.present, call.wanted = current.present, current.wanted
    worker.invalid |= current.stage(call, (count + job.lanes - 1) // job.lanes) != 0

    for at in range(current.sources, current.sources + current.results):
        array = &current.arrays[at]
        buffer = worker.workspace + array.buffer
        if array.data and operands[at].data == buffer and not array.shared:
            data = array.data + direction * array.direction_stride + segment * array.segment_stride
            transfer(array, &job.batch, data, first, count, buffer)


cdef void add_lane_totals(Worker* worker, Py_ssize_t segment) noexcept nogil:
    # Add the lanes of each shared input's gradient to a segment's partial sum. With -1, clear them.
    cdef Job* job = worker.job
    cdef const Array* array
    cdef double* partial
    cdef char* lanes
    cdef Py_ssize_t direction, entry
    cdef int at, lane, real_bytes = job.batch.real_bytes
    for at in range(job.array_count):
        array = &job.passes[0].arrays[at]
        if not (array.data and array.shared and array.role == TOTAL):
            continue
        lanes = worker.workspace + array.buffer
        if segment < 0:
            memset(lanes, 0, array.directions * array.size * job.lanes * real_bytes)
            continue
        for direction in range(array.directions):
            partial = <double*> (array.data + segment * array.segment_stride + direction * array.direction_stride)
            for entry in range(array.size):
                for lane in range(job.lanes):
                    partial[entry] += read_real(lanes, real_bytes)
                    lanes += real_bytes
