"""The `tracejit` command, with its subcommands `run`, `info` and `cache`."""

from __future__ import annotations

import argparse
import atexit
import contextlib
import importlib.machinery
import importlib.metadata
import json
import os
import platform
import sys
import textwrap
import types
from collections.abc import Sequence
from pathlib import Path

import tracejit
from tracejit.backend import threads
from tracejit.cache import store
from tracejit.report import graph, html, tables
from tracejit.runtime import counters
from tracejit.runtime.inspection import explain_cached

_SIMD_PREFIXES = ("sse", "ssse", "avx", "fma", "f16c", "neon", "sve")


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    return int(options.command(options))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tracejit", description=tracejit.__doc__)
    parser.add_argument("--version", action="version", version=f"tracejit {tracejit.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    about = "run a script, then print its statistics on standard error"
    run = commands.add_parser("run", help=about, description=about, allow_abbrev=False)
    run.add_argument("--eager", action="store_true", help="run the plain functions")
    run.add_argument("--explain", action="store_true", help="also explain each trace")
    run.add_argument("--json", action="store_true", help="print the statistics as JSON")
    run.add_argument("--html", metavar="FILE", type=_writable, help="write a report to this file")
    run.add_argument("script", type=_readable, help="what follows it goes to the script")
    run.add_argument("arguments", nargs=argparse.REMAINDER).required = False
    run.set_defaults(command=_run)

    info = commands.add_parser("info", help="show versions, CPU features and threads")
    info.set_defaults(command=_info)

    cache = commands.add_parser("cache", help="inspect or clear the disk cache")
    actions = cache.add_subparsers(title="actions", metavar="ACTION", required=True)
    actions.add_parser("info", help="show its folder and size").set_defaults(command=_cache_info)
    actions.add_parser("clear", help="remove its entries").set_defaults(command=_cache_clear)
    return parser


def _readable(name: str) -> str:
    if not os.path.isfile(name) or not os.access(name, os.R_OK):
        raise argparse.ArgumentTypeError(f"{name} is not a file that can be read")
    return name


def _writable(name: str) -> Path:
    path = Path(name).absolute()  # The script may change directory.
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{name} is not a file that can be written")
    return path


def _run(options: argparse.Namespace) -> int:
    if options.eager:
        os.environ["TRACEJIT_EAGER"] = "1"  # For the script's child processes.
        tracejit.run_eagerly(True)
    counters.retained = []
    # By then the script's threads have ended, and its own exit handlers have run.
    atexit.register(_report, options, os.getpid())
    path = os.path.abspath(options.script)
    sys.argv = [options.script, *options.arguments]
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    # `runpy` would take the script out of `sys.modules` while its threads still need it.
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    script.__file__, script.__loader__ = (
        path,
        importlib.machinery.SourceFileLoader("__main__", path),
    )
    try:
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(script))
    except Exception as error:
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
    return 0


def _report(options: argparse.Namespace, process: int) -> None:
    if os.getpid() != process:
        return
    stats = tracejit.stats()
    entries = [entry for owner in counters.owners() for entry in owner.traces]
    explained = list(map(explain_cached, entries)) if options.explain or options.html else []
    if options.json:
        more = {"explanations": list(map(str, explained))} if options.explain else {}
        text = json.dumps(stats.to_dict() | more, indent=2)
    else:
        parts = [*map(str, explained if options.explain else ()), f"tracejit: {stats}"]
        text = "\n" + "\n\n".join(parts)
    with contextlib.suppress(OSError, ValueError):  # The script may have closed it.
        sys.stdout.flush()
    print(text, file=sys.stderr)
    if options.html:
        graphs = [graph.to_dot(entry.trace) if entry.program else None for entry in entries]
        title = f"tracejit report: {os.path.basename(options.script)}"
        page = html.page(title, tables.table_of(stats), zip(explained, graphs, strict=True))
        try:
            options.html.write_text(page, encoding="utf-8", errors="replace")
        except OSError as error:
            print(f"tracejit: could not write the report: {error}", file=sys.stderr)


def _show(facts: dict[str, object]) -> int:
    width = max(map(len, facts)) + 2
    for name, fact in facts.items():
        print(textwrap.fill(
            str(fact), 100, initial_indent=f"{name:{width}}", subsequent_indent=" " * width,
            break_long_words=False, break_on_hyphens=False,
        ))  # fmt: skip
    return 0


def _info(_: argparse.Namespace) -> int:
    import llvmlite.binding

    from tracejit.backend import target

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
        }
    )


def _cache_info(_: argparse.Namespace) -> int:
    info = store.info()
    size = f"{info.size / 2**20:.1f} MiB of {info.limit / 2**20:,.0f} MiB"
    problem = {"not in use": info.problem} if info.problem else {}
    return _show({"folder": info.folder, "entries": info.entries, "size": size, **problem})


def _cache_clear(_: argparse.Namespace) -> int:
    removed = tables.counted(store.clear(), "entry", "entries")
    print(f"Removed {removed} from {store.folder()}.")
    return 0
