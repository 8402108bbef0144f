# Serves stepwise.py.
#
# Runs an op's stages along a time axis, for one block of sequences. What has no time axis stays
# in lanes throughout, so a step's carries go to the next without being transposed. The vjp keeps
# the carries of every step on a tape, and repeats each step's forward stage on the way back.

cdef enum:
    SUMMED_STEPS = 64  # few enough additions for a constant's gradient in float32 to stay accurate


cdef void run_recurrence(Worker* worker, Call* call, const Tile* tile) noexcept nogil:
    cdef Sweep* sweep = worker.sweep
    cdef const Recurrence* recurrence = sweep.recurrence
    cdef Pass forward = sweep.passes[0]
    cdef const Pass* linear = &sweep.passes[1] if sweep.pass_count > 1 else NULL
    cdef bint reverse = linear and linear.reverse
    cdef Py_ssize_t step
    enter_lanes(worker, &forward, tile)
    if linear:
        enter_lanes(worker, linear, tile)

    forward.wanted = VALUE if reverse else forward.wanted | VALUE
    for step in range(recurrence.steps):
        if step % 8 == 0 and is_interrupted(worker):
            return
        call.first = step == 0
        if reverse:
            use_tape(worker, step, True)
        run_pass(worker, call, &forward, step, tile)
        pass_carries_on(worker, &forward)
        if linear and not reverse:
            run_pass(worker, call, linear, step, tile)
            pass_carries_on(worker, linear)
    leave_lanes(worker, &forward, tile)

    forward.wanted, forward.results = sweep.passes[0].wanted & ~VALUE, 0
    for step in range(recurrence.steps - 1 if reverse else -1, -1, -1):
        if step % 8 == 0 and is_interrupted(worker):
            return
        call.first = step == recurrence.steps - 1
        use_tape(worker, step, False)
        run_pass(worker, call, &forward, step, tile)
        run_pass(worker, call, linear, step, tile)
        pass_carries_on(worker, linear)
        if step % SUMMED_STEPS == 0:
            add_to_sums(worker, linear, step)
    if linear:
        leave_lanes(worker, linear, tile)


cdef inline (int, int) ends_of(const Sweep* sweep, const Pass* current, int carry) noexcept nogil:
    # Among a pass's operands: the source that a carry enters by, and the result that it leaves by.
    if current.reverse:
        return carry, current.sources + sweep.recurrence.inputs[carry]
    return sweep.recurrence.inputs[carry], current.sources + carry


cdef void pass_carries_on(Worker* worker, const Pass* current) noexcept nogil:
    cdef Sweep* sweep = worker.sweep
    cdef Operand* operands = operands_of(worker, current)
    cdef int carry, source, result
    for carry in range(sweep.recurrence.carries):
        source, result = ends_of(sweep, current, carry)
        operands[source].data, operands[result].data = operands[result].data, operands[source].data
        if sweep.recurrence.sparse and not current.is_forward:
            memset(operands[result].data, 0, sweep.recurrence.sizes[carry] * sweep.lanes * sweep.batch.real_bytes)


cdef Py_ssize_t lay_out_sums(Sweep* sweep, Py_ssize_t size) noexcept:
    # Place the double-precision sums of the constants' gradients after `size`, and return their end.
    cdef Pass* last = &sweep.passes[sweep.pass_count - 1]
    cdef int at, carry
    if not (last.reverse and sweep.batch.real_bytes == 4 and sweep.recurrence.steps > SUMMED_STEPS):
        return size
    for at in range(last.sources, last.sources + last.results):
        for carry in range(sweep.recurrence.carries):
            if ends_of(sweep, last, carry)[1] == at:
                break
        else:
            if last.arrays[at].vectors:
                last.arrays[at].sums = size
                size += aligned(last.arrays[at].size * sweep.lanes * sizeof(double))
    return size


cdef void add_to_sums(Worker* worker, const Pass* current, Py_ssize_t step) noexcept nogil:
    # Move what the lanes have added up into those sums, and after step 0 the whole back.
    cdef float* lanes
    cdef double* sums
    cdef Py_ssize_t entry
    cdef int at
    for at in range(current.sources, current.sources + current.results):
        if not current.arrays[at].sums:
            continue
        lanes = <float*> (worker.workspace + current.arrays[at].vectors)
        sums = <double*> (worker.workspace + current.arrays[at].sums)
        for entry in range(current.arrays[at].size * worker.sweep.lanes):
            sums[entry] += lanes[entry]
            lanes[entry] = 0 if step else <float> sums[entry]


cdef void use_tape(Worker* worker, Py_ssize_t step, bint writing) noexcept nogil:
    cdef Sweep* sweep = worker.sweep
    cdef Operand* operands = operands_of(worker, sweep.passes)
    cdef char* tape = worker.workspace + sweep.tape_offset
    cdef Py_ssize_t size
    cdef int carry, source
    for carry in range(sweep.recurrence.carries):
        source = sweep.recurrence.inputs[carry]
        size = sweep.recurrence.sizes[carry] * sweep.lanes * sweep.batch.real_bytes
        if writing:
            memcpy(tape + step * size, operands[source].data, size)
        else:
            operands[source].data = tape + step * size
        tape += sweep.recurrence.steps * size


cdef void enter_lanes(Worker* worker, const Pass* current, const Tile* tile) noexcept nogil:
    # Sources are transposed into lanes. Results start at zero, and a constant's gradient adds up.
    cdef Sweep* sweep = worker.sweep
    cdef Operand* operands = operands_of(worker, current)
    cdef const Array* array
    cdef int at, carry
    for at in range(current.sources + current.results):
        array = &current.arrays[at]
        if not array.vectors:
            continue
        operands[at] = Operand(worker.workspace + array.vectors, IN_LANES if at < current.sources else 0)
        if array.data and at < current.sources:
            stage(worker, array, 0, tile)
            transpose(worker, array, <char*> operands[at].data, tile.count)
        else:
            memset(operands[at].data, 0, array.size * sweep.lanes * sweep.batch.real_bytes)
        if array.sums:
            memset(worker.workspace + array.sums, 0, array.size * sweep.lanes * sizeof(double))
    for carry in range(sweep.recurrence.carries):
        operands[ends_of(sweep, current, carry)[1]].step = IN_LANES


cdef void leave_lanes(Worker* worker, const Pass* current, const Tile* tile) noexcept nogil:
    cdef Sweep* sweep = worker.sweep
    cdef Operand* operands = operands_of(worker, current)
    cdef const Array* array
    cdef int at, carry, source, result
    for carry in range(sweep.recurrence.carries):
        source, result = ends_of(sweep, current, carry)
        operands[result].data = operands[source].data  # It has been passed on.
    for at in range(current.sources, current.sources + current.results):
        array = &current.arrays[at]
        if array.data and array.vectors:
            watch_lanes(worker, array, <char*> operands[at].data)
            transpose(worker, array, <char*> operands[at].data, tile.count)
            transfer(array, &sweep.batch, start_of(worker, array, 0, tile), tile.first, tile.count, worker.workspace + array.buffer)


cdef void transpose(Worker* worker, const Array* array, char* vectors, Py_ssize_t count) noexcept nogil:
    # Between an array's staging area and its vectors. Spare lanes repeat the first item.
    cdef Py_ssize_t entry, lane, lanes = worker.sweep.lanes, real_bytes = worker.sweep.batch.real_bytes
    cdef Py_ssize_t unit = 8 if array.wanted_kind == c"i" else real_bytes, size = array.size * real_bytes // unit
    cdef char* staged
    cdef char* in_lane
    for lane in range(lanes if array.role == SOURCE else count):
        for entry in range(size):
            staged = worker.workspace + array.buffer + ((lane if lane < count else 0) * size + entry) * unit
            in_lane = vectors + (entry * lanes + lane) * unit
            if array.role != SOURCE:
                staged, in_lane = in_lane, staged
            if unit == 4:
                memcpy(in_lane, staged, 4)
            else:
                memcpy(in_lane, staged, 8)
