"""The methods and operators of an array, for objects that stand for one."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from tracejit.autodiff.inlined import inlined, traced_by
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Sym, class_of
from tracejit.frontend.objects import arraylikes, attributes, sequences
from tracejit.ir.arraylikes.kinds import stand_in_of
from tracejit.ir.originals import np
from tracejit.reasons import Reason, Unsupported

_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_ONE_SIDED = "lt le gt ge eq ne neg pos abs invert"
_METHODS = (
    "all any argmax argmin argsort astype clip conj copy cumprod cumsum diagonal dot flatten "
    "max mean min nonzero prod ravel repeat reshape round squeeze std sum swapaxes take trace "
    "transpose var"
)


class ArrayLikeObject:
    """The base of Variables and recorded values, which sends array operations to `_dispatch`."""

    __slots__ = ()

    def _peek(self) -> Any:
        """The plain array, for uses that need no gradient, such as reading its shape."""
        raise NotImplementedError

    @staticmethod
    def _dispatch(function: Any, args: Any, kwargs: Any) -> Any:
        """Run `function(*args, **kwargs)`, where some arguments are such objects."""
        raise NotImplementedError

    def _plain(self) -> Any:
        """The plain array, for code that no tape sees. Raises if a gradient would be lost."""
        raise NotImplementedError

    @property
    @inlined
    def shape(self) -> tuple[int, ...]:
        return self._peek().shape  # type: ignore[no-any-return]

    @property
    @inlined
    def dtype(self) -> np.dtype[Any]:
        return self._peek().dtype  # type: ignore[no-any-return]

    @property
    @inlined
    def ndim(self) -> int:
        return self._peek().ndim  # type: ignore[no-any-return]

    @property
    @inlined
    def size(self) -> int:
        return self._peek().size  # type: ignore[no-any-return]

    @property
    @inlined
    def T(self) -> Any:
        return np.transpose(self)

    @inlined
    def __len__(self) -> int:
        return len(self._peek())

    @inlined
    def __bool__(self) -> bool:
        return bool(self._peek())

    @inlined
    def __int__(self) -> int:
        return int(self._peek())

    @inlined
    def __index__(self) -> int:
        return operator.index(self._peek())

    @inlined
    def __float__(self) -> float:
        return float(np.asarray(self))

    def __complex__(self) -> complex:
        return complex(np.asarray(self))

    @inlined
    def item(self, *index: Any) -> Any:
        return np.asarray(self).item(*index)

    @inlined
    def numpy(self) -> NDArray[Any]:
        """The value as a plain array of its own."""
        return np.array(self)

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def __format__(self, spec: str) -> str:
        return format(self._peek(), spec)

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return self._dispatch(operator.getitem, (self, key), {})

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._plain(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else functools.partial(call_method, method, ufunc)
        return self._dispatch(function, args, kwargs)

    def __array_function__(self, function: Any, _types: Any, args: Any, kwargs: Any) -> Any:
        return self._dispatch(function, args, kwargs)

    if TYPE_CHECKING:  # The loops below define these and their like.

        def __getattr__(self, name: str) -> Any: ...
        def __add__(self, other: Any) -> Any: ...
        def __radd__(self, other: Any) -> Any: ...
        def __sub__(self, other: Any) -> Any: ...
        def __rsub__(self, other: Any) -> Any: ...
        def __mul__(self, other: Any) -> Any: ...
        def __rmul__(self, other: Any) -> Any: ...
        def __truediv__(self, other: Any) -> Any: ...
        def __rtruediv__(self, other: Any) -> Any: ...
        def __pow__(self, other: Any) -> Any: ...
        def __matmul__(self, other: Any) -> Any: ...
        def __rmatmul__(self, other: Any) -> Any: ...
        def __lt__(self, other: Any) -> Any: ...
        def __le__(self, other: Any) -> Any: ...
        def __gt__(self, other: Any) -> Any: ...
        def __ge__(self, other: Any) -> Any: ...
        def __neg__(self) -> Any: ...
        def __abs__(self) -> Any: ...


@inlined
def call_method(name: str, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(array, name)(*args, **kwargs)


def _array_of(t: Tracer, receiver: Sym) -> Sym:
    if stand_in_of(class_of(receiver)) is None:
        raise Unsupported(Reason.CONSTRUCT, "a value that a tape outside this function records")
    return arraylikes.as_arrays(t, receiver)


def _operator(function: Any, reflected: bool = False) -> Any:
    def method(self: ArrayLikeObject, *other: Any) -> Any:
        return self._dispatch(function, (*other, self) if reflected else (self, *other), {})

    return method


def _method(name: str) -> Any:
    def method(self: ArrayLikeObject, /, *args: Any, **kwargs: Any) -> Any:
        return self._dispatch(call_method, (name, self, *args), kwargs)

    def trace(t: Tracer, receiver: Sym, /, *args: Sym, **kwargs: Sym) -> Sym:
        return t.invoke(attributes.load(t, _array_of(t, receiver), name), args, kwargs)

    method.__name__ = method.__qualname__ = name
    return traced_by(method, trace)


traced_by(ArrayLikeObject.__iter__, lambda t, x: sequences.iterate(t, _array_of(t, x)))
for _name in _METHODS.split():
    setattr(ArrayLikeObject, _name, _method(_name))
for _name in (*_BINARY.split(), *_ONE_SIDED.split()):
    setattr(ArrayLikeObject, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
for _name in _BINARY.split():
    setattr(ArrayLikeObject, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), True))
