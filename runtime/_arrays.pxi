# The driver's view of an array, and the copying for those that a kernel cannot use in place.

cdef enum:
    MAX_AXES = 64

cpdef enum Role:
    SOURCE
    RESULT
    TOTAL  # in double precision, added to; its first axis has a partial sum for each segment
    CONJUGATED  # a result that gets the conjugates of what the kernel writes
    SCATTERED  # what only a scatter uses: sums in double precision, or their places

cpdef enum Owner:
    # Those beside the arguments and the results, which are numbered from 0.
    PARTIAL_SUMS = -1
    NOBODY = -2  # The array is absent or empty, or a constant of the job.
    WORKER = -3  # It is a result that each worker holds for one segment, to scatter it.

cdef enum Move:
    READ, READ_CONVERTED, READ_INTEGER, WRITE, WRITE_SWAPPED, WRITE_SWAPPED_INTEGER, ADD

cdef struct Batch:
    int ndim
    Py_ssize_t[MAX_AXES] shape  # without the axes of length 1
    Py_ssize_t items
    int real_bytes  # of the kernel's real numbers

cdef struct Array:
    char* data  # NULL if it is absent or empty
    int owner
    Py_ssize_t offset  # of `data` from the owner's address
    Role role
    char kind
    int entry_bytes
    bint swapped, conjugated
    char wanted_kind  # what the kernel takes it for: real, complex or int64
    int parts  # the room that an entry then takes, in real numbers
    Py_ssize_t matrices, rows, columns
    Py_ssize_t size  # real numbers in an item
    # Strides, in bytes.
    Py_ssize_t[MAX_AXES] strides
    Py_ssize_t matrix_stride, row_stride, column_stride, item_stride, direction_stride, segment_stride
    bint evenly_spaced  # item_stride leads from every item to the next
    bint shared  # one item for the whole batch
    bint packed  # an item is as the kernel wants it
    bint in_place  # so is a run of items
    Py_ssize_t step  # if so, item_stride in real numbers
    bint in_doubles  # a table's summed gradient, which the kernel adds to where it lies
    Py_ssize_t directions
    Py_ssize_t vectors  # where a recurrence keeps it in lanes; 0 if it has a time axis
    Py_ssize_t sums  # where it has doubles for those lanes, if it is a gradient that needs them
    Py_ssize_t buffer  # where its staging area or its lane totals start in a workspace
    # For a taken array, whose matrices, rows, columns and `packed` are then those of one pick.
    int index  # how many arrays further on its index is; 0 if it has none
    Py_ssize_t picks  # the entries of the index for one item, each of which picks a row of the table
    Py_ssize_t table_rows, table_stride
    Py_ssize_t offsets  # where the offsets of a tile's picks are in a workspace


cdef int describe(Array* array, tuple operand, tuple shape, const Batch* batch, bint directed, bint timed) except -1:
    # `operand` is (Layout, axes of one item, role, kind). If `directed`, an axis of directions
    # comes just before an item's. If `timed`, the item's own first axis is taken for that.
    layout = operand[0]
    cdef tuple lengths = layout.shape, strides = layout.strides
    cdef cnp.dtype dtype = layout.dtype
    cdef int rank = operand[1] - timed, core = len(lengths) - rank, axis, own, kept = 0
    directed |= timed
    cdef int end = core - directed, start = operand[2] == TOTAL
    cdef Py_ssize_t stride

    array.conjugated, array.wanted_kind = operand[2] == CONJUGATED, ord(operand[3])
    array.parts = 8 // batch.real_bytes if array.wanted_kind == c"i" else 1 + (array.wanted_kind == c"c")
    array.role = RESULT if array.conjugated else operand[2]
    array.kind, array.entry_bytes, array.swapped = dtype.kind, dtype.itemsize, not layout.dtype.isnative
    array.matrices, array.matrix_stride = (lengths[core], strides[core]) if rank == 3 else (1, 0)
    core += rank == 3
    array.rows, array.row_stride = (lengths[core], strides[core]) if rank else (1, 0)
    array.columns, array.column_stride = (lengths[core + 1], strides[core + 1]) if rank > 1 else (1, 0)
    array.directions, array.direction_stride = (lengths[end], strides[end]) if directed else (1, 0)
    array.segment_stride = strides[0] if start else 0
    array.size = array.matrices * array.rows * array.columns * array.parts
    array.owner, array.offset = NOBODY, layout.offset
    if array.size and type(layout.owner) is cnp.ndarray:
        array.data = cnp.PyArray_BYTES(layout.owner) + array.offset
    elif array.size:
        array.owner = layout.owner

    array.evenly_spaced, array.item_stride = True, 0
    for axis in range(len(shape)):
        if shape[axis] == 1:
            continue
        own = end - len(shape) + axis
        stride = strides[own] if own >= start and lengths[own] != 1 else 0
        if kept and array.item_stride != stride * batch.shape[kept]:
            array.evenly_spaced = False
        array.strides[kept] = array.item_stride = stride
        kept += 1
    if batch.items == 1 and array.role == RESULT:  # Any stride serves, and this lets it stay in place.
        array.item_stride = array.size * batch.real_bytes
    array.shared = array.role != RESULT and array.evenly_spaced and array.item_stride == 0

    array.packed = array.role != TOTAL and not array.conjugated and is_packed(array, batch.real_bytes)
    array.in_place = (
        array.packed and array.evenly_spaced and layout.aligned
        and array.item_stride % batch.real_bytes == 0
        and (array.shared or array.item_stride != 0)
    )
    array.step = array.item_stride // batch.real_bytes
    return 0


cdef int describe_index(Array* array, tuple operand, tuple shape, const Batch* batch, bint timed, Array** spare) except -1:
    # If the array is taken. Its index then gets the next of the spare descriptions.
    layout, rank = operand[:2]
    cdef Array* index = spare[0]
    if layout.rows is None or not array.size:
        return 0
    spare[0] += 1
    describe(index, (layout.rows.indices, rank, SOURCE, "i"), shape, batch, False, timed)
    array.index, array.picks = index - array, index.size // index.parts
    array.table_rows, array.table_stride = layout.rows.table[0], layout.rows.stride
    array.matrices //= index.matrices
    array.rows //= index.rows
    array.columns //= index.columns
    array.packed, array.in_place = is_packed(array, batch.real_bytes), False
    array.shared = array.shared and index.shared and array.role == SOURCE
    return 0


cdef int describe_address(Array* array, layout) except -1:
    array.role, array.owner, array.offset = SCATTERED, layout.owner, layout.offset
    return 0


cdef inline Py_ssize_t row_at(int64_t index, Py_ssize_t rows) noexcept nogil:
    # The call has checked the index, but another thread may be changing it.
    index += rows if index < 0 else 0
    return index if <uint64_t> index < <uint64_t> rows else 0


cdef bint is_packed(const Array* array, int real_bytes) noexcept:
    return (
        is_exact(array, real_bytes)
        and (array.columns == 1 or array.column_stride == array.entry_bytes)
        and (array.rows == 1 or array.row_stride == array.columns * array.entry_bytes)
        and (array.matrices == 1 or array.matrix_stride == array.rows * array.columns * array.entry_bytes)
    )


cdef inline bint is_exact(const Array* array, int real_bytes) noexcept nogil:
    return array.kind == array.wanted_kind and array.entry_bytes == array.parts * real_bytes and not array.swapped


cdef inline Py_ssize_t offset_of(const Array* array, const Batch* batch, Py_ssize_t item) noexcept nogil:
    cdef Py_ssize_t offset = 0
    cdef int axis
    if array.evenly_spaced:
        return item * array.item_stride
    for axis in range(batch.ndim - 1, -1, -1):
        offset += item % batch.shape[axis] * array.strides[axis]
        item //= batch.shape[axis]
    return offset


cdef inline Py_ssize_t entry_offset(const Array* array, Py_ssize_t entry) noexcept nogil:
    # Within an item, or a pick.
    cdef Py_ssize_t row = entry // array.columns
    return entry % array.columns * array.column_stride + row % array.rows * array.row_stride + row // array.rows * array.matrix_stride


cdef int describe_batch(Batch* batch, tuple shape, int real_bytes) except -1:
    batch.items, batch.real_bytes = 1, real_bytes
    for length in shape:
        batch.items *= <Py_ssize_t> length
        if length != 1:
            batch.shape[batch.ndim] = length
            batch.ndim += 1


cdef void transfer(
    const Array* array, const Batch* batch, char* data, Py_ssize_t first, Py_ssize_t count, char* buffer
) noexcept nogil:
    # Move items between an array and a contiguous buffer, in the direction that its role says.
    cdef Py_ssize_t run, entry
    cdef char* imaginary
    for entry in range(count * array.size // 2 if array.conjugated else 0):
        imaginary = buffer + (2 * entry + 1) * batch.real_bytes
        write_real(imaginary, batch.real_bytes, -read_real(imaginary, batch.real_bytes))
    while count:
        run = count
        if not array.evenly_spaced:
            run = min(count, batch.shape[batch.ndim - 1] - first % batch.shape[batch.ndim - 1])
        transfer_run(array, batch.real_bytes, data + offset_of(array, batch, first), run, buffer)
        first, count, buffer = first + run, count - run, buffer + run * array.size * batch.real_bytes


cdef void transfer_run(const Array* array, int real_bytes, char* items, Py_ssize_t count, char* buffer) noexcept nogil:
    # Each call has a constant move, so that it compiles to a loop of its own.
    cdef bint exact = is_exact(array, real_bytes), source = array.role == SOURCE
    cdef int staged_bytes = array.parts * real_bytes
    if array.role == TOTAL:
        move_items(ADD, array, staged_bytes, items, count, buffer)
    elif not exact and array.wanted_kind == c"i":
        move_items(READ_INTEGER if source else WRITE_SWAPPED_INTEGER, array, 8, items, count, buffer)
    elif not exact and source:
        move_items(READ_CONVERTED, array, staged_bytes, items, count, buffer)
    elif not exact:
        move_items(WRITE_SWAPPED, array, staged_bytes, items, count, buffer)
    elif staged_bytes == 4:
        copy_items(source, array, 4, items, count, buffer)
    elif staged_bytes == 8:
        copy_items(source, array, 8, items, count, buffer)
    else:
        copy_items(source, array, 16, items, count, buffer)


cdef inline void copy_items(
    bint source, const Array* array, int staged_bytes, char* items, Py_ssize_t count, char* buffer
) noexcept nogil:
    if source:
        move_items(READ, array, staged_bytes, items, count, buffer)
    else:
        move_items(WRITE, array, staged_bytes, items, count, buffer)


cdef inline void move_items(
    Move move, const Array* array, int staged_bytes, char* items, Py_ssize_t count, char* buffer
) noexcept nogil:
    cdef Py_ssize_t item, matrix, row, column, rows = array.rows, columns = array.columns
    cdef Py_ssize_t item_stride = array.item_stride
    cdef Py_ssize_t row_stride = array.row_stride, column_stride = array.column_stride
    cdef char* start
    if array.matrices * rows * columns == 1:
        for item in range(count):
            move_entry(move, array, staged_bytes, items + item * item_stride, buffer + item * staged_bytes)
        return
    for item in range(count):
        for matrix in range(array.matrices):
            start = items + item * item_stride + matrix * array.matrix_stride
            for row in range(rows):
                for column in range(columns):
                    move_entry(move, array, staged_bytes, start + row * row_stride + column * column_stride, buffer)
                    buffer += staged_bytes


cdef inline void move_entry(Move move, const Array* array, int staged_bytes, char* entry, char* staged) noexcept nogil:
    cdef int part, real_bytes = staged_bytes >> (array.parts - 1)
    cdef int64_t integer
    if move == READ:
        memcpy(staged, entry, staged_bytes)
        return
    if move == WRITE:
        memcpy(entry, staged, staged_bytes)
        return
    if move == READ_INTEGER:
        integer = read_integer(array, entry)
        memcpy(staged, &integer, 8)
        return
    if move == WRITE_SWAPPED_INTEGER:
        copy_reversed(entry, staged, 8)
        return
    for part in range(array.parts):
        if move == WRITE_SWAPPED:
            copy_reversed(entry + part * real_bytes, staged + part * real_bytes, real_bytes)
        elif move == ADD:
            (<double*> entry)[part] += read_real(staged + part * real_bytes, real_bytes)
        else:
            write_real(staged + part * real_bytes, real_bytes, read_number(array, entry, part))


cdef inline void copy_reversed(char* to, const char* source, int size) noexcept nogil:
    cdef int at
    for at in range(size):
        to[at] = source[size - 1 - at]


cdef inline double read_real(const char* staged, int real_bytes) noexcept nogil:
    return (<const float*> staged)[0] if real_bytes == 4 else (<const double*> staged)[0]


cdef inline void write_real(char* staged, int real_bytes, double value) noexcept nogil:
    if real_bytes == 4:
        (<float*> staged)[0] = <float> value
    else:
        (<double*> staged)[0] = value


cdef union Number:
    float f4
    double f8
    int8_t i1
    int16_t i2
    int32_t i4
    int64_t i8
    uint8_t u1
    uint16_t u2
    uint32_t u4
    uint64_t u8


cdef inline Number read_bytes(const char* entry, int size, bint swapped) noexcept nogil:
    cdef Number number
    if swapped:
        copy_reversed(<char*> &number, entry, size)
    elif size == 8:
        memcpy(&number, entry, 8)
    elif size == 4:
        memcpy(&number, entry, 4)
    else:
        memcpy(&number, entry, 2 if size == 2 else 1)
    return number


cdef inline int64_t read_integer(const Array* array, const char* entry) noexcept nogil:
    # One that does not fit becomes the integer that stands for NaN.
    cdef int size = array.entry_bytes
    cdef Number number = read_bytes(entry, size, array.swapped)
    if array.kind == c"i":
        return number.i8 if size == 8 else number.i4 if size == 4 else number.i2 if size == 2 else number.i1
    if array.kind == c"u" and size == 8:
        return INT64_MIN if number.i8 < 0 else number.i8
    if array.kind == c"u":
        return number.u4 if size == 4 else number.u2 if size == 2 else number.u1
    return number.u1 != 0


cdef inline double read_number(const Array* array, const char* entry, int part) noexcept nogil:
    cdef int size = array.entry_bytes // 2 if array.kind == c"c" else array.entry_bytes
    cdef Number number
    if part and array.kind != c"c":
        return 0
    number = read_bytes(entry + part * size, size, array.swapped)
    if array.kind == c"f" or array.kind == c"c":
        return number.f8 if size == 8 else number.f4
    return <double> number.u8 if array.kind == c"u" and size == 8 else <double> read_integer(array, entry)
