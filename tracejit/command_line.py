"""The `tracejit` command, with its subcommands `run`, `info` and `cache`.

A script should start as fast as under `python`, so each subcommand imports what it needs itself.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence

import tracejit
from tracejit.launch import main_module

#: The options of `run` that ask for output of our own.
_REPORTS = ("stats", "explain", "json", "html", "profile")
_SIMD_PREFIXES = ("sse", "ssse", "avx", "fma", "f16c", "neon", "sve")


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    return int(options.command(options))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tracejit", description=tracejit.__doc__)
    parser.add_argument("--version", action="version", version=f"tracejit {tracejit.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    about = "run a script, then print its statistics on standard error"
    usage = "%(prog)s [options] (script | -m module) [arguments]"
    run = commands.add_parser("run", help=about, description=about, usage=usage, allow_abbrev=False)
    run.add_argument(
        "--auto", action="store_true", help="compile hot loops and functions without a decorator"
    )
    run.add_argument("--stats", action="store_true", help="print the statistics even with --auto")
    run.add_argument("--eager", action="store_true", help="run the plain functions")
    run.add_argument("--explain", action="store_true", help="also explain each trace")
    run.add_argument("--profile", action="store_true", help="also show where the time went")
    run.add_argument("--json", action="store_true", help="print the statistics as JSON")
    run.add_argument("--html", metavar="FILE", type=_writable, help="write a report to this file")
    run.add_argument("-m", action="store_true", dest="is_module", help="run a module, by name")
    run.add_argument("program", nargs=argparse.REMAINDER, help="the script and its arguments")
    run.set_defaults(command=_run, refuse=run.error)

    info = commands.add_parser("info", help="show versions, CPU, threads and the self-test")
    info.set_defaults(command=_info)

    cache = commands.add_parser("cache", help="inspect or clear the disk cache")
    actions = cache.add_subparsers(title="actions", metavar="ACTION", required=True)
    actions.add_parser("info", help="show its folder and size").set_defaults(command=_cache_info)
    actions.add_parser("clear", help="remove its entries").set_defaults(command=_cache_clear)
    return parser


def _writable(name: str) -> str:
    path = os.path.join(os.getcwd(), name)  # The script may change directory.
    folder = os.path.dirname(path)
    if os.path.isdir(path) or not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        raise argparse.ArgumentTypeError(f"{name} is not a file that can be written")
    return path


def _run(options: argparse.Namespace) -> int:
    # One list takes both, since argparse would drop a `--` that came straight after the script.
    words = options.program[options.program[:1] == ["--"] :]
    if not words:
        options.refuse("a script, or -m and a module, is required")
    options.script, *arguments = words
    if not options.is_module and not os.access(options.script, os.R_OK):
        options.refuse(f"{options.script} is not a file that can be read")
    if options.eager:
        os.environ["TRACEJIT_EAGER"] = "1"  # For the script's child processes.
        tracejit.run_eagerly(True)
    if not options.auto or any(getattr(options, name) for name in _REPORTS):
        from tracejit import run_report

        run_report.at_exit(options)
    instrument = None
    if options.auto:
        from tracejit.launch import automatic, instrumenting

        instrument = instrumenting.instrument
        automatic.select_program(options.script, options.is_module)
    if options.is_module:
        main_module.run_module(options.script, arguments)
    else:
        main_module.run_script(options.script, arguments, instrument)
    return 0


def _show(facts: dict[str, object]) -> int:
    import textwrap

    width = max(map(len, facts)) + 2
    for name, fact in facts.items():
        print(textwrap.fill(
            str(fact), 100, initial_indent=f"{name:{width}}", subsequent_indent=" " * width,
            break_long_words=False, break_on_hyphens=False,
        ))  # fmt: skip
    return 0


def _info(_: argparse.Namespace) -> int:
    import importlib.metadata
    import platform

    import llvmlite.binding

    from tracejit.backend import self_test, target, threads
    from tracejit.cache import store

    host = target.host()
    packages = ("numpy", "numba", "llvmlite")
    return _show(
        {
            "tracejit": tracejit.__version__,
            "Python": f"{platform.python_version()} ({platform.python_implementation()})",
            **{name: importlib.metadata.version(name) for name in packages},
            "LLVM": ".".join(map(str, llvmlite.binding.llvm_version_info)),
            "CPU": f"{host.cpu} ({host.triple})",
            "features": " ".join(sorted(x for x in host.features if x.startswith(_SIMD_PREFIXES))),
            "vectors": f"{8 * target.vector_bytes()} bits",
            "threads": threads.default_count(),
            "disk cache": store.folder(),
            "self-test": self_test.describe(),
        }
    )


def _cache_info(_: argparse.Namespace) -> int:
    from tracejit.cache import store

    info = store.info()
    size = f"{info.size / 2**20:.1f} MiB of {info.limit / 2**20:,.0f} MiB"
    problem = {"not in use": info.problem} if info.problem else {}
    return _show({"folder": info.folder, "entries": info.entries, "size": size, **problem})


def _cache_clear(_: argparse.Namespace) -> int:
    from tracejit.cache import store
    from tracejit.report import tables

    removed = tables.counted(store.clear(), "entry", "entries")
    print(f"Removed {removed} from {store.folder()}.")
    return 0
