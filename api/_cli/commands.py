"""What each subcommand does. Each imports only what it needs, so that the quick ones stay so."""

import platform
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import symkern as sk
from symkern._cli import console, targets
from symkern._tables import table
from symkern.core import VERSION, isa
from symkern.core.interface import format_sizes
from symkern.runtime.op import engine_of

_PREFERRED = ("complex64", "complex128", "float32", "float64")
"""The dtype to time is the last of these that an op has."""


class Outcome(NamedTuple):
    text: str
    data: Any
    """What ``--json`` prints."""
    ok: bool = True


def build(arguments: Namespace) -> Outcome:
    from symkern.codegen import packaging, sources

    if arguments.source:
        targets.check_source(arguments.source)
        if not arguments.output:
            raise targets.UsageError("name the package to write with -o DIR")
    built_in = find_spec("symkern.generated")
    assert built_in and built_in.origin
    folder = Path(arguments.output or Path(built_in.origin).parent).absolute()
    with console.progress(f"Generating kernels in {folder}") as progress:
        module = sources.import_source(arguments.source or sources.BUILT_IN_SOURCE)
        definitions, deferred = sources.definitions_in(module), sources.deferred_in(module)
        built = packaging.write_package(definitions, folder, progress, deferred)
    return Outcome(
        "\n".join(f"{each.name}: {'up to date' if each.reused else 'built'}" for each in built),
        {
            "package": str(folder),
            "ops": [{"name": each.name, "rebuilt": not each.reused} for each in built],
        },
    )


def verify(arguments: Namespace) -> Outcome:
    reports = []
    if arguments.export:
        from symkern._cli.exporting import verify_exports

        reports = verify_exports(arguments)
    for target in () if arguments.export else targets.resolve(arguments.targets):
        console.note(f"Verifying {target.name}")
        options = {"sizes": arguments.size, "dtypes": arguments.dtype, "seed": arguments.seed}
        reports.append(sk.verify(targets.compiled(target), **options))
    ok = all(reports)
    text = "\n\n".join(each.summary() if arguments.summary else str(each) for each in reports)
    return Outcome(text, {"ok": ok, "ops": [each.to_json() for each in reports]}, ok)


def export(arguments: Namespace) -> Outcome:
    from symkern._cli.exporting import exports_of
    from symkern.codegen.export.files import write

    exports = exports_of(targets.resolve(arguments.targets), arguments)
    folder = Path(arguments.output)
    write(exports, folder)
    ops: list[dict[str, Any]] = [
        {
            "name": each.op,
            "files": [str(folder / f"{each.stem}.{kind}") for kind in "hc"],
            "functions": [entry.name for entry in each.entry_points.values()],
        }
        for each in exports
    ]
    lines = (f"{', '.join(each['files'])}: {', '.join(each['functions'])}" for each in ops)
    return Outcome("\n".join(lines), {"ops": ops})


def bench(arguments: Namespace) -> Outcome:
    from symkern._cli import timing
    from symkern.symbolic.definitions.domains import general_sizes
    from symkern.symbolic.definitions.options import requested_sizes

    sk.set_num_threads(arguments.threads)
    rows: list[dict[str, Any]] = []
    for op in map(targets.compiled, targets.resolve(arguments.targets)):
        console.note(f"Timing {op.name}")
        interface, options = targets.facts(op)
        for sizes in requested_sizes(
            interface, arguments.size or op.sizes or [general_sizes(interface)]
        ):
            for dtype in arguments.dtype or [max(options.dtypes, key=_PREFERRED.index)]:
                engine_of(op).checker.option("dtype", dtype, options.dtypes)
                rows += timing.time_op(op, sizes, dtype, arguments.batch)
    cells = (
        (
            *(row["name"], format_sizes(row["size"]) or "-", row["dtype"], row["mode"]),
            f"{row['kind']} {row['isa']} ×{row['lanes']}",
            f"{row['ns_per_item']:,.1f}",
        )
        for row in rows
    )
    header = ("op", "size", "dtype", "mode", "kernel", "ns per item")
    footer = f"\n{arguments.batch:,} items a call, on {arguments.threads} thread(s)"
    return Outcome(table(header, cells) + footer, {"threads": arguments.threads, "rows": rows})


def list_ops(arguments: Namespace) -> Outcome:
    ops = list(map(targets.facts, targets.resolve(arguments.targets)))
    cells = (
        (
            each.name,
            str(each.signature),
            " ".join("×".join(map(str, sizes.values())) for sizes in options.sizes) or "-",
            each.description.partition("\n")[0],
        )
        for each, options in ops
    )
    data = [
        {
            "name": each.name,
            "signature": str(each.signature),
            "description": each.description,
            "inputs": [slot.name for slot in each.inputs],
            "outputs": [slot.name for slot in each.outputs],
            "params": each.params,
            **options._asdict(),
        }
        for each, options in ops
    ]
    return Outcome(table(("op", "signature", "fixed sizes", "description"), cells), {"ops": data})


def info(arguments: Namespace) -> Outcome:
    from symkern._cli.inspection import describe_build

    system = {
        "symkern": VERSION,
        "Python": platform.python_version(),
        "C library": " ".join(platform.libc_ver()).strip() or platform.system(),
        "instruction sets": " ".join(level.name for level in isa.usable()),
        "threads": sk.get_num_threads(),
    }
    ops = [describe_build(targets.compiled(each)) for each in targets.resolve(arguments.targets)]
    cells = (
        (
            each["name"],
            " ".join([*each["full"], *(f"({level})" for level in each["general"])]),
            each["in_use"] or "cannot load",
            *(" ".join(each[key]) or "-" for key in ("vector_functions", "lacking", "dtypes")),
        )
        for each in ops
    )
    header = ("op", "built for", "in use", "vector functions", "lacking here", "dtypes")
    lines = [f"{name}: {value}" for name, value in system.items()]
    return Outcome("\n".join([*lines, "", table(header, cells)]), {"system": system, "ops": ops})


def show(arguments: Namespace) -> Outcome:
    from symkern.codegen.emit.modules import emit_libraries
    from symkern.codegen.generator import generate
    from symkern.symbolic.definitions.definition import blueprint_of
    from symkern.symbolic.programs.drawing import to_dot

    shown, chosen = [], targets.resolve(arguments.targets)
    if arguments.format == "c":
        from symkern._cli.exporting import exports_of

        exports = dict(zip(chosen, exports_of(chosen, arguments), strict=True))
    elif any(vars(arguments)[x] is not None for x in ("size", "dtype", "name", "stack_limit")):
        raise targets.UsageError("--size, --dtype, --name and --stack-limit go with --format c")
    for target in chosen:
        definition = target.definition if isinstance(target, sk.Op) else target
        program = definition.program(arguments.mode or "forward")
        if arguments.format == "pyx":
            _, options = targets.facts(target)
            if arguments.mode:
                options = options._replace(modes=tuple(dict.fromkeys(("forward", arguments.mode))))
            modules = generate(blueprint_of(definition), options)
            libraries = [each.source for each in emit_libraries(modules)]
            text = "\n\n".join((*(module.source for module in modules), *libraries))
        elif arguments.format == "c":
            text = f"{exports[target].header}\n{exports[target].source}".rstrip()
        elif arguments.format == "dot":
            text = to_dot(program, target.dot_label if isinstance(target, sk.Op) else target.name)
        else:
            text = program.latex() if arguments.format == "latex" else str(program)
        shown.append(
            {
                "name": target.name,
                "mode": arguments.mode or "forward",
                "format": arguments.format,
                "text": text,
            }
        )
    return Outcome("\n\n".join(each["text"] for each in shown), {"ops": shown})


def cache(arguments: Namespace) -> Outcome:
    from symkern.codegen import cache as store

    clearing = arguments.clear or arguments.action == "clear"
    entries = store.clear() if clearing else store.entries()
    total = sum(entry.bytes for entry in entries)
    summary = f"{len(entries)} op(s), {total / 1e6:.1f} MB, in {store.cache_folder()}"
    summary = "Removed " * clearing + summary
    cells = [(entry.name, entry.path.name, f"{entry.bytes / 1e3:,.0f} kB") for entry in entries]
    return Outcome(
        f"{table(('op', 'folder', 'size'), cells)}\n{summary}"
        if cells and not clearing
        else summary,
        {
            "folder": str(store.cache_folder()),
            "removed" if clearing else "entries": [
                each._asdict() | {"path": str(each.path)} for each in entries
            ],
        },
    )
