"""Recording NumPy calls for a tape that is open in plain Python."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from typing import Any

from tracejit.autodiff import trees
from tracejit.autodiff.array_like import ArrayLikeObject, call_method
from tracejit.autodiff.errors import GradientError, calling_line
from tracejit.autodiff.inlined import inlined
from tracejit.autodiff.recording import Entry, Step, open_logs
from tracejit.ir.originals import np

#: Their results do not depend on the argument's values, but are often written to next.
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


def dispatch(function: Any, args: Any, kwargs: Any) -> Any:
    """Call `function` on plain arrays, and tell the open tapes that follow its arguments."""
    if not open_logs.get():
        args, kwargs = trees.mapped((args, kwargs), value_of)
        return function(*args, **kwargs)
    args, kwargs = _naming_out(function, args, kwargs)
    if (written := _written(function, args, kwargs)) is not NotImplemented:
        return written
    call = trees.mapped((tuple(args), kwargs), _entry)
    entries = [leaf for leaf in trees.leaves(call) if type(leaf) is Entry]
    result = _call_unchanged(function, call)
    if any(type(leaf) is Recorded for leaf in trees.leaves(result)):
        raise GradientError(
            "a custom_gradient function uses a differentiated value that is not one of its "
            "arguments. Pass it as an argument."
        )
    logs = [log for log in open_logs.get() if not log.known.isdisjoint(entries)]
    if not logs:
        return result
    outputs: list[Entry | None] = []

    def wrap(leaf: Any) -> Any:
        numeric = isinstance(leaf, np.ndarray | np.generic | float | complex)
        outputs.append(Entry(leaf) if numeric and np.result_type(leaf).kind in "fc" else None)
        return leaf if outputs[-1] is None else Recorded(outputs[-1])

    wrapped = trees.mapped(result, wrap)
    kept = trees.mapped(call, lambda x: x.copy() if isinstance(x, np.ndarray) else x)
    step = Step(function, kept, outputs, calling_line())
    for log in logs:
        log.known.update(filter(None, outputs))
        log.steps += [] if function in _BLANKS else [step]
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


def _naming_out(function: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The same call, with `out` and all that follows it passed by keyword."""
    if function is call_method:  # A method has its `out` where the function of that name does.
        twin = getattr(np, args[0], None)
        rest, kwargs = _naming_out(twin, args[1:], kwargs)
        return (args[0], *rest), kwargs
    names = _positional_names(function) if _is_numpy(function) else []
    if len(args) > len(names) or "out" not in names[: len(args)]:
        return args, kwargs
    start = names.index("out")
    named = dict(zip(names[start:], args[start:], strict=False))
    return (args[:start], named | kwargs) if named.keys().isdisjoint(kwargs) else (args, kwargs)


def _call_unchanged(function: Any, call: Any) -> Any:
    """Make the call on plain arrays, refusing any write by NumPy to a recorded one."""
    is_guarded = function is call_method or _is_numpy(function)
    views = []

    def plain(leaf: Any) -> Any:
        value = value_of(leaf)
        if not (is_guarded and type(leaf) is Entry and isinstance(value, np.ndarray)):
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


def _written(function: Any, args: Any, kwargs: Any) -> Any:
    """Make a call that writes to an argument as one that gives a new value."""
    out = kwargs.get("out")
    if out is not None:
        (target,) = out if type(out) is tuple else (out,)
        rest = {name: value for name, value in kwargs.items() if name != "out"}
        if "where" in rest:
            raise GradientError("a tape cannot record out= with where=. Use np.where.")
        target[...] = dispatch(function, args, rest)
        return target
    if function in _WRITERS or getattr(function, "args", ())[:1] == ("at",):
        args[0][...] = dispatch(changed, (function, *args), kwargs)
        return None
    return NotImplemented


@inlined
def changed(change: Any, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A copy of `array` on which `change` has worked in place."""
    result = np.array(array)
    change(result, *args, **kwargs)
    return result


def _link_views(result: Any, function: Any, args: Any, kwargs: Any) -> None:
    """A view has to follow its base through later stores."""
    for position, view in enumerate(trees.leaves(result)):
        if type(view) is Recorded and isinstance(view._entry.value, np.ndarray):
            for base in args:
                entry = _entry(base)
                if type(entry) is Entry and np.may_share_memory(view._peek(), entry.value):
                    view._origin = base, entry, (function, args, kwargs), position


def value_of(leaf: Any) -> Any:
    if type(leaf) is Entry:
        return leaf.value
    return leaf._peek() if isinstance(leaf, ArrayLikeObject) else leaf


def _entry(leaf: Any) -> Any:
    if isinstance(leaf, Watched):
        return read(leaf) if leaf.dtype.kind in "fc" else leaf._peek()
    return leaf._current() if type(leaf) is Recorded else leaf


def _has_changed(base: Any, entry: Entry) -> bool:
    if isinstance(base, Watched) and not open_logs.get():
        return not np.array_equal(base._peek(), entry.value)
    return _entry(base) is not entry


def read(variable: Watched) -> Entry:
    logs = open_logs.get()
    entry = next((log.latest[variable] for log in logs if variable in log.latest), None)
    entry = entry or Entry(variable._peek().copy())
    for log in logs:
        if variable not in log.latest:
            log.begin(variable, entry)
    return entry


def replace(variable: Watched, value: Any) -> None:
    """Note that a Variable now holds `value`."""
    entry = value._current() if type(value) is Recorded else Entry(variable._peek().copy())
    for log in open_logs.get():
        log.latest[variable] = entry


class Watched(ArrayLikeObject):
    """Something that every open tape follows without being asked."""

    __slots__ = ()
    __hash__ = object.__hash__
    _dispatch = staticmethod(dispatch)

    def _plain(self) -> Any:
        if open_logs.get() and self.dtype.kind in "fc":
            raise GradientError(_LOST)
        return self._peek()


class Recorded(ArrayLikeObject):
    """An array or number that was computed under a tape. A store moves it to a new entry."""

    __slots__ = ("_entry", "_origin", "_start")
    _dispatch = staticmethod(dispatch)

    def __init__(self, entry: Entry) -> None:
        #: A gradient by it is one by the value that it began with.
        self._entry = self._start = entry
        #: For a view: its base, the base's entry then, and how to take the view again.
        self._origin: tuple[Any, Entry, Any, int] | None = None

    def _current(self) -> Entry:
        if self._origin is not None and _has_changed(*self._origin[:2]):
            base, _, call, position = self._origin
            view = trees.leaves(dispatch(*call))[position]
            self._entry = view._entry if type(view) is Recorded else Entry(view)
            self._origin = base, _entry(base), call, position
        return self._entry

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
        new = dispatch(changed, (operator.setitem, self, key, value), {})
        if self._origin is None:
            self._entry = new._entry if type(new) is Recorded else Entry(new)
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
