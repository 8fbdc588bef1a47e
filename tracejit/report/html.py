"""Statistics, explanations and graphs as HTML that needs no script and no other file."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

from tracejit.report import profile, tables

if TYPE_CHECKING:
    from tracejit.report.explanation import Excerpt, Explanation

# Translucent colours suit a notebook's light and dark themes alike.
_STYLE = """
.tracejit { font: 14px/1.45 system-ui, sans-serif; }
.tracejit h2 { font: 600 15px/1.4 ui-monospace, monospace; margin: 2em 0 .2em; }
.tracejit p { margin: .2em 0; }
.tracejit table { border-collapse: collapse; margin: .8em 0; }
.tracejit th, .tracejit td { padding: 3px 10px; text-align: left; vertical-align: top; }
.tracejit :is(.traces, .profile) tr { border-bottom: 1px solid #8884; }
.tracejit .traces :is(td, th):nth-child(n+3) { text-align: right; white-space: nowrap; }
.tracejit :is(.traces, .profile) ul { margin: 2px 0; padding-left: 1.2em; opacity: .8; }
.tracejit code, .tracejit pre, .tracejit .source td { font: 12.5px/1.5 ui-monospace, monospace; }
.tracejit .source { width: 100%; border: 1px solid #8884; }
.tracejit .source th { background: #8882; }
.tracejit .source td { padding: 0 10px; white-space: pre; text-align: left; }
.tracejit .source td:nth-child(1) { text-align: right; opacity: .6; width: 2.5em; }
.tracejit .source td:nth-child(3) { white-space: normal; width: 34em; }
.tracejit :is(.source, .profile) span { padding: 0 6px; border-radius: 8px; white-space: nowrap; }
.tracejit .native { background: #2da44e33; }
.tracejit .library { background: #0969da2e; }
.tracejit .python { background: #d4a72c44; }
.tracejit .break { background: #cf222e38; }
.tracejit pre { padding: 8px 12px; background: #8881; }
.tracejit pre.message { border-left: 3px solid #cf222e; }
.tracejit pre, .tracejit .scroll { overflow-x: auto; }
.tracejit img { background: white; }
.tracejit summary { cursor: pointer; }
"""
_KINDS = {
    profile.Activity.COMPILED: "native",
    profile.Activity.PYTHON: "python",
    profile.Activity.LIBRARY: "library",
    profile.Activity.WAITING: "",
}


def fragment(content: str) -> str:
    return f'<div class="tracejit"><style>{_STYLE}</style>{content}</div>'


def page(
    title: str,
    stats: tables.Table,
    traces: Iterable[tuple[Explanation, str | None]],
    sampled: profile.Profile | None = None,
) -> str:
    """The whole report, from each trace's explanation and DOT graph."""
    parts = [
        f"<h1>{escape(title)}</h1>",
        time_by_line(sampled) if sampled else "",
        statistics(stats),
    ]
    for explained, dot in traces:
        parts.append(explanation(explained))
        if dot and (image := picture(dot)):
            parts.append(_folded("Graph", image))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta name="color-scheme" content="light dark"><title>{escape(title)}</title></head>'
        '<body style="max-width: 1200px; margin: 2em auto; padding: 0 1em">'
        f"{fragment(''.join(parts))}</body></html>\n"
    )


def preformatted(text: str, kind: str = "") -> str:
    return f'<pre class="{kind}">{escape(text)}</pre>'


def picture(dot: str) -> str | None:
    """The graph as an image, so that nothing inside it can act on the page."""
    from tracejit.report.graph import to_svg

    if (svg := to_svg(dot)) is None:
        return None
    address = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return f'<div class="scroll"><img alt="The graph of the trace" src="{address}"></div>'


def statistics(stats: tables.Table) -> str:
    summary = "".join(f"<p>{escape(line)}</p>" for line in stats.summary)
    rows = [_row("th", tables.HEADINGS)]
    for row in stats.rows:
        call, *rest = map(escape, row.cells)
        remarks = "".join(f"<li>{escape(remark)}</li>" for remark in row.remarks)
        rows.append(_row("td", [f"<code>{call}</code>{remarks and f'<ul>{remarks}</ul>'}", *rest]))
    return summary + (f'<table class="traces">{"".join(rows)}</table>' if stats.rows else "")


def time_by_line(sampled: profile.Profile) -> str:
    rows = [_row("th", profile.HEADINGS)]
    for row, cells in sampled.table:
        time, share, ran, place, text = map(escape, cells)
        remark = row.remark and f"<ul><li>{escape(row.remark)}</li></ul>"
        label = f'<span class="{_KINDS.get(row.activity, "break")}">{ran}</span>'
        rows.append(_row("td", [time, share, label, place, f"<code>{text}</code>{remark}"]))
    return (
        f"<p>{escape(sampled.summary)}</p><p><b>{escape(sampled.advice)}</b></p>"
        f'<table class="profile">{"".join(rows)}</table>'
    )


def explanation(explained: Explanation) -> str:
    parts = [f"<h2>{escape(explained.title)}</h2><p>{escape(explained.verdict)}</p>"]
    parts += map(_excerpt, explained.excerpts)
    parts += (preformatted(message, "message") for message in explained.messages)
    parts += (_folded(f"Loops of {x.name}", preformatted(x.loops)) for x in explained.kernels)
    return "".join(parts)


def _excerpt(excerpt: Excerpt) -> str:
    rows = [f'<tr><th colspan="3">{escape(excerpt.title)}</th></tr>']
    for line in excerpt.lines:
        placements = " ".join(
            f'<span class="{x.kind}">{escape(str(x))}</span>' for x in line.placements
        )
        rows.append(_row("td", [str(line.number or ""), escape(line.text), placements]))
    return f'<div class="scroll"><table class="source">{"".join(rows)}</table></div>'


def _folded(summary: str, content: str) -> str:
    return f"<details><summary>{escape(summary)}</summary>{content}</details>"


def _row(tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{cell}</{tag}>' for cell in cells)}</tr>"
