"""Intercepting NumPy calls for the tapes that are open in plain Python.

Variables and `Recorded` values send every call on them to `record`, which makes the call on plain
arrays and logs it. The log holds only pure calls: `a[k] = x` is logged as the making of a changed
copy of `a`, which becomes the next version of `a`.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from typing import Any

from tracejit.autodiff import trees
from tracejit.autodiff.array_like import ArrayLikeObject, call_method
from tracejit.autodiff.errors import CAPTURED_BY_CUSTOM, GradientError, calling_line
from tracejit.autodiff.inlined import inlined
from tracejit.autodiff.tape.log import LoggedCall, LoggedValue, open_logs
from tracejit.ir.originals import np

#: These need no gradient. Their results are still recorded, so that values can be stored there.
_BLANKS = (np.zeros_like, np.ones_like, np.empty_like)
_WRITERS = (np.copyto, np.put, np.place, np.putmask, np.fill_diagonal, np.put_along_axis)
_LOST = (
    "a value that a tape is recording is turned into a plain array or number, which would "
    "lose its gradient. To store into an array, make it with np.zeros_like(x) or tape.watch; "
    "to add, write a = a + x; to look at the value, use stop_gradient. grad has no such limit."
)
_OVERWRITES = (
    "a tape cannot record this call, which writes to an argument. Use the form that gives a "
    "new array, or use grad."
)


def record(function: Any, args: Any, kwargs: Any) -> Any:
    """Call `function` on plain arrays, and log the call on the tapes that follow an argument."""
    if not open_logs.get():
        args, kwargs = trees.mapped((args, kwargs), value_of)
        return function(*args, **kwargs)
    args, kwargs = _with_out_by_keyword(function, args, kwargs)
    if (written := _record_write(function, args, kwargs)) is not NotImplemented:
        return written
    call = trees.mapped((tuple(args), kwargs), _version)
    versions = [leaf for leaf in trees.leaves(call) if type(leaf) is LoggedValue]
    result = _call_read_only(function, call)
    if any(type(leaf) is Recorded for leaf in trees.leaves(result)):
        raise GradientError(CAPTURED_BY_CUSTOM)
    logs = [log for log in open_logs.get() if not log.known.isdisjoint(versions)]
    if not logs:
        return result
    outputs: list[LoggedValue | None] = []

    def wrap(leaf: Any) -> Any:
        numeric = isinstance(leaf, np.ndarray | np.generic | float | complex)
        outputs.append(LoggedValue(leaf) if numeric and np.result_type(leaf).kind in "fc" else None)
        return leaf if outputs[-1] is None else Recorded(outputs[-1])

    wrapped = trees.mapped(result, wrap)
    kept = trees.mapped(call, lambda x: x.copy() if isinstance(x, np.ndarray) else x)
    logged = LoggedCall(function, kept, outputs, calling_line())
    for log in logs:
        log.known.update(filter(None, outputs))
        log.calls += [] if function in _BLANKS else [logged]
    _link_views(wrapped, function, args, kwargs)
    return wrapped


def _is_numpy(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    return module.partition(".")[0] == "numpy" and not isinstance(function, np.ufunc)


@functools.cache
def _positional_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]


def _with_out_by_keyword(function: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The same call, with `out` and all that follows it passed by keyword."""
    if function is call_method:  # A method has its `out` where the function of that name does.
        rest, kwargs = _with_out_by_keyword(getattr(np, args[0], None), args[1:], kwargs)
        return (args[0], *rest), kwargs
    names = _positional_names(function) if _is_numpy(function) else []
    if len(args) > len(names) or "out" not in names[: len(args)]:
        return args, kwargs
    start = names.index("out")
    named = dict(zip(names[start:], args[start:], strict=False))
    return (args[:start], named | kwargs) if named.keys().isdisjoint(kwargs) else (args, kwargs)


def _call_read_only(function: Any, call: Any) -> Any:
    """Make the call on plain arrays, refusing any write by NumPy to a recorded one."""
    is_guarded = function is call_method or _is_numpy(function)
    views = []

    def plain(leaf: Any) -> Any:
        value = value_of(leaf)
        if not (is_guarded and type(leaf) is LoggedValue and isinstance(value, np.ndarray)):
            return value
        views.append(value.view())
        views[-1].flags.writeable = False
        return views[-1]

    args, kwargs = trees.mapped(call, plain)
    try:
        result = function(*args, **kwargs)
    except ValueError as error:
        if views and any(words in str(error) for words in ("read-only", "not acceptable")):
            raise GradientError(_OVERWRITES) from error
        raise
    for leaf in trees.leaves(result) if views else ():
        if isinstance(leaf, np.ndarray) and any(np.may_share_memory(leaf, x) for x in views):
            with contextlib.suppress(ValueError):  # Its memory was read-only to begin with.
                leaf.flags.writeable = True
    return result


def _record_write(function: Any, args: Any, kwargs: Any) -> Any:
    """Record a call that writes to an argument as a pure call and a store, if it is one."""
    out = kwargs.get("out")
    if out is not None:
        (target,) = out if type(out) is tuple else (out,)
        rest = {name: value for name, value in kwargs.items() if name != "out"}
        if "where" in rest:
            raise GradientError("a tape cannot record out= with where=. Use np.where.")
        target[...] = record(function, args, rest)
        return target
    if function in _WRITERS or getattr(function, "args", ())[:1] == ("at",):
        args[0][...] = record(updated_copy, (function, *args), kwargs)
        return None
    return NotImplemented


@inlined
def updated_copy(change: Any, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A copy of `array` on which `change` has worked in place."""
    result = np.array(array)
    change(result, *args, **kwargs)
    return result


def _link_views(result: Any, function: Any, args: Any, kwargs: Any) -> None:
    """Note the base of each view in a result, so that the view can show later stores to it."""
    for position, view in enumerate(trees.leaves(result)):
        if type(view) is Recorded and isinstance(view._version.value, np.ndarray):
            for base in args:
                version = _version(base)
                if type(version) is LoggedValue and np.may_share_memory(
                    view._peek(), version.value
                ):
                    view._origin = base, version, (function, args, kwargs), position


def value_of(leaf: Any) -> Any:
    """The plain array or number behind a leaf. No tape sees the read."""
    if type(leaf) is LoggedValue:
        return leaf.value
    return leaf._peek() if isinstance(leaf, ArrayLikeObject) else leaf


def _version(leaf: Any) -> Any:
    """The current version of a recorded value or Variable. Any other leaf stays as it is."""
    if isinstance(leaf, Watched):
        return _read_variable(leaf) if leaf.dtype.kind in "fc" else leaf._peek()
    return leaf._current() if type(leaf) is Recorded else leaf


def _has_changed(base: Any, version: LoggedValue) -> bool:
    if isinstance(base, Watched) and not open_logs.get():
        return not np.array_equal(base._peek(), version.value)
    return _version(base) is not version


def _read_variable(variable: Watched) -> LoggedValue:
    logs = open_logs.get()
    version = next((log.latest[variable] for log in logs if variable in log.latest), None)
    version = version or LoggedValue(variable._peek().copy())
    for log in logs:
        if variable not in log.latest:
            log.begin(variable, version)
    return version


def note_assignment(variable: Watched, value: Any) -> None:
    """Note that a Variable now holds `value`."""
    version = value._current() if type(value) is Recorded else LoggedValue(variable._peek().copy())
    for log in open_logs.get():
        log.latest[variable] = version


class Watched(ArrayLikeObject):
    """The base of `Variable`: an array that every open tape follows without a call of `watch`."""

    __slots__ = ()
    __hash__ = object.__hash__
    _dispatch = staticmethod(record)

    def _plain(self) -> Any:
        if open_logs.get() and self.dtype.kind in "fc":
            raise GradientError(_LOST)
        return self._peek()


class Recorded(ArrayLikeObject):
    """An array or number that was computed under a tape. A store gives it a new version."""

    __slots__ = ("_origin", "_start", "_version")
    _dispatch = staticmethod(record)

    def __init__(self, version: LoggedValue) -> None:
        #: As a source of a gradient, the object stands for `_start`, whatever is stored later.
        self._version = self._start = version
        #: For a view: its base, the base's version then, and how to take the view again.
        self._origin: tuple[Any, LoggedValue, Any, int] | None = None

    def _current(self) -> LoggedValue:
        if self._origin is not None and _has_changed(*self._origin[:2]):
            base, _, call, position = self._origin
            view = trees.leaves(record(*call))[position]
            self._version = view._version if type(view) is Recorded else LoggedValue(view)
            self._origin = base, _version(base), call, position
        return self._version

    def _peek(self) -> Any:
        return self._current().value

    def _plain(self) -> Any:
        if any(self._current() in log.known for log in open_logs.get()):
            raise GradientError(_LOST)
        value = self._peek()  # The tape may still need it as it is.
        return value.copy("K") if isinstance(value, np.ndarray) else value

    def __repr__(self) -> str:
        return repr(self._peek())

    def __str__(self) -> str:
        return str(self._peek())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._peek(), digits)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self._plain(),), 0)

    def __setitem__(self, key: Any, value: Any) -> None:
        new = record(updated_copy, (operator.setitem, self, key, value), {})
        if self._origin is None:
            self._version = new._version if type(new) is Recorded else LoggedValue(new)
            return
        base, _, (function, args, _), _ = self._origin
        if function is not operator.getitem:
            raise GradientError(
                "a tape cannot record a store through a reshaped or transposed view. "
                "Store into the array itself, or use grad."
            )
        base[args[1]] = new


def _in_place(function: Any) -> Any:
    def method(self: Recorded, other: Any) -> Any:
        if not isinstance(self._peek(), np.ndarray):
            return function(self, other)
        self[...] = function(self, other)
        return self

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"):
    setattr(Recorded, f"__i{_name}__", _in_place(getattr(operator, _name)))
