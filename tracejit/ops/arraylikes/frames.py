"""A pandas DataFrame, which is only a holder of columns."""

from __future__ import annotations

from typing import Any, NamedTuple

from tracejit.ops.arraylikes.steps import Rules


class Frame(NamedTuple):
    rows: Any


FORM = Frame
RULES = Rules()


@RULES.add(len)
def length(frame: Frame) -> Any:
    return frame.rows
