"""A Program as a Graphviz graph."""

from symkern.symbolic.programs.program import Program
from symkern.symbolic.programs.values import Value


def _quoted(text: object) -> str:
    escaped = str(text).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def to_dot(program: Program, label: str) -> str:
    """Inputs are ellipses, assignments boxes, and outputs have a double outline. The body of a loop
    is a cluster."""

    lines = [f"label={_quoted(label)};", "labelloc=t;", "node [shape=box];"]
    lines += _graph(program, program, "")
    for body, title in program.titles.items():
        own = [f"label={_quoted(title)};", *_graph(body, program, f"{title}: ")]
        lines += [f"subgraph {_quoted(f'cluster_{title}')} {{", *(f"    {x}" for x in own), "}"]
    return "\n    ".join([f"digraph {_quoted(program.name)} {{", *lines]) + "\n}"


def _graph(program: Program, whole: Program, prefix: str) -> list[str]:
    def node(value: Value) -> str:
        return _quoted(f"{prefix}{program.symbol(value)}")

    lines = [f"{node(each)} [shape=ellipse];" for each in program.inputs]
    for statement, line in zip(program.statements, program.shown_with(whole.titles), strict=True):
        target = node(statement.target)
        lines.append(f"{target} [label={_quoted(f'{line.lhs} = {line.rhs}')}];")
        lines += [f"{node(each)} -> {target};" for each in dict.fromkeys(statement.variables)]
    return lines + [f"{node(each)} [peripheries=2];" for each in program.outputs]
