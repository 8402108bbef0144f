"""Parses the command line. The exit status is 0, 1 for a failure, or 2 for a wrong call."""

import json
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any

from symkern._cli import commands, console
from symkern._cli.targets import UsageError
from symkern.core import VERSION
from symkern.core.errors import ParamError, SymkernError
from symkern.core.interface import DTYPES, MODES

_TARGETS = "[SOURCE] [OP ...]: built-in ops, or those of a file, module or generated package"


def _sizes(text: str) -> dict[str, int]:
    try:
        return {
            name.strip(): int(size) for name, size in (each.split("=") for each in text.split(","))
        }
    except ValueError:
        raise ArgumentTypeError(f"expected sizes such as m=4,n=8, got {text!r}") from None


def _at_least(lowest: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not text.isdecimal() or int(text) < lowest:
            raise ArgumentTypeError(f"expected an integer of at least {lowest}, got {text!r}")
        return int(text)

    return convert


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="symkern", description="Fast kernels and derivatives from SymPy.")
    parser.add_argument("--version", action="version", version=f"symkern {VERSION}")
    subparsers = parser.add_subparsers(dest="command", required=True)

    def command(name: str, run: Any, summary: str, targets: str = "") -> ArgumentParser:
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(run=run)
        subparser.add_argument("--json", action="store_true", help="print machine-readable output")
        if targets:
            subparser.add_argument("targets", nargs=targets, metavar="TARGET", help=_TARGETS)
        return subparser

    build = command("build", commands.build, "generate and compile a package of ops")
    build.add_argument(
        "source", nargs="?", help="a .py file or a module; default: the built-in ops"
    )
    build.add_argument("-o", "--output", metavar="DIR", help="the package to write")

    verify = command(
        "verify", commands.verify, "check kernels against the symbolic derivatives", "*"
    )
    verify.add_argument("--export", metavar="DIR", help="check the exported C there instead")
    verify.add_argument("--summary", action="store_true", help="print only the largest errors")
    verify.add_argument("--seed", type=_at_least(0), default=0)
    bench = command("bench", commands.bench, "time each mode", "*")
    bench.add_argument("--batch", type=_at_least(1), default=4096, help="items a call (4096)")
    bench.add_argument("--threads", type=_at_least(1), default=1, help="threads to use (1)")
    for each in (verify, bench):
        each.add_argument(
            "--size", type=_sizes, action="append", metavar="m=4,n=8", help="may be repeated"
        )
        each.add_argument("--dtype", choices=DTYPES, action="append", help="may be repeated")

    command("list", commands.list_ops, "list ops", "*")
    command("info", commands.info, "say what a build has, and what of it runs here", "*")
    show = command("show", commands.show, "print an op's program or its generated code", "+")
    show.add_argument("--mode", choices=MODES)
    show.add_argument("--format", choices=("text", "latex", "dot", "pyx", "c"), default="text")
    export = command("export", commands.export, "write each op as standalone C", "+")
    export.add_argument("-o", "--output", metavar="DIR", required=True, help="where the files go")
    for each in (show, export):
        options = each.add_argument_group("for C")
        options.add_argument(
            "--size", type=_sizes, action="append", metavar="m=4,n=8", help="all named sizes"
        )
        options.add_argument("--dtype", choices=DTYPES, help="by default float64")
        options.add_argument("--name", help="of the files and functions, for a single op")
        options.add_argument(
            "--stack-limit",
            type=_at_least(0),
            metavar="BYTES",
            help="beyond it, a function takes a workspace (65536)",
        )

    cache = command("cache", commands.cache, "list or clear the cache of sk.compile")
    cache.add_argument("action", nargs="?", choices=("list", "clear"), default="list")
    cache.add_argument("--clear", action="store_true", help="the same as the action clear")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        # What a user's file prints must not end up in the JSON.
        with redirect_stdout(sys.stderr):
            outcome = arguments.run(arguments)
        print(json.dumps(outcome.data, indent=2) if arguments.json else outcome.text, flush=True)
    except (UsageError, SymkernError) as error:
        console.note(f"symkern {arguments.command}: error: {error}")
        if arguments.json:
            print(json.dumps({"ok": False, "error": str(error)}))
        return 2 if isinstance(error, (UsageError, ParamError)) else 1
    except KeyboardInterrupt:
        console.note("Interrupted")
        return 130
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return 0 if outcome.ok else 1
