"""The classes that are array-likes. Few subclasses are, since they may change any operation."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from tracejit.ir.arraylikes import labelled, masked, series
from tracejit.ir.originals import np

#: Among the fields of an object's example, the name of the example of its parts.
PARTS = "<parts>"
_name_of, _mro_of = (vars(type)[name].__get__ for name in ("__name__", "__mro__"))


def _always() -> bool:
    return True


class Kind(NamedTuple):
    """How to take apart and put together the instances of one class."""

    module: str
    name: str
    #: The module of `ops/arraylikes/` that has its operations.
    #: A class has none if it *stands for* its array: every operation is that array's own. The
    #: tracer gets the array by tracing the class's `_array`, so that a derivative sees the read.
    rules: str
    #: Gives a tuple of parts, or None for an instance that is opaque.
    flatten: Callable[[Any], tuple[Any, ...] | None]
    #: How many parts that gives. They are the first fields of a form.
    part_count: int
    #: Makes an instance from the fields of a form. Without it, every result is a plain array.
    unflatten: Callable[..., Any] | None = None
    #: Whether the library's release and its options are those that the operations follow.
    is_usable: Callable[[], bool] = _always
    #: For a class that holds array-likes by name. They take what `flatten` takes, and a name.
    #: `member` makes the array-like, and `flatten_member` gives its parts without doing so.
    member: Callable[[Any, str], Any] | None = None
    flatten_member: Callable[[Any, str], tuple[Any, ...] | None] | None = None
    #: The name of the members' class.
    members: str = ""
    #: Like `unflatten`, for a member of an instance that was never made.
    unflatten_member: Callable[..., Any] | None = None
    #: If assigning a member changes nothing else: its parts, from an example of its array.
    example_of_member: Callable[[Any], tuple[Any, ...]] | None = None

    @property
    def is_bare(self) -> bool:
        """Whether it is one array and nothing more."""
        return self.unflatten is None and self.member is None

    @property
    def cls(self) -> Any:
        return getattr(sys.modules.get(self.module), self.name, None)


def _plain_view(array: Any) -> tuple[Any]:
    return (np.asarray(array),)


KINDS = {
    kind.name: kind
    for kind in (
        Kind("tracejit.autodiff.variable", "Variable", "", _plain_view, 1),
        Kind("numpy", "memmap", "memmaps", _plain_view, 1),
        Kind("numpy.ma", "MaskedArray", "masked", masked.flatten, 4, masked.unflatten),
        Kind("pandas", "Series", "series", series.flatten, 2, series.unflatten, series.is_usable),
        Kind(
            "pandas", "DataFrame", "frames", series.flatten_frame, 1, None, series.is_usable,
            series.column, series.flatten_column, "Series",
            example_of_member=series.example_of_column,
        ),
        Kind(
            "xarray", "DataArray", "labelled", labelled.flatten, 3, labelled.unflatten,
            labelled.is_usable, labelled.member, labelled.flatten_member, "DataArray",
            labelled.unflatten_coordinate,
        ),
        Kind(
            "xarray", "Dataset", "datasets", labelled.flatten_dataset, 0, None, labelled.is_usable,
            labelled.member, labelled.flatten_member, "DataArray",
        ),
    )
}  # fmt: skip


def kind_of(cls: type | None) -> Kind | None:
    """The kind of a class, if it has one with composites. This runs none of the user's code."""
    kind = None if cls is None else KINDS.get(_name_of(cls))
    return kind if kind is not None and kind.rules and kind.cls is cls else None


def stand_in_of(cls: type | None) -> Kind | None:
    """The kind of a class that stands for its array. Its subclasses do so too."""
    for base in _mro_of(cls) if cls is not None else ():
        if (kind := KINDS.get(_name_of(base))) and not kind.rules and kind.cls is base:
            return kind
    return None
