"""Addresses in this process, by name. Machine code holds only the names.

| Name | Address of |
|---|---|
| `sin`, `PyLong_AsLongLong` | A function or variable of CPython, the C library or the system |
| `numpy.PyArray_Scalar` | An entry of NumPy's C-API table |
| `random.normal` | One of the samplers of `numpy.random` |
| `sort.quick.d`, `argsort.stable.l` | One of NumPy's sorts, for the dtype with that `char` |
| `lapack.dgtsv` | A routine of SciPy's LAPACK |
| `dtype.d`, `dtype.M8[s]` | The descriptor object with that `char`, or for dates that code |
| `class.float64`, `class.recarray` | NumPy's class of that name |
| `python.None`, `python.True`, `python.False`, `python.has_only_stock_handlers` | The object |

Anything else must be passed to `define` first. `machine` supplies the support library.
"""

from __future__ import annotations

from tracejit import lapack
from tracejit.ir.originals import np
from tracejit.ir.python.interrupts import has_only_stock_handlers
from tracejit.numpy_internals import api_table, sampler_address, sort_address
from tracejit.platforms import system

# Positions in the table are part of NumPy's stable ABI.
_NUMPY_API = {
    "PyArray_Type": 2,
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_Zeros": 183,
    "PyArray_SetBaseObject": 282,
    "PyArray_Partition": 296,
    "PyArray_ArgPartition": 297,
    "PyDataMem_GetHandler": 305,
    "PyDataMem_DefaultHandler": 306,
}

_addresses = {f"python.{value}": id(value) for value in (None, True, False)}
_addresses["python.has_only_stock_handlers"] = id(has_only_stock_handlers)
_addresses |= {f"class.{cls.__name__}": id(cls) for cls in (np.float64, np.recarray)}
_owners: list[object] = []


class UnknownSymbolError(LookupError):
    """Machine code names something that this process does not have."""


def define(name: str, location: int, owner: object = None) -> None:
    """Bind `name` for the life of the process, and keep `owner` alive as long."""
    if _addresses.setdefault(name, location) != location:
        raise ValueError(f"the symbol {name!r} already has another address")
    _owners.append(owner)


def address(name: str) -> int:
    if name not in _addresses:
        location = _find(name)
        if not location:
            raise UnknownSymbolError(f"no symbol named {name!r} in this process")
        _addresses[name] = location
    return _addresses[name]


def _find(name: str) -> int | None:
    family, _, member = name.partition(".")
    if family == "numpy" and member in _NUMPY_API:
        return int(api_table()[_NUMPY_API[member]])
    if family == "random" and member:
        return sampler_address(member)
    if family == "lapack":
        return lapack.address(member)
    if family in ("sort", "argsort") and member:
        return sort_address(member[-1], member.startswith("stable"), family == "argsort")
    is_typecode = len(member) == 1 and member in np.typecodes["All"]
    if family == "dtype" and (is_typecode or member.startswith(("M8[", "m8["))):
        _owners.append(descriptor := np.dtype(member))
        return id(descriptor)
    return system.symbol_address(name)
