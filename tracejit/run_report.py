"""What `tracejit run` reports once the program has ended: statistics, explanations, a profile."""

from __future__ import annotations

import argparse
import atexit
import contextlib
import importlib
import json
import os
import sys
from typing import TYPE_CHECKING, Any

import tracejit
from tracejit.runtime import counters

if TYPE_CHECKING:
    from tracejit.profiler.sampler import Sampler
    from tracejit.report.profile import Profile


def at_exit(options: argparse.Namespace) -> None:
    """Report after the program's threads have ended, and its own exit handlers have run."""
    if not options.auto:  # Under `--auto`, a program may end without ever importing NumPy.
        _load(options)
    counters.retained, sampler = [], None
    if options.profile:
        from tracejit.profiler.sampler import Sampler

        sampler = Sampler()
    atexit.register(_report, options, sampler, os.getpid(), list(sys.path))
    if sampler is not None:
        sampler.start()


def _load(options: argparse.Namespace) -> None:
    names = ["report.graph", "runtime.inspection", *["profiler.attribution"] * options.profile]
    for name in names:
        importlib.import_module(f"tracejit.{name}")


def _report(
    options: argparse.Namespace, sampler: Sampler | None, process: int, path: list[str]
) -> None:
    if os.getpid() != process:
        return
    if sampler is not None:
        sampler.stop()
    # The script's folder may hide a module of the standard library.
    programs_path, sys.path = sys.path, path
    try:
        _load(options)
    finally:
        sys.path = programs_path
    from tracejit.runtime.inspection import explain_all

    stats, profile = tracejit.stats(), _profile(sampler) if sampler else None
    explained = explain_all(counters.owners()) if options.explain or options.html else []
    texts = [str(explanation) for _, explanation in explained if options.explain]
    if options.json:
        found = stats.to_dict() | ({"explanations": texts} if options.explain else {})
        text = json.dumps(found | ({"profile": profile.to_dict()} if profile else {}), indent=2)
    else:
        text = "\n" + "\n\n".join(
            [*texts, f"tracejit: {stats}", *([str(profile)] if profile else [])]
        )
    with contextlib.suppress(OSError, ValueError):  # The script may have closed it.
        sys.stdout.flush()
    print(text, file=sys.stderr)
    if options.html:
        _write_page(options, stats, explained, profile)


def _profile(sampler: Sampler) -> Profile:
    from tracejit.profiler.attribution import profile_of
    from tracejit.runtime.outcomes import Outcomes

    instrumenting = sys.modules.get("tracejit.launch.instrumenting")
    return profile_of(
        sampler, Outcomes(counters.owners(), instrumenting.regions if instrumenting else None)
    )


def _write_page(
    options: argparse.Namespace, stats: Any, explained: list[Any], profile: Profile | None
) -> None:
    from tracejit.report import graph, html, tables

    traces = [
        (x, graph.to_dot(entry.trace) if entry and entry.program else None)
        for entry, x in explained
    ]
    title = f"tracejit report: {os.path.basename(options.script)}"
    page = html.page(title, tables.table_of(stats), traces, profile)
    try:
        with open(options.html, "w", encoding="utf-8", errors="replace") as file:
            file.write(page)
    except OSError as error:
        print(f"tracejit: could not write the report: {error}", file=sys.stderr)
