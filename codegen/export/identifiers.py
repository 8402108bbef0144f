"""Names and comments from users' text, made safe for C and C++."""

import re
from collections.abc import Iterable

from symkern.symbolic.programs.names import to_identifier

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl complex concept const const_cast consteval
    constexpr constinit continue decltype default delete do double dynamic_cast else enum explicit
    export extern false float for friend goto if imaginary inline int long mutable namespace new
    noexcept noreturn not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast
    std struct switch template this thread_local throw true try typedef typeid typename typeof
    typeof_unqual union unsigned using virtual void volatile wchar_t while xor xor_eq assert errno
    i386 linux math_errhandling offsetof stderr stdin stdout unix I INFINITY NAN NULL EOF BUFSIZ
    MAXFLOAT HUGE NDEBUG memcpy memset
"""
_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs
    fdim floor fma fmax fmin fmod fpclassify frexp hypot ilogb isfinite isgreater isgreaterequal
    isinf isless islessequal islessgreater isnan isnormal isunordered ldexp lgamma llrint llround
    log log10 log1p log2 logb lrint lround modf nan nearbyint nextafter nexttoward pow remainder
    remquo rint round scalbln scalbn signbit sin sinh sqrt tan tanh tgamma trunc
"""
_MORE_MATH = """
    cabs cacos cacosh carg casin casinh catan catanh ccos ccosh cexp cimag clog clog10 conj cpow
    cproj creal csin csinh csqrt ctan ctanh acospi asinpi atan2pi atanpi canonicalize compoundn
    cospi dadd ddiv dfma dmul drem dsqrt dsub exp10 exp10m1 exp2m1 fadd fdiv ffma finite fmaximum
    fmaxmag fminimum fminmag fmul fromfp fsqrt fsub gamma getpayload iscanonical iseqsig issignaling
    issubnormal iszero j0 j1 jn lerp llogb log10p1 log2p1 logp1 nextdown nextup pow10 pown powr
    rootn roundeven rsqrt scalb setpayload signgam significand sincos sinpi tanpi totalorder y0 y1
    yn
"""
_LIBRARY = """
    abort abs accept access alarm alloca atexit atof atoi atol basename bcmp bcopy bind brk bsearch
    bzero calloc clock clone close connect crypt ctime daemon div dup exit fclose ffs fopen fork
    fprintf fputc fputs fread free fwrite getc getchar getenv getline gets index ioctl isalnum
    isalpha isascii isblank iscntrl isdigit isgraph islower isprint ispunct isspace isupper isxdigit
    kill labs ldiv link listen llabs longjmp main malloc memchr memcmp memmove mmap nice open pause
    perror pipe poll printf putc putchar puts qsort raise rand random read realloc recv remove
    rename rewind rindex scanf select send setjmp signal sleep snprintf socket sprintf srand stat
    strcat strchr strcmp strcpy strdup strlen strstr strtod swab sync system tee time times tolower
    toupper truncate wait write
"""
_HEADERS = """
    alloca assert complex ctype elf endian errno error fcntl features fenv float inttypes iso646
    limits link locale malloc math memory poll pthread regex sched search setjmp signal stdalign
    stdarg stdatomic stdbool stddef stdint stdio stdlib string strings tgmath threads time unistd
    values wait wchar wctype
"""


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_MACROS = r"(?:FP|M|HUGE|FLT|DBL|LDBL|MATH|EXIT|SIG|RAND|SYMKERN)_[A-Z0-9_]\w*"
_MACROS += r"|[A-Z0-9_]+_(?:MIN|MAX|C|WIDTH)"
_ANYWHERE = rf"{_any_of(_KEYWORDS)}|{_any_of(_MATH)}[fl]?|(?i:sk)_\w*|\w+_t(?<=\d_t)|{_MACROS}"
_TYPES = r"(?:size|ssize|ptrdiff|float|double|u?intptr|u?intmax)_t"
_IN_A_FUNCTION = re.compile(f"{_ANYWHERE}|{_TYPES}")
_IN_A_PROGRAM = re.compile(
    rf"{_ANYWHERE}|\w+_t|{_any_of(_MORE_MATH)}[fl]?|{_any_of(_LIBRARY)}|(?i:sk)"
)


def variable_name(identifier: str) -> str:
    """No identifier that is made from text ends in an underscore, so this one is free."""
    return identifier + "_" * bool(_IN_A_FUNCTION.fullmatch(identifier))


def function_name(op: str) -> str:
    name = to_identifier(op)
    return "op_" * bool(_IN_A_PROGRAM.fullmatch(name)) + name


def file_name(op: str) -> str:
    """Without its suffix. On the include path, a math.h would hide the system's."""
    name = to_identifier(op)
    return "op_" * (name.lower() in _HEADERS.split()) + name


def comment(lines: Iterable[str]) -> str:
    """Nothing in it can end it, start another, or be a trigraph."""
    shown = (
        "".join(x if x.isprintable() else ascii(x)[1:-1] for x in line.expandtabs())
        for line in lines
    )
    safe = (re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line) for line in shown)
    return "/*" + "\n".join(f" * {line}".rstrip() for line in safe)[2:] + "\n */"
