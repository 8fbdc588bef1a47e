"""What one trace has asked about one class, and a quick test that the answers still hold."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable
from typing import Any

from tracejit.frontend.classes import in_class

#: A function of a class and some constants. Its answers can be compared and pickled.
Question = Callable[..., Any]

#: In `PyTypeObject`, `tp_version_tag` comes two pointers after `tp_weaklist`.
_VERSION_OFFSET = type.__weakrefoffset__ + 2 * ctypes.sizeof(ctypes.c_void_p)
#: CPython's tag for a class that has changed since it was last looked into.
_NO_VERSION = 0


class ClassRecord:
    """The guard on a class. It is stored with a trace, and works in another process too.

    CPython gives a class a new version tag after any change to it or to one of its bases. So the
    questions are asked again only when the tag has moved, and a change that leaves the answers
    alone, such as `Model.count += 1`, keeps the trace.
    """

    __slots__ = ("_entries", "_seen", "_version", "answers", "cls")

    def __init__(self, cls: type, answers: dict[tuple[Any, ...], Any] | None = None) -> None:
        self.cls = cls
        #: By the question and its arguments.
        self.answers = answers or {}
        self._version = _version_of(cls) if has_version_tags() else ctypes.c_uint(_NO_VERSION)
        #: The tag under which the answers were last found to hold.
        self._seen: int | None = None
        self._entries: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ClassRecord, (self.cls, self.answers)

    def ask(self, question: Question, *args: Any) -> Any:
        return self.answers.setdefault((question, *args), question(self.cls, *args))

    def holds(self) -> bool:
        return self._version.value == self._seen or self._ask_again()

    @property
    def version_address(self) -> int:
        return ctypes.addressof(self._version)

    def version_seen(self) -> int | None:
        """A tag under which the answers hold, for machine code to find at `version_address`."""
        return self._seen if self.holds() else None

    def entry(self, name: str) -> Any:
        """What the class now holds under `name`. The entry is cached until the class changes."""
        if self._version.value != self._seen and not self._ask_again():
            raise LookupError(name)
        if name not in self._entries:
            self._entries[name] = in_class(self.cls, name)
        return self._entries[name]

    def change(self) -> str | None:
        """The first answer that has changed, in the user's terms, or None."""
        for (question, *args), answer in self.answers.items():
            if question(self.cls, *args) != answer:
                if args and type(args[0]) is str:
                    return f"{self.cls.__name__}.{args[0]} has changed"
                return f"the class {self.cls.__name__} has changed"
        return None

    def _ask_again(self) -> bool:
        _give_version(self.cls)
        version = self._version.value  # Read first, in case another thread is changing the class.
        if self.change() is not None:
            return False
        self._entries = {name: in_class(self.cls, name) for name in list(self._entries)}
        self._seen = None if version == _NO_VERSION else version
        return True


def _version_of(cls: type) -> ctypes.c_uint:
    """A live view of the tag. The caller keeps the class alive."""
    return ctypes.c_uint.from_address(id(cls) + _VERSION_OFFSET)


def _give_version(cls: type) -> None:
    """Have CPython give the class a tag, as any look-up does. This one runs no descriptor."""
    with contextlib.suppress(AttributeError):
        type.__getattribute__(cls, "no attribute")


@functools.cache
def has_version_tags() -> bool:
    """Whether the tag is where we look, and behaves as we expect."""
    base = type("Base", (), {})
    derived = type("Derived", (base,), {})
    version, seen = _version_of(derived), list[int]()
    for changed in (derived, base, derived):
        setattr(changed, "probe", len(seen))  # noqa: B010
        if version.value != _NO_VERSION:
            return False
        _give_version(derived)
        seen.append(version.value)
    return _NO_VERSION not in seen and len(set(seen)) == len(seen)
