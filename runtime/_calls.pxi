# The way from Python to a job. Checking and planning depend only on the arguments' layouts, so a
# call with the same layouts as an earlier one goes straight to that one's job.

cdef enum:
    KEY_WORDS = 768

cdef object FLOAT64 = np.float64


cpdef object layout_key(tuple groups):
    # None unless each is an array that the driver reads as it is, a take of such, a plain number, or None.
    cdef Py_ssize_t[KEY_WORDS] words
    cdef int count = 0
    for group in groups:
        if not isinstance(group, (tuple, list)):
            return None
        words[count] = len(group)
        count += 1
        for argument in group:
            if count > KEY_WORDS - 4 * MAX_AXES - 3 - len(groups):
                return None
            if is_readable(argument):
                count += add_layout(words + count, <cnp.ndarray> argument)
                continue
            words[count] = -<Py_ssize_t> Py_TYPE(argument)
            count += 1
            if type(argument) is Taken:
                table, index = argument.table, argument.index
                if not (is_readable(table) and is_readable(index)):
                    return None
                count += add_layout(words + count, <cnp.ndarray> table)
                count += add_layout(words + count, <cnp.ndarray> index)
            elif not (argument is None or is_number(argument)):
                return None
    return PyBytes_FromStringAndSize(<char*> words, count * sizeof(Py_ssize_t))


cdef inline bint is_readable(value) noexcept:
    return type(value) is cnp.ndarray and cnp.PyArray_TYPE(value) not in (
        cnp.NPY_FLOAT16, cnp.NPY_LONGDOUBLE, cnp.NPY_CLONGDOUBLE
    )


cdef inline int add_layout(Py_ssize_t* words, cnp.ndarray array) noexcept:
    # Returns how many words it takes.
    cdef int axis
    words[0] = (
        (cnp.PyArray_TYPE(array) << 16) + (array.ndim << 8) + (cnp.PyArray_ISWRITEABLE(array) << 2)
        + (cnp.PyArray_ISNOTSWAPPED(array) << 1) + cnp.PyArray_ISALIGNED(array)
    )
    for axis in range(array.ndim):
        words[1 + 2 * axis], words[2 + 2 * axis] = array.shape[axis], array.strides[axis]
    return 1 + 2 * array.ndim


cdef bint is_number(value) noexcept:
    cdef int overflow = 0
    if type(value) is int:
        PyLong_AsLongAndOverflow(value, &overflow)
        return not overflow
    return type(value) is float or type(value) is FLOAT64


cdef (char*, char*) bounds(cnp.ndarray array) noexcept:
    cdef char* low = cnp.PyArray_BYTES(array)
    cdef char* high = low + cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    for axis in range(array.ndim):
        if not array.shape[axis]:
            return NULL, NULL
        low += min(array.strides[axis], 0) * (array.shape[axis] - 1)
        high += max(array.strides[axis], 0) * (array.shape[axis] - 1)
    return low, high


cdef bint may_overlap(first, second):
    if type(first) is Taken:
        return may_overlap(first.table, second) or may_overlap(first.index, second)
    if not (cnp.PyArray_Check(first) and cnp.PyArray_Check(second)):
        return False
    cdef (char*, char*) one = bounds(<cnp.ndarray> first), other = bounds(<cnp.ndarray> second)
    return one[0] < other[1] and other[0] < one[1]


cpdef bint is_same_view(cnp.ndarray first, cnp.ndarray second):
    return (
        cnp.PyArray_BYTES(first) == cnp.PyArray_BYTES(second) and first.descr == second.descr
        and cnp.PyArray_SAMESHAPE(first, second) and not memcmp(first.strides, second.strides, first.ndim * sizeof(cnp.npy_intp))
    )


cdef object apart(caller, sources, out, tuple overwritable):
    # The sources, with a copy of each that an `out` array overlaps. One at an overwritable
    # position may be that very array, since each item then overwrites only itself.
    for target in out:
        for at, source in enumerate(sources):
            if may_overlap(source, target) and not (
                at in overwritable and type(source) is not Taken and is_same_view(source, target)
            ):
                sources = (*sources[:at], caller.copy(source), *sources[at + 1 :])
    return sources


cdef class Calls:
    """The calls of one op. A subclass provides `first_time`, `copy`, `require_disjoint`,
    `require_in_range`, `thread_limit` and `report`."""

    # Not typed, since Cython's `get` for a dict borrows the job, which another thread may drop.
    cdef readonly object jobs
    cdef dict positions
    cdef tuple defaults, overwritable, integers

    def __init__(self, dict params, tuple overwritable, tuple integers):
        self.integers = integers
        self.jobs, self.defaults, self.overwritable = {}, tuple(params.values()), overwritable
        self.positions = {name: at for at, name in enumerate(params)}

    def call(self, request, inputs, dict params, cotangents=(), tangents=(), wrt=None, out=None, retained=()):
        """The request's results, each an array or None. `retained` has what an earlier call
        retained, or the places of a sparse matrix."""
        cdef tuple settings = self.settings(params) if params else self.defaults
        if self.integers and isinstance(inputs, (tuple, list)):  # Other plain numbers go as doubles.
            inputs = [np.array(x) if type(x) is int and at in self.integers else x for at, x in enumerate(inputs)]
        targets = () if out is None else out if isinstance(out, (tuple, list)) else (out,)
        key = layout_key((inputs, cotangents, tangents, retained, targets))
        if key is None or settings is None or not (wrt is None or is_plain(wrt)) or not (out is None or targets):
            return self.first_time(None, request, inputs, params, cotangents, tangents, wrt, out, retained)
        if targets:
            given = inputs, cotangents
            inputs, cotangents = self.apart(request, inputs, cotangents, targets)
            if inputs is not given[0] or cotangents is not given[1]:
                key = layout_key((inputs, cotangents, tangents, retained, targets))
        key = request, tuple(wrt) if type(wrt) is list else wrt, key
        job = self.jobs.get(key)
        if job is None:
            return self.first_time(key, request, inputs, params, cotangents, tangents, wrt, out, retained)
        arguments = tuple(inputs) + tuple(cotangents) + tuple(tangents) + tuple(retained) + settings
        return (<Job> job).run(self, request, arguments, targets)

    cdef tuple settings(self, dict params):
        cdef list settings = list(self.defaults)
        for name, value in params.items():
            if name not in self.positions or not is_number(value):
                return None
            settings[self.positions[name]] = value
        return tuple(settings)

    cpdef tuple apart(self, request, inputs, cotangents, out):
        """The inputs and the cotangents, safe from being written to. Only a value may be computed in place."""
        cdef Py_ssize_t first, second
        for second in range(len(out)):
            for first in range(second):
                if may_overlap(out[first], out[second]):
                    self.require_disjoint(request, out[first], out[second])
        overwritable = () if cotangents or len(out) > 1 else self.overwritable
        return apart(self, inputs, out, overwritable), apart(self, cotangents, out, ())


cdef bint is_plain(wrt):
    # Not a value such as True or 1.0, which would be taken for a valid one that it equals.
    for each in wrt if type(wrt) is tuple or type(wrt) is list else (wrt,):
        if type(each) is not int and type(each) is not str:
            return False
    return True
