"""When a spot is hot under `auto`, where nobody has asked for a compile.

Compiling is right if the work still to come outweighs it. The `for` loops around a spot tell how
often it will run again, so a long simulation is compiled almost at once, and a script that will be
over in a moment never is. Where they do not tell, the work so far stands for the work to come.
"""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING

from tracejit.frontend.bytecode import dormant, original
from tracejit.hidden_frames import is_ours
from tracejit.runtime.regions import thresholds

if TYPE_CHECKING:
    from tracejit.runtime.regions.spots import Spot


def work_until_hot(spot: Spot, frame: FrameType, done: int, promised: int | None) -> int:
    """How much more work to let pass before asking again. It is 0 or less if the spot is hot.

    `done` is its work so far, and `promised` what is left of this run of it, if that is certain.
    """
    total, is_bounded = done + (promised or 0), promised is not None
    if done >= thresholds.GLANCE:
        factor, is_told = _repetition(spot, frame)
        total, is_bounded = int(total * factor), is_bounded and is_told
    if total - done >= thresholds.FIRST_COMPILE:
        return 0
    needed = thresholds.COMPILE
    if is_bounded:  # But the program may go on to run it again.
        needed = min(thresholds.FIRST_COMPILE, 4 * needed)
    return min(needed - done, max(thresholds.GLANCE - done, done))


def _repetition(spot: Spot, frame: FrameType | None) -> tuple[float, bool]:
    """The iterations that the loops around it will have run, over those so far, and if all tell."""
    factor, is_told, seen = 1.0, True, {spot}
    while frame is not None:
        if (watch := spot.watch.regions.watch_of(frame.f_code)) is None:
            code = original(frame.f_code)
            is_told &= is_ours(code.co_filename) or not dormant.may_loop(code)
        else:
            around = [x for x in watch.loops.values() if frame.f_lineno in x.lines]
            for loop in spot.outer if watch is spot.watch else around:
                if loop not in seen:
                    seen.add(loop)
                    share = loop.share_done()
                    factor, is_told = factor / (share or 1), is_told and share is not None
        frame = frame.f_back
    return factor, is_told
