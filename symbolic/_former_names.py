"""The names under which pickles of the first release refer to what has moved since."""

import sys
from types import ModuleType
from typing import Any

from symkern.symbolic.definitions import definition, domains, frontend, variants
from symkern.symbolic.definitions.serialisation import dump_program, load_program
from symkern.symbolic.differentiation import matrix_functions
from symkern.symbolic.language import arrays, functions, singularities
from symkern.symbolic.programs import nodes, program, shapes, values


class _Variant:
    """Those pickles hold copies of the primitives, where passes expect the very objects."""

    def __new__(cls, interface: Any, forward: program.Program) -> Any:
        return variants.Variant(interface, load_program(dump_program(forward)))


def _stand_in(name: str, names: dict[str, Any]) -> None:
    module = sys.modules.setdefault(f"{__package__}.{name}", ModuleType(name))
    vars(module).update(names | vars(module))


for _moved in (domains, frontend, matrix_functions, nodes, program, shapes, singularities, values):
    _stand_in(_moved.__name__.rpartition(".")[2], vars(_moved))
_stand_in("definition", vars(variants) | vars(definition) | {"Variant": _Variant})
_stand_in("language", vars(functions) | {"sum": arrays.sum})
