"""What `f.trace(...)` returns."""

from __future__ import annotations

import functools

from tracejit.ir.nodes import Trace
from tracejit.ir.printer import format_trace
from tracejit.report import graph, html
from tracejit.report.listing import listing, without_stub


class Traced:
    """A trace. `str` gives its nodes."""

    def __init__(self, trace: Trace, signature: str) -> None:
        self._trace, self._text = trace, format_trace(trace, without_stub)
        #: A NumPy module that defines the traced function.
        self.source = listing(trace, signature)

    def __repr__(self) -> str:
        return self._text

    @functools.cached_property
    def _dot(self) -> str:
        from tracejit.backend.emit import is_supported
        from tracejit.passes.pipeline import optimise

        optimise(self._trace, is_supported)
        return graph.to_dot(self._trace)

    def to_dot(self) -> str:
        """The graph in Graphviz's language, with kernels and loops as clusters."""
        return self._dot

    def _repr_html_(self) -> str:
        return html.fragment(html.picture(self.to_dot()) or html.preformatted(self._text))
