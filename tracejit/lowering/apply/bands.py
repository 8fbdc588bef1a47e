"""Cutting a sweep into bands and seams at run time, and folding its temporaries to fit them.

A temporary's rows in the middle of a band are needed only while the wavefront passes, so they share
a ring of a few rows. Those near a seam are needed again, and keep memory of their own.

    rows        0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17
    slots       0 1 2 3 4 2 3 4 5 6  7  8  9  7  8  9 10 11
                    --- ring -- seam ----- ring -----

A table gives the slot of each row.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tracejit import tuning
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, constant_part, interval
from tracejit.ir.values import BOOL, INT, Array, Scalar, Value
from tracejit.lowering.loop_tree import Nest
from tracejit.lowering.sweeps import Skew, Sweep, Window
from tracejit.passes.writer import Writer


class Rolling(NamedTuple):
    """The memory of a temporary that keeps only some of its rows."""

    buffer: Value
    axis: int
    slots: Value

    def slot(self, writer: Writer, row: Index) -> Index:
        return writer.integer(Fn.CAST, writer.load(self.slots, [row]))


def largest(writer: Writer, indices: Iterable[Index]) -> Index:
    """The maximum, with no node for what a constant decides."""
    best: dict[Index, int] = {}
    for index in indices:
        constant = constant_part(index)
        best[index - constant] = max(best.get(index - constant, constant), constant)
    found, *others = (part + constant for part, constant in best.items())
    for other in others:
        low, high = interval(other - found)
        if high > 0:
            found = other if low >= 0 else writer.integer(np.maximum, found, other)
    return found


def least(writer: Writer, *indices: Index) -> Index:
    return writer.integer(np.minimum, *indices)


def choose(writer: Writer, left: Index, right: Index, if_less: Index, otherwise: Index) -> Index:
    return writer.integer(Fn.WHERE, writer.map(np.less, BOOL, left, right), if_less, otherwise)


class Bands:
    """Writes the nodes that cut a sweep up. There may be no band, and the edge then does it all."""

    def __init__(self, writer: Writer, sweep: Sweep) -> None:
        self._writer, self._sweep = writer, sweep
        for offset, (shift, length) in sweep.shifts.items():
            nearest = choose(writer, length, 2 * shift, shift - length, shift)
            writer.emit(Op.MAP, [nearest], Fn.CAST, data=True).results = [offset]
        self.skew = Skew(sweep, lambda indices: largest(writer, indices))
        self._windows = {array: self.skew.window(array) for array in sweep.rolling}
        #: The position at which the first band starts.
        self.start, end = self.skew.bounds()
        span = largest(writer, [end - self.start, 0])
        nests = (x for stage in sweep.stages for x in stage.items if isinstance(x, Nest))
        self.work = sum(x.work for x in nests) * sweep.steps
        self.count = self._count(span, self.skew.least_band(self._windows.values()))
        #: One for each band, and at least one.
        self.tasks = writer.integer(np.maximum, self.count, 1)
        self.height = largest(writer, [writer.integer(np.floor_divide, span, self.tasks), 1])

    def _count(self, span: Index, least_band: Index) -> Index:
        """A band for each core, or a few where that leaves the seams a small part."""
        writer, sweep = self._writer, self._sweep
        room = writer.integer(np.floor_divide, span, least_band)
        rounds = writer.integer(np.floor_divide, room, sweep.cores * tuning.SEAMS_IN_SPARE_BAND)
        rounds = least(writer, writer.integer(np.maximum, rounds, 1), tuning.MAX_BANDS_PER_CORE)
        worth = largest(writer, [writer.integer(np.floor_divide, self.work, tuning.BAND_GRAIN), 1])
        # Bands beyond the first for each core come in whole rounds, or some cores would wait.
        full = least(writer, rounds, writer.integer(np.floor_divide, worth, sweep.cores))
        return least(writer, choose(writer, 0, full, full * sweep.cores, worth), room)

    def fold(self) -> dict[Value, Rolling]:
        """Allocate the rolling buffers. Those with equal windows share their table."""
        groups: dict[Window, list[Value]] = {}
        for array, window in self._windows.items():
            groups.setdefault(window, []).append(array)
        return {x: y for pair in groups.items() for x, y in self._fold(*pair).items()}

    def _fold(self, window: Window, arrays: Sequence[Value]) -> dict[Value, Rolling]:
        writer, axes = self._writer, self._sweep.axes
        heights = [array.type.shape[axes[array]] for array in arrays]
        first, seam = self.start + window.after, window.before + window.after
        # With no band there is no middle, and each row is its own slot.
        middle = (self.height - seam) * least(writer, self.count, 1)
        saved = largest(writer, [middle - window.rows, 0])
        slots = writer.allocate(Array.dense(INT.dtype, [largest(writer, heights)]))
        with writer.loop(slots.type.size) as row:
            band = writer.integer(np.floor_divide, largest(writer, [row - first, 0]), self.height)
            band = least(writer, band, self.tasks - 1)
            inside = largest(writer, [row - first - band * self.height, 0])
            turns = inside - writer.integer(np.remainder, inside, window.rows)
            slot = row - band * saved - choose(writer, inside, middle, turns, saved)
            writer.store(slots, [row], writer.map(Fn.CAST, Scalar(INT.dtype), slot))
        folded = {}
        for array, height in zip(arrays, heights, strict=True):
            kind, axis = array.type, axes[array]
            rows = largest(writer, [height, first + self.count * self.height - seam])
            rows = least(writer, height, rows - self.count * saved)
            shape = [*kind.shape[:axis], rows, *kind.shape[axis + 1 :]]
            buffer = writer.allocate(Array.dense(kind.dtype, shape, kind.order))
            folded[array] = Rolling(buffer, axis, slots)
        return folded
