"""Rewrite the listings of docs/dev/internals.md from the compiler: `python -m tools.internals`.

A listing is the fenced block after a comment such as `<!-- tracing -->`.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any
from unittest import mock

import tracejit
from tracejit.backend.emit import emit_kernel
from tracejit.backend.target import vector_bytes
from tracejit.ir.nodes import Trace
from tracejit.ir.ops import Op
from tracejit.ir.printer import format_nest, format_trace
from tracejit.ir.python.source import Source
from tracejit.lowering.lower import lower
from tracejit.passes import pipeline
from tracejit.report.schedules import format_schedule

PAGE = Path(__file__).parent.parent / "docs" / "dev" / "internals.md"
_LISTING = re.compile(r"(<!-- (\w+) -->\n```\w*\n)(.*?)(```)", re.DOTALL)
#: The page describes one machine, whichever machine writes it.
_FEATURES, _CORES = frozenset({"avx", "avx2", "fma"}), 2
_WIDTH = 100


def _listings(example: str) -> dict[str, str]:
    names: dict[str, Any] = {}
    exec(compile(example, "decay.py", "exec"), names)
    found, traces = {"example": example}, {}

    def observe(step: str, trace: Trace) -> None:
        found[step], traces[step] = format_trace(trace), trace

    with mock.patch.object(pipeline, "OBSERVERS", [observe]):
        tracejit.jit(names["decay"], cache=False).explain(*names["arguments"])
    trace = traces["connect"]
    # The page shows the guard once.
    found["passes"] = re.sub(r"(?s)  guard:.*?\n(?=  \w)", "  guard: ...\n", format_trace(trace))
    driver = Source(trace, readable=True).text
    found["driver"] = re.sub(
        r"(?s)( +if not \(len.*?\n).*?\n(?=    \S)", r"\1        ...\n", driver
    )
    (kernel,) = (node for node in trace.body if node.op is Op.KERNEL)
    lowered = lower(kernel, vector_bytes(_FEATURES), cores=_CORES)
    found["schedule"] = format_schedule(kernel.name, lowered.schedule)
    found["nest"] = format_nest(kernel.name, lowered.inputs, lowered.body, lowered.outputs)
    blocks = re.split(r"\n(?=\w+:\n)", str(emit_kernel(lowered, _FEATURES, _CORES).module))
    found["llvm"] = next(block for block in blocks if "store <" in block)
    return {name: _abridged(text) for name, text in found.items()}


def _abridged(listing: str) -> str:
    return "\n".join(
        line if len(line) <= _WIDTH else line[: _WIDTH - 3].rstrip() + "..."
        for line in listing.strip().splitlines()
    )


def page() -> str:
    text = PAGE.read_text(encoding="utf-8")
    listings = _listings(next(x[3] for x in _LISTING.finditer(text) if x[2] == "example"))
    return _LISTING.sub(lambda x: f"{x[1]}{listings[x[2]]}\n{x[4]}", text)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
