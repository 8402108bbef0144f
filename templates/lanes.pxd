# Cython's view of the headers beside this file, which document these.

from kernel cimport Call, Operand, Set, Stage

cdef extern from "module.h" nogil:
    Stage optional "SK_OPTIONAL"(Stage stage)

cdef extern from "lanes.h" nogil:
    ctypedef double vec "sk_vec"
    ctypedef double real "sk_real"
    const bint SINGLE "SK_SINGLE"
    const bint COMPLEX "SK_COMPLEX"
    const int LANES "SK_LANES"
    const double EPSILON "SK_EPSILON"
    const int REGISTERS "SK_REGISTERS"
    const double INFINITY, NAN
    const vec NOWHERE "SK_NOWHERE"
    const vec EVERYWHERE "SK_EVERYWHERE"

    bint is_constant "__builtin_constant_p"(ptrdiff_t size)
    vec splat "sk_splat"(double number)
    vec select "sk_select"(vec condition, vec a, vec b)
    vec both "sk_both"(vec p, vec q)
    vec either "sk_either"(vec p, vec q)
    vec opposite "sk_opposite"(vec p)
    bint any_lane "sk_any_lane"(vec condition)
    vec less "sk_less"(vec x, vec y)
    vec less_equal "sk_less_equal"(vec x, vec y)
    vec equal "sk_equal"(vec x, vec y)
    vec not_equal "sk_not_equal"(vec x, vec y)
    vec absolute "sk_abs"(vec x)
    vec larger "sk_max"(vec x, vec y)
    vec smaller "sk_min"(vec x, vec y)
    vec exponent_of "sk_exponent"(vec x)
    vec clamped_exponent "sk_clamped_exponent"(vec e)
    vec power_of_two "sk_power_of_two"(vec e)

cdef extern from "blocks.h" nogil:
    void load "sk_load"(vec* entries, const Call* call, int position, ptrdiff_t block, ptrdiff_t size)
    int store "sk_store"(const vec* entries, const Call* call, int position, ptrdiff_t block, ptrdiff_t size)
    void load_short "sk_load_short"(vec* entries, const Call* call, int position, ptrdiff_t block, int size)
    int store_short "sk_store_short"(const vec* entries, const Call* call, int position, ptrdiff_t block, int size)
    void load_tiny "sk_load_tiny"(vec* entries, const Call* call, int position, ptrdiff_t block, int size)
    int store_tiny "sk_store_tiny"(const vec* entries, const Call* call, int position, ptrdiff_t block, int size)
    vec load_scalar "sk_load_scalar"(const Call* call, int position, ptrdiff_t block)
    int store_scalar "sk_store_scalar"(vec value, const Call* call, int position, ptrdiff_t block)
    bint side_by_side "sk_side_by_side"(const Operand* operands, Set needed, Set optional)
    vec load_packed "sk_load_packed"(const Call* call, int position, ptrdiff_t block)
    int store_packed "sk_store_packed"(vec value, const Call* call, int position, ptrdiff_t block, bint watched)
    int review_packed "sk_review_packed"(int status, const Call* call, ptrdiff_t blocks, Set results)
    bint overwrites "sk_overwrites"(const Call* call)
    vec* borrowed "sk_borrowed"(const Operand* operands, int position, ptrdiff_t block, vec* spare)
    vec* borrowed_source "sk_borrowed_source"(const Operand* sources, int position, ptrdiff_t block, vec* spare)
    vec* borrowed_output "sk_borrowed_output"(const Call* call, int position, ptrdiff_t block, int inputs, vec* spare)
    void clear "sk_clear"(vec* entries, ptrdiff_t size)
    void copy "sk_copy"(vec* to, const vec* source, ptrdiff_t size)
    bint changed "sk_changed"(const Call* call, ptrdiff_t block, Set inputs)
    vec* saved "sk_saved"(const Call* call, ptrdiff_t block, Set inputs)
    int run_part "sk_run_part"(Stage part, const Call* call, ptrdiff_t block)

cdef extern from "integers.h" nogil:
    ctypedef long long ints "sk_ints"

    ints whole "sk_whole"(long long number)
    vec to_real "sk_to_real"(ints a)
    ints to_integer "sk_to_integer"(vec x)
    vec integer_less "sk_integer_less"(ints a, ints b)
    vec integer_less_equal "sk_integer_less_equal"(ints a, ints b)
    vec integer_equal "sk_integer_equal"(ints a, ints b)
    vec integer_not_equal "sk_integer_not_equal"(ints a, ints b)
    ints integer_select "sk_integer_select"(vec condition, ints a, ints b)
    ints integer_negate "sk_integer_negate"(ints a)
    ints integer_abs "sk_integer_abs"(ints a)
    ints integer_min "sk_integer_min"(ints a, ints b)
    ints integer_max "sk_integer_max"(ints a, ints b)
    ints integer_add "sk_integer_add"(ints a, ints b)
    ints integer_subtract "sk_integer_subtract"(ints a, ints b)
    ints integer_multiply "sk_integer_multiply"(ints a, ints b)
    ints integer_floor_divide "sk_integer_floor_divide"(ints a, ints b)
    ints integer_mod "sk_integer_mod"(ints a, ints b)

cdef extern from "tables.h" nogil:
    ctypedef struct Table "sk_table":
        pass

    Table lane_table "sk_lane_table"(const vec* entries, ptrdiff_t rows, ptrdiff_t columns)
    Table integer_lane_table "sk_lane_table"(const ints* entries, ptrdiff_t rows, ptrdiff_t columns)
    Table constant_table "sk_constant_table"(const real* numbers, ptrdiff_t rows, ptrdiff_t columns)
    Table source_table "sk_source_table"(const Call* call, int position, ptrdiff_t block, ptrdiff_t rows, ptrdiff_t columns)
    Table integer_source_table "sk_integer_source_table"(const Call* call, int position, ptrdiff_t block, ptrdiff_t rows, ptrdiff_t columns)
    Table input_table "sk_input_table"(const Call* call, int position, ptrdiff_t block, ptrdiff_t rows, ptrdiff_t columns)
    Table integer_input_table "sk_integer_input_table"(const Call* call, int position, ptrdiff_t block, ptrdiff_t rows, ptrdiff_t columns)
    Table gradient_table "sk_gradient_table"(const Call* call, int position, ptrdiff_t block)
    Table part_of "sk_part_of"(Table table, ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t offset, ptrdiff_t down, ptrdiff_t right)
    vec table_entry "sk_table_entry"(Table table, ptrdiff_t at)
    ints integer_table_entry "sk_integer_table_entry"(Table table, ptrdiff_t at)
    vec gather "sk_gather"(Table table, ints rows, ints columns)
    ints integer_gather "sk_integer_gather"(Table table, ints rows, ints columns)
    void prefetch "sk_prefetch"(Table table, ints rows, ints columns)
    const ptrdiff_t BLOCKS_AHEAD "SK_BLOCKS_AHEAD"
    ints search "sk_search"(Table column, vec x)
    void scatter "sk_scatter"(Table table, vec terms, ints rows, ints columns)
    void start_gradient "sk_start_gradient"(const Call* call, int position, ptrdiff_t block, ptrdiff_t size)
    int add_to_gradient "sk_add_to_gradient"(const Call* call, ptrdiff_t block, Table table, vec counts, vec terms, ints rows, ints columns)
    int add_to_entry "sk_add_to_entry"(const Call* call, ptrdiff_t block, Table table, vec counts, vec terms, ptrdiff_t row, ptrdiff_t column)
    void gather_row "sk_gather_row"(vec* entries, Table table, ints rows)
    int add_row_to_gradient "sk_add_row_to_gradient"(const Call* call, ptrdiff_t block, Table table, vec counts, const vec* terms, ints rows)
    void load_integers "sk_load_integers"(ints* entries, const Call* call, int position, ptrdiff_t block, ptrdiff_t size)
    int store_integers "sk_store_integers"(const ints* entries, const Call* call, int position, ptrdiff_t block, ptrdiff_t size)
    ints load_integer "sk_load_integer"(const Call* call, int position, ptrdiff_t block)
    int store_integer "sk_store_integer"(ints value, const Call* call, int position, ptrdiff_t block)

cdef extern from "loops.h" nogil:
    bint interrupted "sk_interrupted"(const Call* call, ptrdiff_t work)
    ptrdiff_t largest_lane "sk_largest_lane"(ints counts)
    vec* taped "sk_taped"(const Call* call, ptrdiff_t offset)
    void load_row "sk_load_row"(vec* entries, const Operand* sources, int position, ptrdiff_t block, ptrdiff_t offset, ptrdiff_t size)
    void load_integer_row "sk_load_integer_row"(ints* entries, const Operand* sources, int position, ptrdiff_t block, ptrdiff_t offset, ptrdiff_t size)
    int store_row "sk_store_row"(const vec* entries, const Call* call, int position, ptrdiff_t block, ptrdiff_t offset, ptrdiff_t size)
    bint can_keep "sk_can_keep"(const Call* call, Set inputs, ptrdiff_t end, ptrdiff_t vectors)
    bint was_kept "sk_was_kept"(const Call* call, ptrdiff_t block, Set inputs, ptrdiff_t end, ptrdiff_t vectors)
    void keep "sk_keep"(const vec* entries, vec* memo, ptrdiff_t offset, ptrdiff_t size)
    void recall "sk_recall"(vec* entries, const vec* memo, ptrdiff_t offset, ptrdiff_t size)
    void scatter_where "sk_scatter_some_lanes"(Table table, vec counts, vec terms, ints rows, ints columns)
    void start_runs "sk_start_runs"(vec* runs, ptrdiff_t size)
    void end_run "sk_end_run"(vec* totals, vec* runs, ptrdiff_t size, ptrdiff_t step)
    void join_runs "sk_join_runs"(vec* totals, vec* runs, ptrdiff_t size)

cdef extern from "factors.h" nogil:
    bint is_shared "sk_is_shared"(const Operand* sources, int position, ptrdiff_t longest_side)
    vec shared_entry "sk_shared_entry"(const Operand* sources, int position, ptrdiff_t at)
    void multiply_shared "sk_multiply_shared"(
        vec* y, const Operand* sources, int position, ptrdiff_t offset, ptrdiff_t rows, ptrdiff_t inner,
        ptrdiff_t down, ptrdiff_t right, const vec* x, bint scaled, vec scale, const vec* D,
    )
    int add_outer_product "sk_add_outer_product"(const Call* call, ptrdiff_t block, Table table, vec counts, const vec* u, const vec* v)

cdef extern from "special.h" nogil:
    ctypedef void (*Pointer "sk_pointer")() noexcept nogil

    vec scipy_of_1 "sk_scipy_of_1"(Pointer function, vec x)
    vec scipy_of_2 "sk_scipy_of_2"(Pointer function, vec x, vec y)
    vec scipy_of_3 "sk_scipy_of_3"(Pointer function, vec x, vec y, vec z)
    vec scipy_of_order "sk_scipy_of_order"(Pointer function, vec n, vec x)

cdef extern from "rows.h" nogil:
    vec sum_of_run "sk_sum_of_run"(const vec* terms, ptrdiff_t count)
    vec largest_of_run "sk_largest_of_run"(const vec* terms, ptrdiff_t count)
    bint suits_rows "sk_suits_rows"(ptrdiff_t rows, ptrdiff_t inner, ptrdiff_t columns)
    void multiply_rows "sk_multiply_rows"(
        ptrdiff_t rows, ptrdiff_t inner, ptrdiff_t columns, vec* C, const vec* A, ptrdiff_t down,
        ptrdiff_t right, const vec* B, bint streamed, vec scale, const vec* D,
    )
    bint suits_substitution "sk_suits_substitution"(ptrdiff_t n, ptrdiff_t columns)
    void substitute_rows "sk_substitute_rows"(
        ptrdiff_t n, ptrdiff_t columns, vec* X, const vec* T, ptrdiff_t down, ptrdiff_t right,
        bint lower, bint unit,
    )
    void transpose_matrix "sk_transpose_matrix"(ptrdiff_t rows, ptrdiff_t columns, vec* result, const vec* A)

cdef extern from "functions.h" nogil:
    vec exp "sk_exp"(vec x)
    vec exp2 "sk_exp2"(vec x)
    vec expm1 "sk_expm1"(vec x)
    vec log "sk_log"(vec x)
    vec log2 "sk_log2"(vec x)
    vec log10 "sk_log10"(vec x)
    vec log1p "sk_log1p"(vec x)
    vec sin "sk_sin"(vec x)
    vec cos "sk_cos"(vec x)
    vec tan "sk_tan"(vec x)
    vec asin "sk_asin"(vec x)
    vec acos "sk_acos"(vec x)
    vec atan "sk_atan"(vec x)
    vec sinh "sk_sinh"(vec x)
    vec cosh "sk_cosh"(vec x)
    vec tanh "sk_tanh"(vec x)
    vec asinh "sk_asinh"(vec x)
    vec acosh "sk_acosh"(vec x)
    vec atanh "sk_atanh"(vec x)
    vec erf "sk_erf"(vec x)
    vec erfc "sk_erfc"(vec x)
    vec sqrt "sk_sqrt"(vec x)
    vec floor "sk_floor"(vec x)
    vec ceil "sk_ceil"(vec x)
    vec sign "sk_sign"(vec x)
    vec arg "sk_arg"(vec x)
    vec sinc "sk_sinc"(vec x)
    vec gamma "sk_tgamma"(vec x)
    vec real_power "sk_pow"(vec x, vec y)
    vec integer_power "sk_integer_power"(vec x, int exponent)
    vec over_integer "sk_over_integer"(vec x, int divisor)
    vec atan2 "sk_atan2"(vec y, vec x)
    vec hypot "sk_hypot"(vec x, vec y)
    vec mod "sk_mod"(vec x, vec y)
    vec heaviside "sk_heaviside"(vec x, vec at_zero)

cdef extern from "gammas.h" nogil:
    vec loggamma "sk_loggamma"(vec x)
    vec digamma "sk_digamma"(vec x)
    vec trigamma "sk_trigamma"(vec x)
    vec low_polygamma "sk_low_polygamma"(int order, vec x)
    vec polygamma "sk_polygamma"(vec order, vec x)

cdef extern from "numbers.h" nogil:
    ctypedef double num "sk_num"

    num from_parts "sk_from_parts"(vec re, vec im)
    num as_num "sk_as_num"(vec x)
    vec re "sk_re"(num z)
    vec im "sk_im"(num z)
    num conjugate "sk_conjugate"(num z)
    num negated "sk_negated"(num z)
    num plus "sk_plus"(num a, num b)
    num minus "sk_minus"(num a, num b)
    num times "sk_times"(num a, num b)
    num over "sk_over"(num a, num b)
    num scaled "sk_scaled"(num z, vec x)
    num divided "sk_divided"(num z, vec x)
    num shifted "sk_shifted"(num z, vec e)
    num plus_product "sk_plus_product"(num total, num a, num b)
    num minus_product "sk_minus_product"(num total, num a, num b)
    vec magnitude "sk_magnitude"(num z)
    vec modulus "sk_modulus"(num z)
    vec squared_modulus "sk_squared_modulus"(num z)
    vec same "sk_same"(num a, num b)
    num choose "sk_choose"(vec condition, num a, num b)
    vec nan_unless_finite "sk_nan_unless_finite"(const num* entries, ptrdiff_t size)
    num spoilt "sk_spoilt"(num z, vec nan)
    num load_number "sk_load_number"(const Call* call, int position, ptrdiff_t block)
    int store_number "sk_store_number"(num value, const Call* call, int position, ptrdiff_t block)

    # Under a complex dtype only.
    vec complex_arg "sk_complex_arg"(num z)
    num complex_power "sk_complex_power"(num z, num w)
    num complex_integer_power "sk_complex_integer_power"(num z, int exponent)
    num complex_sign "sk_complex_sign"(num z)
    num complex_sqrt "sk_complex_sqrt"(num z)
    num complex_exp "sk_complex_exp"(num z)
    num complex_exp2 "sk_complex_exp2"(num z)
    num complex_expm1 "sk_complex_expm1"(num z)
    num complex_log "sk_complex_log"(num z)
    num complex_log2 "sk_complex_log2"(num z)
    num complex_log10 "sk_complex_log10"(num z)
    num complex_log1p "sk_complex_log1p"(num z)
    num complex_sin "sk_complex_sin"(num z)
    num complex_cos "sk_complex_cos"(num z)
    num complex_tan "sk_complex_tan"(num z)
    num complex_sinc "sk_complex_sinc"(num z)
    num complex_asin "sk_complex_asin"(num z)
    num complex_acos "sk_complex_acos"(num z)
    num complex_atan "sk_complex_atan"(num z)
    num complex_sinh "sk_complex_sinh"(num z)
    num complex_cosh "sk_complex_cosh"(num z)
    num complex_tanh "sk_complex_tanh"(num z)
    num complex_asinh "sk_complex_asinh"(num z)
    num complex_acosh "sk_complex_acosh"(num z)
    num complex_atanh "sk_complex_atanh"(num z)

cdef extern from "sums.h" nogil:
    ctypedef struct LongSum "sk_long_sum":
        pass
    ctypedef struct LongProduct "sk_long_product":
        vec* run

    void start_sum "sk_start_sum"(LongSum* total)
    void add_run "sk_add_run"(LongSum* total, num run)
    num rounded_sum "sk_rounded_sum"(const LongSum* total)
    bint start_product "sk_start_product"(
        LongProduct* product, ptrdiff_t run, ptrdiff_t rows, ptrdiff_t inner, ptrdiff_t columns, int parts,
    )
    void add_product_run "sk_add_product_run"(const LongProduct* product)
    void finish_product "sk_finish_product"(const LongProduct* product, vec* C, const vec* D)

cdef extern from "twofold.h" nogil:
    ctypedef struct twofold "sk_twofold":
        vec high
        vec low

    vec difference_of_products "sk_difference_of_products"(vec a, vec d, vec b, vec c)
    twofold pair "sk_pair"(vec high, vec low)
    twofold twofold_constant "sk_twofold_constant"(const double* parts)
    twofold add_product "sk_add_product"(twofold total, twofold a, twofold b)
    twofold normalised "sk_normalised"(twofold x)
    twofold add_product_on_grid "sk_add_product_on_grid"(twofold total, twofold a, twofold b)
    twofold normalised_on_grid "sk_normalised_on_grid"(twofold x)
    twofold twofold_sum "sk_twofold_sum"(twofold a, twofold b)
    twofold twofold_scaled "sk_twofold_scaled"(twofold x, vec factor)
    twofold twofold_select "sk_twofold_select"(vec condition, twofold a, twofold b)
