"""From the command line's options to exports, and to their verification."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from symkern._cli import console, targets
from symkern._cli.targets import UsageError
from symkern._verification.exports import verify_export
from symkern._verification.report import Report
from symkern.codegen.export.files import Export, export, records_in
from symkern.codegen.export.source import STACK_LIMIT
from symkern.core.errors import choices
from symkern.core.interface import field_of
from symkern.runtime.op import Op, blueprint_behind
from symkern.symbolic.definitions.blueprint import Blueprint
from symkern.symbolic.definitions.definition import Definition, blueprint_of
from symkern.symbolic.definitions.options import fixed_sizes


def _blueprint(target: Op | Definition) -> Blueprint:
    return blueprint_behind(target) if isinstance(target, Op) else blueprint_of(target)


def exports_of(chosen: Sequence[Op | Definition], arguments: Namespace) -> list[Export]:
    """Each op takes those of the sizes that it has."""
    sizes: dict[str, int] = {}
    for name, size in (each for group in arguments.size or () for each in group.items()):
        if sizes.setdefault(name, size) != size:
            raise UsageError(
                f"an export has one size, and {name} has two. Use --name for a second."
            )
    known = {name for each in chosen for name in targets.facts(each)[0].signature.size_names}
    for name in sizes.keys() - known:
        raise UsageError(f"no op has the size {name!r}. {choices(name, sorted(known))}")
    if arguments.name is not None and len(chosen) > 1:
        raise UsageError("--name is for a single op")
    return [_export(target, sizes, arguments) for target in chosen]


def _export(target: Op | Definition, given: dict[str, int], arguments: Namespace) -> Export:
    interface, options = targets.facts(target)
    names = interface.signature.size_names
    if missing := [name for name in names if name not in given]:
        raise UsageError(
            f"{target.name} has the signature {interface.signature}, and an export has fixed "
            f"sizes. Add --size {','.join(f'{name}=4' for name in missing)}, or as you need."
        )
    (sizes,) = fixed_sizes(interface, [{name: given[name] for name in names}])
    dtype = arguments.dtype or ("float64" if "real" in options.fields else "complex128")
    if field_of(dtype) not in options.fields:
        raise UsageError(
            f"{target.name} has no {field_of(dtype)} dtype, only {', '.join(options.dtypes)}"
        )
    modes = [arguments.mode] if getattr(arguments, "mode", None) else options.modes
    limit = STACK_LIMIT if arguments.stack_limit is None else arguments.stack_limit
    return export(_blueprint(target), sizes, dtype, modes, arguments.name, limit)


def verify_exports(arguments: Namespace) -> list[Report]:
    """Of those in the folder that come from the chosen ops."""
    if arguments.size or arguments.dtype:
        raise UsageError("an export has its own sizes and dtype. Leave out --size and --dtype.")
    chosen = {each.name: each for each in targets.resolve(arguments.targets)}
    records = {
        path: x for path, x in records_in(Path(arguments.export)).items() if x["op"] in chosen
    }
    missing = [
        name
        for name in arguments.targets
        if name in chosen.keys() - {x["op"] for x in records.values()}
    ]
    if missing or not records:
        raise UsageError(f"{arguments.export} has no export of {', '.join(missing) or 'these ops'}")
    reports = []
    for path, record in records.items():
        console.note(f"Verifying {path}")
        reports.append(
            verify_export(_blueprint(chosen[record["op"]]), path, record, arguments.seed)
        )
    return reports
