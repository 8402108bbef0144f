# Runs a sweep without the GIL. A batch is cut into segments, which threads take in any order;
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
    #define sk_acquire(counter) __atomic_load_n(counter, __ATOMIC_ACQUIRE)
    #define sk_publish(counter, value) __atomic_store_n(counter, value, __ATOMIC_RELEASE)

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
    Py_ssize_t acquire "sk_acquire"(Py_ssize_t* counter)
    void publish "sk_publish"(Py_ssize_t* counter, Py_ssize_t value)
    double seconds "sk_seconds"()
    bint signal_raised "sk_signal_raised"()

cdef double SIGNAL_INTERVAL = 0.1

cdef enum Status:
    DONE, NAN_IN_SUM, INVALID, INTERRUPTED, NO_MEMORY


cdef struct Pass:
    Stage stage
    Array* arrays  # the sources, then the results
    int first_array, sources, results
    Py_ssize_t directions
    Set present, wanted
    bint is_forward, reverse

cdef struct Recurrence:
    Py_ssize_t steps
    bint sparse  # whether some carry has no derivative, and so a linear stage never writes it
    int carries
    int* inputs  # the position of each carry
    Py_ssize_t* sizes  # and its real numbers


cdef struct Sweep:
    # Some passes over one batch.
    Batch batch
    Call call  # the fields that are the same for every worker
    Pass* passes
    int pass_count, array_count
    int lanes, lanes_shift  # a power of two, and its logarithm: a division would show in a short tile
    Py_ssize_t first, stop  # the items to run: all, but in the search for a bad one
    Py_ssize_t segment_items, chunk_items, tile_items
    Py_ssize_t passes_per_check  # so would reading the clock
    Py_ssize_t saved_bytes  # of one block
    char* retained  # NULL, or the shared block followed by every saved block
    int retained_owner
    bint replays  # whether the forward pass runs; if not, `retained` has what it saves
    int useful_threads
    Py_ssize_t description_bytes, workspace_bytes  # of the passes with their arrays; of one worker
    Py_ssize_t shared_offset, saved_offset, scratch_offset  # in a workspace, after its operands
    Recurrence* recurrence  # NULL for a plain op
    Py_ssize_t tape_offset, tape_bytes, next_segment, interrupted
    Py_ssize_t sum_count  # Segments use the partial sums in rotation, if there are fewer of those.
    const Scatter* scatters
    int scatter_count
    Py_ssize_t held_numbers, held_offset  # the results of one segment that wait to be scattered
    Py_ssize_t turn  # the segment that scatters next
    bint made_nan  # in a scatter

cdef struct Tile:
    Py_ssize_t partial_sum, first, count

cdef struct Suspects:
    # The first bad item is one of these.
    Py_ssize_t first, count

cdef struct Worker:
    Sweep* sweep
    char* workspace
    pthread_t thread
    bint started, invalid
    Suspects suspects  # the first tile with a bad item
    Py_ssize_t faulty  # 1 + the item whose NaN `is_fault` has reported
    double next_signal_check  # 0 unless it is a thread of Python's
    Py_ssize_t passes_to_check
    ptrdiff_t patience  # the work until a loop asks whether to stop
    const Tile* tile
    Py_ssize_t first_held  # the first item of its segment
    # Items whose NaN is not reported: some lanes of the block that starts at this item, or all.
    Py_ssize_t excused_block
    unsigned excused_lanes
    bint all_excused


cdef Status launch(Sweep sweep, int threads, Suspects* suspects) noexcept nogil:
    # Threads live for one call, so there is no pool to repair after a fork. If one cannot be
    # started, the others take its segments.
    cdef size_t size = ALIGNMENT + threads * (sweep.workspace_bytes + sizeof(Worker))
    cdef void* memory = take(&workspace_pool, size)
    cdef char* workspaces = <char*> aligned(<Py_ssize_t> memory)
    cdef Worker* workers = <Worker*> (workspaces + threads * sweep.workspace_bytes)
    cdef Worker* earliest = NULL
    cdef int at
    if not memory:
        return NO_MEMORY
    memset(workers, 0, threads * sizeof(Worker))
    for at in range(threads):
        workers[at].sweep, workers[at].workspace = &sweep, workspaces + at * sweep.workspace_bytes
        workers[at].started = at and pthread_create(&workers[at].thread, NULL, work, &workers[at]) == 0
    if suspects:  # The caller is Python.
        workers[0].next_signal_check = seconds() + SIGNAL_INTERVAL
    work(&workers[0])
    for at in range(threads):
        if workers[at].started:
            pthread_join(workers[at].thread, NULL)
        if workers[at].invalid and not (earliest and earliest.suspects.first < workers[at].suspects.first):
            earliest = &workers[at]
    if earliest and suspects:
        # With its input overwritten, a tile cannot be run again to search it.
        suspects[0] = Suspects(earliest.faulty - 1, 1) if sweep.call.overwrites else earliest.suspects
    give_back(&workspace_pool, memory, size)
    return INTERRUPTED if sweep.interrupted else INVALID if earliest else NAN_IN_SUM if sweep.made_nan else DONE


cdef void* work(void* argument) noexcept nogil:
    cdef Worker* worker = <Worker*> argument
    cdef Sweep* sweep = worker.sweep
    cdef Call call = sweep.call
    cdef Py_ssize_t segment, first, stop

    call.first = True
    call.is_fault, call.watcher = is_fault, worker
    call.is_interrupted, call.patience = stops_loop, &worker.patience
    call.tape = worker.workspace + sweep.tape_offset if sweep.tape_bytes else NULL
    call.varying |= WATCHED
    call.inputs = NULL if sweep.retained or sweep.recurrence else operands_of(worker, sweep.passes)
    call.scratch = worker.workspace + sweep.scratch_offset
    call.saved = worker.workspace + sweep.saved_offset
    call.shared = worker.workspace + sweep.shared_offset if sweep.replays else sweep.retained
    while True:
        segment = atomic_add(&sweep.next_segment, 1)
        first = max(segment * sweep.segment_items, sweep.first)
        stop = min((segment + 1) * sweep.segment_items, sweep.stop)
        if first >= stop:
            return NULL
        worker.first_held = first
        while first < stop:
            if not run_chunk(worker, &call, segment % sweep.sum_count, first, min(first + sweep.chunk_items, stop)):
                return NULL
            first += sweep.chunk_items
        if sweep.scatter_count and not scatter_in_turn(worker, segment, worker.first_held, stop):
            return NULL
        if segment == 0 and sweep.replays and sweep.retained:
            memcpy(sweep.retained, call.shared, sweep.saved_bytes)


cdef bint run_chunk(Worker* worker, Call* call, Py_ssize_t partial_sum, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    # Returns False if the sweep has been interrupted.
    cdef Sweep* sweep = worker.sweep
    cdef Py_ssize_t count, direction
    cdef Tile tile
    cdef int at
    worker.tile = &tile
    add_lane_totals(worker, -1)
    while first < stop:
        # Whole blocks, or the one that is not whole.
        count = min(sweep.tile_items, stop - first)
        count -= count & (sweep.lanes - 1) if count > sweep.lanes else 0
        call.live = min(count, sweep.lanes)
        if sweep.retained:
            call.saved = sweep.retained + (1 + (first >> sweep.lanes_shift)) * sweep.saved_bytes
        tile = Tile(partial_sum, first, count)
        if sweep.recurrence:
            run_recurrence(worker, call, &tile)
        for at in range(not sweep.replays, 0 if sweep.recurrence else sweep.pass_count):
            for direction in range(sweep.passes[at].directions if sweep.passes[at].stage else 0):
                if is_interrupted(worker):
                    return False
                run_pass(worker, call, &sweep.passes[at], direction, &tile)
        if atomic_read(&sweep.interrupted):
            return False
        if worker.invalid and not worker.suspects.count:
            worker.suspects = Suspects(first, count)
        call.first = False
        first += count
    add_lane_totals(worker, partial_sum)
    return True


cdef inline bint is_interrupted(Worker* worker) noexcept nogil:
    if worker.next_signal_check and worker.passes_to_check <= 0:
        worker.passes_to_check = worker.sweep.passes_per_check
        if seconds() > worker.next_signal_check:
            worker.next_signal_check = seconds() + SIGNAL_INTERVAL
            atomic_add(&worker.sweep.interrupted, signal_raised())
    return atomic_read(&worker.sweep.interrupted)


cdef bint stops_loop(void* watcher) noexcept nogil:
    # A loop asks when its patience has run out. Once it must stop, so must every other at once.
    cdef Worker* worker = <Worker*> watcher
    worker.passes_to_check = 0
    cdef bint stops = is_interrupted(worker)
    worker.patience = 0 if stops else TILE_WORK
    return stops


cdef inline Operand* operands_of(Worker* worker, const Pass* current) noexcept nogil:
    return <Operand*> worker.workspace + current.first_array


cdef void run_pass(Worker* worker, Call* call, const Pass* current, Py_ssize_t direction, const Tile* tile) noexcept nogil:
    # A recurrence sets the operands that it keeps in lanes itself.
    cdef Sweep* sweep = worker.sweep
    cdef Operand* operands = operands_of(worker, current)
    cdef const Array* array
    cdef char* buffer
    cdef int at
    for at in range(current.sources + current.results):
        if not current.arrays[at].vectors:
            operands[at] = bind(worker, &current.arrays[at], direction, tile, call.first)

    call.sources, call.results = operands, operands + current.sources
    call.present, call.wanted = current.present, current.wanted
    if current.stage(call, (tile.count + sweep.lanes - 1) >> sweep.lanes_shift):
        worker.invalid = True
    worker.passes_to_check -= 1

    for at in range(current.sources, current.sources + current.results):
        array = &current.arrays[at]
        buffer = worker.workspace + array.buffer
        if operands[at].data != buffer or not array.data or array.shared or array.role == SOURCE:
            continue
        if array.in_place and tile.count == 1:
            memcpy(start_of(worker, array, direction, tile) + tile.first * array.item_stride, buffer, array.size * sweep.batch.real_bytes)
        else:
            transfer(array, &sweep.batch, start_of(worker, array, direction, tile), tile.first, tile.count, buffer)


cdef inline char* start_of(const Worker* worker, const Array* array, Py_ssize_t direction, const Tile* tile) noexcept nogil:
    # Where item 0 is, or for a held result would be.
    cdef Py_ssize_t offset = direction * array.direction_stride
    if array.owner == WORKER:
        return worker.workspace + (worker.sweep.held_offset + array.offset + offset - worker.first_held * array.item_stride)
    return array.data + offset + tile.partial_sum * array.segment_stride


cdef inline Operand bind(Worker* worker, const Array* array, Py_ssize_t direction, const Tile* tile, bint first) noexcept nogil:
    # Where the kernel finds a tile of an array: in place, or in its staging area.
    cdef Sweep* sweep = worker.sweep
    cdef char* data = start_of(worker, array, direction, tile)
    cdef Tile only = Tile(0, 0, 1)
    cdef char* buffer = worker.workspace + array.buffer
    cdef Py_ssize_t spare, item_bytes = array.size * sweep.batch.real_bytes
    if not array.data:
        return Operand(NULL, 0)
    if array.in_place and (array.shared or tile.count >= sweep.lanes):
        return Operand(data + tile.first * array.item_stride, array.step)
    if array.in_place and array.role == SOURCE and tile.count == 1:
        return Operand(data + tile.first * array.item_stride, 0)  # Every lane gets the one item.
    if array.in_doubles:
        return Operand(data, IN_DOUBLES)
    if array.role == TOTAL and array.shared:
        buffer += direction * sweep.lanes * item_bytes
    elif array.role == SOURCE and not array.shared:
        stage(worker, array, direction, tile)
        # Spare lanes repeat a real item, so that they neither fail nor take longer.
        for spare in range(tile.count, sweep.lanes):
            memcpy(buffer + spare * item_bytes, buffer, item_bytes)
    elif array.role == SOURCE and (first or array.directions > 1):
        stage(worker, array, direction, &only)
    return Operand(buffer, 0 if array.shared else array.size)


cdef void add_lane_totals(Worker* worker, Py_ssize_t partial_sum) noexcept nogil:
    # Add the lanes of each shared input's gradient to a partial sum. With -1, clear them.
    cdef Sweep* sweep = worker.sweep
    cdef const Array* array
    cdef double* partial
    cdef double total
    cdef char* lanes
    cdef Py_ssize_t direction, entry
    cdef int at, lane, real_bytes = sweep.batch.real_bytes
    for at in range(sweep.array_count):
        array = &sweep.passes[0].arrays[at]
        if not (array.data and array.shared and array.role == TOTAL) or array.vectors or array.in_doubles:
            continue
        lanes = worker.workspace + array.buffer
        if partial_sum < 0:
            memset(lanes, 0, array.directions * array.size * sweep.lanes * real_bytes)
            continue
        for direction in range(array.directions):
            partial = <double*> (array.data + partial_sum * array.segment_stride + direction * array.direction_stride)
            for entry in range(array.size):
                total = 0
                for lane in range(sweep.lanes):
                    total += read_real(lanes, real_bytes)
                    lanes += real_bytes
                partial[entry] += total
