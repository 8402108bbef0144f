"""The definitions in the kernels' headers, one by one, as they read for one lane."""

import re
from collections.abc import Iterator, Mapping
from functools import cache

from symkern.codegen.emit.templating import TEMPLATES

_HEADERS = "item lanes functions numbers complex_functions gammas sums twofold special"
_HEADERS += " integers blocks tables loops"
"""Where two define a name, the earlier one counts."""
_LIBM = """
    exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
    erf erfc pow atan2 hypot sqrt floor ceil tgamma lgamma fmod
"""
_NAME = re.compile(r"#define (\w+)|typedef .*?(\w+)(?:\)\(\))?;$|.*?\b(sk_\w+)[(\[]", re.DOTALL)
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
OWN_NAME = re.compile(r"\b(?:sk|SK)_\w*[^\W_]\b")
"""A user's variable that begins like these ends in an underscore."""


@cache
def definitions(is_single: bool, field: str) -> dict[str, str]:
    """By name. Each has the comment that stands above it."""
    macros = {"SK_SINGLE": is_single, "SK_COMPLEX": field == "complex"}
    macros |= {"SK_LANES": True, "SK_EXPORTED": True}
    found: dict[str, str] = {}
    for header in _HEADERS.split():
        text = (TEMPLATES / f"{header}.h").read_text(encoding="utf-8")
        for each in _split(_chosen_lines(text, macros)):
            if match := _NAME.match(_COMMENT.sub("", each).strip()):
                found.setdefault(
                    next(filter(None, match.groups())), spelt_out(each, is_single, field)
                )
    return found


def spelt_out(text: str, is_single: bool, field: str) -> str:
    """With C's own words in place of the names that only stand for one."""
    real, suffix = ("float", "f") if is_single else ("double", "")
    words = {f"sk_{name}": name + suffix for name in _LIBM.split()}
    words |= {"sk_abs": f"fabs{suffix}", "sk_vec": real, "sk_real": real, "sk_doubles": "double"}
    words |= {"sk_num": real} if field == "real" else {}
    words |= {"SK_INLINE": "static inline", "SK_OUTLINE": "static", "SK_LANES": "1"}
    words |= {"SK_SINGLE": f"{is_single:d}", "SK_COMPLEX": f"{field == 'complex':d}"}
    text = re.sub(r"SK_LIBM\((\w+)\)", rf"\1{suffix}", text.replace("SK_UNROLLED ", ""))
    return OWN_NAME.sub(lambda name: words.get(name[0], name[0]), text)


def names_used_by(text: str) -> list[str]:
    return list(dict.fromkeys(OWN_NAME.findall(_COMMENT.sub("", text))))


@cache
def declarations() -> tuple[dict[str, str], dict[str, list[str]]]:
    """From lanes.pxd: the C name for each Cython one, and the types of functions' parameters."""
    text = (TEMPLATES / "lanes.pxd").read_text(encoding="utf-8")
    functions = re.findall(r'(\w+) "\w+"\(([^)]*)\)', text)
    types = {name: re.findall(r"(\w[\w *]*) \w+(?:,|\s*$)", listed) for name, listed in functions}
    return dict(re.findall(r'(\w+) "(\w+)"', text)), types


def _chosen_lines(text: str, macros: Mapping[str, int]) -> Iterator[str]:
    """What the preprocessor keeps where only these macros are defined."""
    branches: list[list[bool]] = []
    for line in text.splitlines():
        directive, _, test = _COMMENT.sub("", line).partition(" ")
        if directive in ("#if", "#ifdef", "#ifndef"):
            branches.append([])
        if directive in ("#if", "#ifdef", "#ifndef", "#elif", "#else"):
            holds = directive == "#else" or _holds(test, macros) != (directive == "#ifndef")
            branches[-1].append(holds and not any(branches[-1]))
        elif directive == "#endif":
            branches.pop()
        elif all(each[-1] for each in branches) and directive not in ("#include", "#undef"):
            yield line


def _holds(test: str, macros: Mapping[str, int]) -> bool:
    test = re.sub(
        r"[A-Za-z_]\w*", lambda x: f"{macros.get(x[0], 0):d}", test.replace("defined", "")
    )
    return bool(eval(test.replace("&&", " and ").replace("||", " or ").replace("!", " not ")))


def _split(lines: Iterator[str]) -> Iterator[str]:
    """A definition ends with its macro's last line, or with a ; or a } outside all braces."""
    text = ""
    for line in lines:
        text += f"{line}\n"
        if text.count("/*") > text.count("*/"):
            continue
        code = _COMMENT.sub("", text).strip()
        is_closed = code.endswith((";", "}")) and code.count("{") == code.count("}")
        if not code and not line.strip():
            text = ""
        elif not code.endswith("\\") and (is_closed or code.startswith("#")):
            yield text.strip()
            text = ""
