# Repeats a call without Python. Checking and planning depend only on the arguments' layouts, so
# a call with the same layouts as an earlier one runs that one's job on other addresses.

cdef enum:
    KEY_WORDS = 256
    MOST_SHORTCUTS = 64


cdef extern from *:
    cdef object new_array "PyArray_Empty"(int ndim, cnp.npy_intp* shape, cnp.dtype dtype, int fortran)


cdef object layout_key(tuple arguments):
    # None unless each is an array that the driver reads as it is, a plain number, or None.
    cdef Py_ssize_t[KEY_WORDS] words
    cdef int axis, count = 0
    cdef cnp.ndarray array
    for argument in arguments:
        if count > KEY_WORDS - 2 * MAX_AXES - 1:
            return None
        if type(argument) is cnp.ndarray:
            array = <cnp.ndarray> argument
            words[count] = (
                (cnp.PyArray_TYPE(array) << 16) + (array.ndim << 8)
                + (cnp.PyArray_ISNOTSWAPPED(array) << 1) + cnp.PyArray_ISALIGNED(array)
            )
            for axis in range(array.ndim):
                words[count + 1], words[count + 2] = array.shape[axis], array.strides[axis]
                count += 2
        elif argument is None or is_number(argument):
            words[count] = -<Py_ssize_t> Py_TYPE(argument)
        else:
            return None
        count += 1
    return PyBytes_FromStringAndSize(<char*> words, count * sizeof(Py_ssize_t))


cdef bint is_number(value) noexcept:
    cdef int overflow = 0
    if type(value) is int:
        PyLong_AsLongAndOverflow(value, &overflow)
        return not overflow
    return type(value) is float or type(value) is FLOAT64


cdef object FLOAT64 = __import__("numpy").float64


cdef struct Link:
    # An operand's address, as an offset from that of an argument, a parameter or a result.
    int operand, owner
    Py_ssize_t offset


cdef struct Total:
    # A result that is summed over the batch: each segment adds its share up in double precision.
    int owner
    Py_ssize_t segments, size


cdef struct Plan:
    Job job
    Py_ssize_t description_bytes, workspace_bytes, partial_sums
    const Link* links
    const Total* totals
    int link_count, total_count


cdef Status follow(const Plan* plan, char** addresses, int threads, bint interruptible) noexcept nogil:
    cdef Job job = plan.job
    cdef char* memory = <char*> PyMem_RawMalloc(plan.description_bytes + plan.partial_sums * sizeof(double))
    cdef Array* arrays = <Array*> (<Pass*> memory + job.pass_count)
    cdef double* partial = <double*> (memory + plan.description_bytes)
    cdef const Total* total
    cdef Py_ssize_t at, entry, segment
    cdef Status status
    if not memory:
        return NO_MEMORY
    job.passes = <Pass*> memcpy(memory, job.passes, plan.description_bytes)
    for at in range(job.pass_count):
        job.passes[at].arrays = arrays + job.passes[at].first_array
    memset(partial, 0, plan.partial_sums * sizeof(double))
    for at in range(plan.link_count):
        arrays[plan.links[at].operand].data = (
            <char*> partial if plan.links[at].owner < 0 else addresses[plan.links[at].owner]
        ) + plan.links[at].offset

    status = launch(job, plan.workspace_bytes, threads, interruptible)

    for at in range(plan.total_count):
        total = &plan.totals[at]
        for segment in range(1, total.segments):
            for entry in range(total.size):
                partial[entry] += partial[segment * total.size + entry]
        for entry in range(total.size):
            if job.batch.real_bytes == 4:
                (<float*> addresses[total.owner])[entry] = <float> partial[entry]
            else:
                (<double*> addresses[total.owner])[entry] = partial[entry]
        partial += total.segments * total.size
    PyMem_RawFree(memory)
    return status


cdef int follow_outside_python(const Plan* plan, char** addresses, int threads) noexcept nogil:
    return follow(plan, addresses, threads, False) == NO_MEMORY


cdef class Shortcut:
    """An earlier call's job, and how to point it at another call's arrays.

    The owners of addresses are the arguments, the parameters and the results that are not None.
    A link to the owner -1 is to the partial sums of the totals, which follow each other.
    """

    cdef Plan plan
    cdef list results, kept
    cdef readonly int useful_threads

    def __init__(self, Run run, int useful_threads, list links, list totals, list results, list constants):
        cdef Memory memory = Memory(len(links) * sizeof(Link) + len(totals) * sizeof(Total))
        cdef Link* own_links = <Link*> memory.start
        cdef Total* own_totals = <Total*> (own_links + <Py_ssize_t> len(links))
        self.useful_threads, self.results, self.kept = useful_threads, results, [run, memory, constants]
        for at, (operand, owner, offset) in enumerate(links):
            own_links[at] = Link(operand, owner, offset)
        for at, (owner, segments, size) in enumerate(totals):
            own_totals[at] = Total(owner, segments, size)
        self.plan = Plan(
            run.job, run.description_bytes, run.workspace_bytes, sum([each[1] * each[2] for each in totals]),
            own_links, own_totals, len(links), len(totals),
        )

    def entry_point(self):
        """For compiled callers: the addresses of ``int f(plan, char** addresses, int threads)``,
        which is nonzero if memory ran out, and of its plan. That lives as long as this does."""
        return <size_t> follow_outside_python, <size_t> &self.plan

    cdef list repeat(self, tuple arguments, Shortcuts caller):
        cdef list results = [None if each is None else allocate(<tuple> each) for each in self.results]
        cdef Py_ssize_t at = 0, count = len(arguments) + len(results)
        cdef Memory memory = Memory.__new__(Memory, count * (sizeof(char*) + sizeof(double)))
        cdef double* numbers = <double*> memory.start
        cdef char** addresses = <char**> (numbers + count)
        cdef int threads = min(self.useful_threads, caller.thread_limit()) if self.useful_threads > 1 else 1
        cdef Status status
        for owner in arguments + tuple(results):
            if type(owner) is cnp.ndarray:
                addresses[at] = cnp.PyArray_BYTES(owner)
            elif owner is not None:
                numbers[at], addresses[at] = owner, <char*> &numbers[at]
            at += owner is not None
        with nogil:
            status = follow(&self.plan, addresses, threads, True)
        if is_invalid(status):
            caller.report()
        return results


cdef object allocate(tuple result):
    cdef cnp.npy_intp[MAX_AXES] shape
    cdef int ndim = 0
    for length in <tuple> result[0]:
        shape[ndim] = length
        ndim += 1
    Py_INCREF(result[1])  # NumPy takes over a reference.
    return new_array(ndim, shape, result[1], False)


cdef class Shortcuts:
    """The calls of one op. A subclass provides `first_time`, `thread_limit` and `report`."""

    cdef dict known, positions
    cdef tuple defaults

    def __init__(self, dict params):
        self.known, self.defaults = {}, tuple(params.values())
        self.positions = {name: at for at, name in enumerate(params)}

    def call(self, task, inputs, seeds, option, dict params):
        """The results of ``task(evaluation, seeds, option)``, which are fresh arrays or None."""
        cdef tuple settings = self.settings(params) if params else self.defaults
        key = layout = None
        if settings is not None and isinstance(inputs, (tuple, list)) and isinstance(seeds, (tuple, list)):
            arguments = tuple(inputs) + tuple(seeds)
            layout = layout_key(arguments)
        if layout is not None and (option is None or is_plain(option)):
            key = (task, len(inputs), tuple(option) if type(option) is list else option, layout)
            shortcut = self.known.get(key)
            if shortcut is not None:
                return (<Shortcut> shortcut).repeat(arguments + settings, self)
        results, shortcut = self.first_time(task, inputs, seeds, option, params, key is not None)
        if shortcut is not None:
            if len(self.known) >= MOST_SHORTCUTS:
                self.known.clear()
            self.known[key] = shortcut
        return results

    cdef tuple settings(self, dict params):
        cdef list settings = list(self.defaults)
        for name, value in params.items():
            if name not in self.positions or not is_number(value):
                return None
            settings[self.positions[name]] = value
        return tuple(settings)


cdef bint is_plain(option):
    # Not a value such as True or 1.0, which would be taken for a valid one that it equals.
    if type(option) is tuple or type(option) is list:
        return all([type(each) is not list and is_plain(each) for each in option])
    return type(option) is int or type(option) is str or option is None
