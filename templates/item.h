/* What an export has in place of lanes and of the driver's calling convention: one item, in ISO
 * C99.
 *
 * Nothing includes this. An export copies the definitions that it uses, and takes any other from
 * the header that the kernels have it in.
 */

#define SK_RETURN_PER_LANE(expression) return (sk_real)(expression)

SK_INLINE sk_vec sk_splat(double number) { return (sk_real)number; }
SK_INLINE sk_vec sk_if_greater(sk_vec x, sk_vec y) { return x > y ? x : y; }
SK_INLINE sk_vec sk_if_less(sk_vec x, sk_vec y) { return x < y ? x : y; }
SK_INLINE ptrdiff_t sk_min_index(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
SK_INLINE ptrdiff_t sk_max_index(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }

typedef struct SK_MAY_ALIAS {
    sk_vec high, low;
} sk_twofold;

/* Hides a rounded product from a compiler that would fuse it into the sums that follow. */
SK_INLINE sk_vec sk_rounded(sk_vec x) {
    volatile sk_vec stored = x;
    return stored;
}

SK_INLINE sk_vec sk_sum_by_multiplier(sk_vec a, sk_vec b) { return a + b; }

SK_OUTLINE sk_num sk_complex_asin(sk_num z) { SK_RETURN_COMPLEX(asin, SK_LIBM(casin)); }
SK_OUTLINE sk_num sk_complex_acos(sk_num z) { SK_RETURN_COMPLEX(acos, SK_LIBM(cacos)); }
SK_OUTLINE sk_num sk_complex_atan(sk_num z) { SK_RETURN_COMPLEX(atan, SK_LIBM(catan)); }
SK_OUTLINE sk_num sk_complex_asinh(sk_num z) { SK_RETURN_COMPLEX(asinh, SK_LIBM(casinh)); }
SK_OUTLINE sk_num sk_complex_acosh(sk_num z) { SK_RETURN_COMPLEX(acosh, SK_LIBM(cacosh)); }
SK_OUTLINE sk_num sk_complex_atanh(sk_num z) { SK_RETURN_COMPLEX(atanh, SK_LIBM(catanh)); }

/* Calls */

/* A set of arrays, the first one lowest. Those from the 61st on share a bit. */
typedef uint64_t sk_set;

/* What a stage works on. It returns 1 for an item outside the domain, and 2 if it has stored a NaN.
 */
typedef struct {
    const void *const *inputs;  /* and then the parameters */
    const void *const *sources; /* the stage's own: the same, or tangents, or cotangents */
    void *const *results;
    sk_real *saved; /* what the forward stage leaves for the derivatives */
    sk_real *scratch;
    sk_real *tape;          /* what a loop leaves for the vjp, or NULL */
    const ptrdiff_t *sizes; /* those that are not fixed */
    sk_set present;         /* the sources that are not null */
    sk_set wanted; /* the inputs whose derivatives are asked for, and the outputs' own bit */
} sk_call;

#define SK_VALUE ((sk_set)1 << 61)
#define SK_EVERY_INPUT (SK_VALUE - 1)

SK_INLINE sk_set sk_bit(int position) { return (sk_set)1 << (position < 60 ? position : 60); }

SK_INLINE sk_set sk_given(const void *const *arrays, int count) {
    sk_set given = 0;
    for (int at = 0; at < count; at++) given |= arrays[at] ? sk_bit(at) : 0;
    return given;
}

SK_INLINE sk_set sk_results_given(void *const *arrays, int count) {
    return sk_given((const void *const *)arrays, count);
}

SK_INLINE void sk_copy(sk_real *to, const sk_real *from, ptrdiff_t size) {
    for (ptrdiff_t e = 0; e < size; e++) to[e] = from[e];
}

SK_INLINE void sk_clear_result(sk_real *result, ptrdiff_t size) {
    if (result) sk_clear(result, size);
}

SK_OUTLINE int sk_is_finite(const sk_real *entries, ptrdiff_t size) {
    for (ptrdiff_t e = 0; entries && e < size; e++)
        if (entries[e] - entries[e] != 0) return 0;
    return 1;
}

SK_INLINE void sk_load_row(sk_real *entries, const void *const *sources, int position,
                           ptrdiff_t offset, ptrdiff_t size) {
    if (sources[position]) sk_copy(entries, (const sk_real *)sources[position] + offset, size);
    else sk_clear(entries, size);
}

SK_INLINE int sk_store_row(const sk_real *entries, const sk_call *call, int position,
                           ptrdiff_t offset, ptrdiff_t size) {
    sk_real *result = (sk_real *)call->results[position];
    int has_nan = 0;
    if (!result) return 0;
    for (ptrdiff_t e = 0; e < size; e++) {
        has_nan |= entries[e] != entries[e];
        result[offset + e] = entries[e];
    }
    return 2 * has_nan;
}

SK_INLINE void sk_load(sk_real *entries, const sk_call *call, int position, ptrdiff_t size) {
    sk_load_row(entries, call->sources, position, 0, size);
}

SK_INLINE int sk_store(const sk_real *entries, const sk_call *call, int position, ptrdiff_t size) {
    return sk_store_row(entries, call, position, 0, size);
}

SK_INLINE sk_real sk_load_scalar(const sk_call *call, int position) {
    return call->sources[position] ? *(const sk_real *)call->sources[position] : 0;
}

SK_INLINE int sk_store_scalar(sk_real value, const sk_call *call, int position) {
    return sk_store(&value, call, position, 1);
}

SK_INLINE sk_num sk_load_number(const sk_call *call, int position) {
    sk_real parts[2];
    sk_load(parts, call, position, 2);
    return sk_from_parts(parts[0], parts[1]);
}

SK_INLINE int sk_store_number(sk_num value, const sk_call *call, int position) {
    const sk_real parts[2] = {sk_re(value), sk_im(value)};
    return sk_store(parts, call, position, 2);
}

/* 2 if the block has a NaN. Its rows are `stride` apart. */
SK_INLINE int sk_watch_block(const sk_real *block, ptrdiff_t rows, ptrdiff_t columns,
                             ptrdiff_t stride) {
    int has_nan = 0;
    for (ptrdiff_t i = 0; i < rows; i++)
        for (ptrdiff_t j = 0; j < columns; j++)
            has_nan |= block[i * stride + j] != block[i * stride + j];
    return 2 * has_nan;
}

SK_INLINE sk_real *sk_taped(const sk_call *call, ptrdiff_t offset) {
    return call->tape ? call->tape + offset : NULL;
}

/* Matrices, one row or column at a time */

/* A seed or a result of a linear stage: its entries, and the real numbers in one. */
typedef struct {
    ptrdiff_t entries, parts;
} sk_extent;

/* A block of derivatives, and its steps from one seed's entry, and one result's, to the next. */
typedef struct {
    void *first;
    ptrdiff_t seed_step, result_step;
} sk_block;

/* Runs a stage on each unit vector of one seed. `blocks` has one for each result. `spare` has room
 * for the seed and all results, to which the call's `seeds` and `results` are made to point. */
SK_OUTLINE int sk_on_unit_seeds(int (*stage)(const sk_call *), sk_call *call, const void **seeds,
                                int seed, sk_extent own, void **results, int count,
                                const sk_extent *extents, const sk_block *blocks, sk_real *spare) {
    sk_real *unit = spare, *next = spare + own.entries * own.parts;
    int status = 0;
    for (int at = 0; at < count; next += extents[at].entries * extents[at].parts, at++)
        results[at] = blocks[at].first ? next : NULL;
    sk_clear(unit, own.entries * own.parts);
    seeds[seed] = unit;
    call->present = sk_bit(seed);
    call->wanted = sk_results_given(results, count);
    for (ptrdiff_t i = 0; call->wanted && i < own.entries; i++) {
        unit[i * own.parts] = 1;
        status |= stage(call);
        unit[i * own.parts] = 0;
        for (int at = 0; at < count; at++) {
            const sk_block block = blocks[at];
            const ptrdiff_t parts = extents[at].parts;
            for (ptrdiff_t j = 0; block.first && j < extents[at].entries; j++)
                sk_copy((sk_real *)block.first +
                            (i * block.seed_step + j * block.result_step) * parts,
                        (const sk_real *)results[at] + j * parts, parts);
        }
    }
    seeds[seed] = NULL;
    return status;
}

/* Integers */

/* An int64_t, as bytes, so that it may lie among real numbers. The most negative one stands for
 * NaN. */
typedef struct {
    unsigned char bytes[8];
} sk_ints;

SK_INLINE sk_ints sk_whole(int64_t number) {
    sk_ints integer;
    memcpy(&integer, &number, 8);
    return integer;
}

SK_INLINE int64_t sk_int64(sk_ints integer) {
    int64_t number;
    memcpy(&number, &integer, 8);
    return number;
}

SK_INLINE int sk_any_missing(sk_ints a, sk_ints b) {
    return sk_int64(a) == SK_NOT_AN_INTEGER || sk_int64(b) == SK_NOT_AN_INTEGER;
}

SK_INLINE sk_ints sk_unless(int is_bad, int64_t number) {
    return sk_whole(is_bad ? SK_NOT_AN_INTEGER : number);
}
SK_INLINE int sk_integer_less(sk_ints a, sk_ints b) {
    return !sk_any_missing(a, b) && sk_int64(a) < sk_int64(b);
}
SK_INLINE int sk_integer_less_equal(sk_ints a, sk_ints b) {
    return !sk_any_missing(a, b) && sk_int64(a) <= sk_int64(b);
}
SK_INLINE int sk_integer_equal(sk_ints a, sk_ints b) {
    return !sk_any_missing(a, b) && sk_int64(a) == sk_int64(b);
}
SK_INLINE int sk_integer_not_equal(sk_ints a, sk_ints b) { return !sk_integer_equal(a, b); }
SK_INLINE sk_ints sk_integer_min(sk_ints a, sk_ints b) { return sk_int64(a) < sk_int64(b) ? a : b; }

SK_INLINE sk_ints sk_integer_max(sk_ints a, sk_ints b) {
    return sk_unless(sk_any_missing(a, b), sk_int64(sk_int64(a) < sk_int64(b) ? b : a));
}

SK_INLINE sk_ints sk_integer_negate(sk_ints a) {
    return sk_any_missing(a, a) ? a : sk_whole(-sk_int64(a));
}
SK_INLINE sk_ints sk_integer_abs(sk_ints a) { return sk_int64(a) < 0 ? sk_integer_negate(a) : a; }

SK_INLINE sk_ints sk_integer_add(sk_ints a, sk_ints b) {
    const int64_t x = sk_int64(a), y = sk_int64(b);
    const int is_bad = sk_any_missing(a, b) || (y > 0 ? x > INT64_MAX - y : x < INT64_MIN - y);
    return sk_whole(is_bad ? SK_NOT_AN_INTEGER : x + y);
}

SK_INLINE sk_ints sk_integer_subtract(sk_ints a, sk_ints b) {
    return sk_integer_add(a, sk_integer_negate(b));
}

SK_INLINE sk_ints sk_integer_multiply(sk_ints a, sk_ints b) {
    const int64_t x = sk_int64(sk_integer_abs(a)), y = sk_int64(sk_integer_abs(b));
    const int is_bad = sk_any_missing(a, b) || (y && x > INT64_MAX / y);
    return sk_whole(is_bad ? SK_NOT_AN_INTEGER : sk_int64(a) * sk_int64(b));
}

SK_INLINE sk_ints sk_integer_floor_divide(sk_ints a, sk_ints b) {
    return sk_whole(sk_divided_down(sk_int64(a), sk_int64(b), 0));
}
SK_INLINE sk_ints sk_integer_mod(sk_ints a, sk_ints b) {
    return sk_whole(sk_divided_down(sk_int64(a), sk_int64(b), 1));
}
SK_INLINE sk_real sk_to_real(sk_ints a) {
    return sk_any_missing(a, a) ? (sk_real)NAN : (sk_real)sk_int64(a);
}
SK_INLINE sk_ints sk_to_integer(double x) {
    return sk_whole(fabs(x) < -(double)INT64_MIN ? (int64_t)x : SK_NOT_AN_INTEGER);
}
SK_INLINE ptrdiff_t sk_largest_lane(sk_ints count) {
    return sk_int64(count) > 0 ? (ptrdiff_t)sk_int64(count) : 0;
}

SK_INLINE void sk_load_integer_row(sk_ints *entries, const void *const *sources, int position,
                                   ptrdiff_t offset, ptrdiff_t size) {
    for (ptrdiff_t e = 0; e < size; e++)
        entries[e] = sk_whole(((const int64_t *)sources[position])[offset + e]);
}

SK_INLINE void sk_load_integers(sk_ints *entries, const sk_call *call, int position,
                                ptrdiff_t size) {
    sk_load_integer_row(entries, call->sources, position, 0, size);
}

SK_INLINE sk_ints sk_load_integer(const sk_call *call, int position) {
    return sk_whole(*(const int64_t *)call->sources[position]);
}

SK_INLINE int sk_store_integers(const sk_ints *entries, const sk_call *call, int position,
                                ptrdiff_t size) {
    int64_t *result = (int64_t *)call->results[position];
    for (ptrdiff_t e = 0; result && e < size; e++) result[e] = sk_int64(entries[e]);
    return 0;
}

SK_INLINE int sk_store_integer(sk_ints value, const sk_call *call, int position) {
    return sk_store_integers(&value, call, position, 1);
}

/* Tables */

/* A matrix that is read or added to at places that depend on values. Steps are in bytes. With no
 * data, it is a seed of zeros or a gradient that is not wanted. */
typedef struct {
    char *data;
    ptrdiff_t rows, columns, down, right;
} sk_table;

SK_INLINE sk_table sk_table_at(const void *data, ptrdiff_t rows, ptrdiff_t columns,
                               ptrdiff_t entry) {
    const sk_table table = {(char *)data, rows, columns, columns * entry, entry};
    return table;
}

#define sk_lane_table(entries, rows, columns) sk_table_at(entries, rows, columns, sizeof *(entries))
#define sk_constant_table(numbers, rows, columns) \
    sk_table_at(numbers, rows, columns, sizeof(sk_real))
#define sk_source_table(call, at, rows, columns) \
    sk_table_at((call)->sources[at], rows, columns, sizeof(sk_real))
#define sk_input_table(call, at, rows, columns) \
    sk_table_at((call)->inputs[at], rows, columns, sizeof(sk_real))
#define sk_integer_source_table(call, at, rows, columns) \
    sk_table_at((call)->sources[at], rows, columns, 8)
#define sk_integer_input_table(call, at, rows, columns) \
    sk_table_at((call)->inputs[at], rows, columns, 8)
#define sk_gradient_table(call, at) sk_table_at((call)->results[at], 1, 1, sizeof(sk_real))

SK_INLINE sk_real sk_table_entry(sk_table table, ptrdiff_t at) {
    return table.data ? *(const sk_real *)(table.data + at * table.right) : 0;
}

SK_INLINE sk_ints sk_integer_table_entry(sk_table table, ptrdiff_t at) {
    sk_ints entry;
    memcpy(&entry, table.data + at * table.right, 8);
    return entry;
}

/* Whether both indices are in range, and if so the entry's offset. A negative one counts from the
 * end. */
SK_INLINE int sk_locate(sk_table table, sk_ints row, sk_ints column, ptrdiff_t *offset) {
    const int64_t i = sk_int64(row) + (sk_int64(row) < 0 ? table.rows : 0);
    const int64_t j = sk_int64(column) + (sk_int64(column) < 0 ? table.columns : 0);
    const int is_inside = 0 <= i && i < table.rows && 0 <= j && j < table.columns;
    *offset = is_inside ? (ptrdiff_t)(i * table.down + j * table.right) : 0;
    return is_inside;
}

SK_INLINE sk_real sk_gather(sk_table table, sk_ints row, sk_ints column) {
    ptrdiff_t offset;
    if (!sk_locate(table, row, column, &offset)) return NAN;
    return table.data ? *(const sk_real *)(table.data + offset) : 0;
}

SK_INLINE sk_ints sk_integer_gather(sk_table table, sk_ints row, sk_ints column) {
    ptrdiff_t offset;
    sk_ints entry = sk_whole(SK_NOT_AN_INTEGER);
    if (sk_locate(table, row, column, &offset)) memcpy(&entry, table.data + offset, 8);
    return entry;
}

SK_INLINE void sk_gather_row(sk_real *entries, sk_table table, sk_ints row) {
    for (ptrdiff_t e = 0; e < table.columns; e++) entries[e] = sk_gather(table, row, sk_whole(e));
}

/* How many entries of an ascending column are not above x. */
SK_OUTLINE sk_ints sk_search(sk_table column, sk_real x) {
    ptrdiff_t below = 0;
    for (ptrdiff_t left = column.rows; left; left /= 2)
        if (!(x < *(const sk_real *)(column.data + (below + left / 2) * column.down)))
            below += left - left / 2;
    return sk_whole(below);
}

/* Adds a term if it counts. An index out of range makes the whole matrix NaN. 2 if there is now a
 * NaN. */
SK_OUTLINE int sk_scatter_some_lanes(sk_table table, sk_real counts, sk_real term, sk_ints row,
                                     sk_ints column) {
    ptrdiff_t offset;
    if (!table.data || !counts) return 0;
    if (sk_locate(table, row, column, &offset)) {
        const sk_real sum = *(sk_real *)(table.data + offset) += term;
        return 2 * (sum != sum);
    }
    for (ptrdiff_t i = 0; i < table.rows; i++)
        for (ptrdiff_t j = 0; j < table.columns; j++)
            *(sk_real *)(table.data + i * table.down + j * table.right) = NAN;
    return 2;
}

#define sk_scatter(table, term, row, column) sk_scatter_some_lanes(table, 1, term, row, column)
#define sk_add_to_gradient(call, table, counts, term, row, column) \
    sk_scatter_some_lanes(table, counts, term, row, column)
#define sk_add_to_entry(call, table, counts, term, row, column) \
    sk_scatter_some_lanes(table, counts, term, sk_whole(row), sk_whole(column))
#define sk_start_gradient(call, position, size) \
    sk_clear_result((sk_real *)(call)->results[position], size)

SK_INLINE int sk_add_row_to_gradient(const sk_call *call, sk_table table, sk_real counts,
                                     const sk_real *terms, sk_ints row) {
    int status = 0;
    (void)call;
    for (ptrdiff_t e = 0; e < table.columns; e++)
        status |= sk_scatter_some_lanes(table, counts, terms[e], row, sk_whole(e));
    return status;
}
