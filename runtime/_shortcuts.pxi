# Repeats a call without Python. Checking and planning depend only on the arguments' layouts, so
# a call with the same layouts as an earlier one runs that one's job on other addresses.

cdef enum:
    KEY_WORDS = 256
    MOST_SHORTCUTS = 64


cdef extern from *:
    cdef object new_array "PyArray_Empty"(int ndim, cnp.npy_intp* shape, cnp.dtype dtype, int fortran)
    cdef object new_zeros "PyArray_Zeros"(int ndim, cnp.npy_intp* shape, cnp.dtype dtype, int fortran)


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


cdef class Shortcut:
    """An earlier call's job, and how to point it at another call's arrays."""

    cdef Run run
    cdef Memory links
    cdef int link_count, useful_threads
    cdef list results

    def __init__(self, Run run, int useful_threads, list links, list results, list constants):
        """`results` has None or (shape, dtype, the dtype of its total or None) for each."""
        self.run, self.useful_threads, self.results = run, useful_threads, results
        self.links, self.link_count = Memory(len(links) * sizeof(Link)), len(links)
        for at, (operand, owner, offset) in enumerate(links):
            (<Link*> self.links.start)[at] = Link(operand, owner, offset)
        run.kept.append(constants)

    cdef list repeat(self, tuple arguments, Shortcuts caller):
        cdef Py_ssize_t at, count = len(arguments) + len(self.results)
        cdef Memory memory = Memory.__new__(Memory, self.run.description_bytes + count * (sizeof(char*) + sizeof(double)))
        cdef char** addresses = <char**> (memory.start + self.run.description_bytes)
        cdef double* numbers = <double*> (addresses + count)
        cdef const Link* links = <Link*> self.links.start
        cdef Job job = self.run.job
        cdef Array* arrays = <Array*> (<Pass*> memory.start + job.pass_count)
        cdef list results = [None if each is None else allocate(<tuple> each) for each in self.results]
        at = 0
        for owner in arguments + tuple(results):
            if type(owner) is cnp.ndarray:
                addresses[at] = cnp.PyArray_BYTES(owner)
            elif owner is not None:
                numbers[at], addresses[at] = owner, <char*> &numbers[at]
            at += 1
        job.passes = <Pass*> memcpy(memory.start, job.passes, self.run.description_bytes)
        for at in range(job.pass_count):
            job.passes[at].arrays = arrays + (job.passes[at].arrays - self.run.job.passes[0].arrays)
        for at in range(self.link_count):
            arrays[links[at].operand].data = addresses[links[at].owner] + links[at].offset

        threads = min(self.useful_threads, caller.thread_limit()) if self.useful_threads > 1 else 1
        if launch(job, self.run.workspace_bytes, threads):
            caller.report()
        for at in range(len(results)):
            if results[at] is not None and (<tuple> self.results[at])[2] is not None:
                results[at] = caller.total(results[at], self.results[at][2])
        return results


cdef object allocate(tuple result):
    cdef cnp.npy_intp[MAX_AXES] shape
    cdef int ndim = 0
    for length in <tuple> result[0]:
        shape[ndim] = length
        ndim += 1
    Py_INCREF(result[1])  # NumPy takes over a reference.
    if result[2] is None:
        return new_array(ndim, shape, result[1], False)
    return new_zeros(ndim, shape, result[1], False)


cdef class Shortcuts:
    """The calls of one op. A subclass provides `first_time`, `thread_limit`, `report` and `total`."""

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
