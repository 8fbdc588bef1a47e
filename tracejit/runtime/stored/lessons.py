"""The part of a profile that is stored with a trace: the types seen, and the guards loosened.

A process that loads the trace and then needs another one starts from these, and so does not have
to learn them again. They only steer the tracer, which guards whatever it takes from them.
"""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from tracejit.frontend.model import examples
from tracejit.frontend.model.examples import Instance, OneOf
from tracejit.frontend.model.profile import Profile
from tracejit.frontend.model.symbolic import assemble
from tracejit.ir.originals import np
from tracejit.ir.values import is_scalar
from tracejit.runtime.stored import user_data
from tracejit.runtime.stored.pickling import NotStorable

if TYPE_CHECKING:
    from tracejit.runtime.stored.traces import TraceFile


def dumps(profile: Profile, file: TraceFile) -> list[bytes]:
    """One pickle for each lesson, since some may be of objects that another process lacks."""
    lessons: list[bytes] = []
    for site in dict.fromkeys([*profile.observed, *profile.loose]):
        with contextlib.suppress(NotStorable):
            observed = [_without_data(profile.observed[site])] if site in profile.observed else []
            lessons.append(file.dumps((site, observed, site in profile.loose), profile)[0])
    return lessons


def load(lessons: list[bytes], file: TraceFile, profile: Profile) -> None:
    """Add to `profile`, except where it knows better from this process's own runs."""
    for pickled in lessons:
        with contextlib.suppress(NotStorable):
            site, observed, is_loose = file.loads(pickled, profile)
            for example in observed:
                profile.observed.setdefault(site, example)
            if is_loose:
                profile.loose.add(site)


def _without_data(example: Any) -> Any:
    """An example of the same kind, with none of the user's numbers, sizes or keys."""
    cls = type(example)
    if cls in (np.ndarray, np.recarray):
        return _HollowArray(example)
    if examples.is_date(example):
        return np.int64(1).view(example.dtype)
    if cls is OneOf:
        return OneOf(tuple(map(_without_data, example.options)))
    if cls is Instance and example is not examples.UNKNOWN and example is not examples.ANY_BOOL:
        return Instance(example.cls, _without_data(example.item))
    if isinstance(example, tuple):
        return assemble(cls, [*map(_without_data, example)])
    if cls is int:
        return user_data.magnitude(example)
    return cls(1) if is_scalar(example) else example


class _HollowArray:
    """Is unpickled as an example of an array, with the same layout and roughly the same sizes."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __reduce__(self) -> tuple[Any, ...]:
        array = self._array
        shape, strides = [*map(user_data.magnitude, array.shape)], [0] * array.ndim
        order = sorted(range(array.ndim), key=lambda axis: abs(array.strides[axis]))
        step, reach = array.itemsize, array.itemsize
        for axis in (axis for axis in order if array.strides[axis]):
            has_gaps = array.strides[axis] != reach
            strides[axis] = step = step * (1 + has_gaps)
            step *= max(shape[axis], 1)
            reach = abs(array.strides[axis]) * array.shape[axis]
        return examples.hollow, (array.dtype, shape, strides, array.flags.writeable)
