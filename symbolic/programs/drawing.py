"""A Program as a Graphviz graph."""

from symkern.symbolic.programs.program import Program
from symkern.symbolic.programs.values import Value


def _quoted(text: object) -> str:
    escaped = str(text).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def to_dot(program: Program, label: str) -> str:
    """Inputs are ellipses, assignments boxes, and outputs have a double outline."""

    def node(value: Value) -> str:
        return _quoted(program.symbol(value))

    lines = [f"label={_quoted(label)};", "labelloc=t;", "node [shape=box];"]
    lines += [f"{node(each)} [shape=ellipse];" for each in program.inputs]
    for statement, assignment in zip(program.statements, program, strict=True):
        target = node(statement.target)
        lines.append(f"{target} [label={_quoted(f'{assignment.lhs} = {assignment.rhs}')}];")
        lines += [f"{node(each)} -> {target};" for each in dict.fromkeys(statement.variables)]
    lines += [f"{node(each)} [peripheries=2];" for each in program.outputs]
    return "\n    ".join([f"digraph {_quoted(program.name)} {{", *lines]) + "\n}"
