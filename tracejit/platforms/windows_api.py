"""Typed access to the functions of Windows. `ctypes.windll` is shared with the user's program."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

#: Beside `int` and `DWORD`, every parameter is one word: a pointer, a handle or a size.
_TYPES = {"i": ctypes.c_int32, "u": ctypes.c_uint32, "p": ctypes.c_void_p, "s": ctypes.c_wchar_p}
#: Each function's library, and the types of its result and its parameters.
_FUNCTIONS = {
    "CreateDirectoryW": ("kernel32", "i", "sp"),
    "CreateFileW": ("kernel32", "p", "suupuup"),
    "CloseHandle": ("kernel32", "i", "p"),
    "GetCurrentProcess": ("kernel32", "p", ""),
    "GetProcessAffinityMask": ("kernel32", "i", "ppp"),
    "LocalFree": ("kernel32", "p", "p"),
    "SetErrorMode": ("kernel32", "u", "u"),
    "SetFileInformationByHandle": ("kernel32", "i", "pipu"),
    "VirtualAlloc": ("kernel32", "p", "ppuu"),
    "VirtualFree": ("kernel32", "i", "ppu"),
    "VirtualProtect": ("kernel32", "i", "ppup"),
    "ConvertSidToStringSidW": ("advapi32", "i", "pp"),
    "ConvertStringSecurityDescriptorToSecurityDescriptorW": ("advapi32", "i", "supp"),
    "GetAce": ("advapi32", "i", "pup"),
    "GetNamedSecurityInfoW": ("advapi32", "u", "siuppppp"),
    "GetSecurityInfo": ("advapi32", "u", "piuppppp"),
    "GetTokenInformation": ("advapi32", "i", "pipup"),
    "OpenProcessToken": ("advapi32", "i", "pup"),
}


@functools.cache
def library(name: str) -> Any:
    return ctypes.WinDLL(name, use_last_error=True)


@functools.cache
def _function(name: str) -> Any:
    home, result, parameters = _FUNCTIONS[name]
    function = library(home)[name]
    function.restype, function.argtypes = _TYPES[result], [_TYPES[x] for x in parameters]
    return function


def call(name: str, *args: Any) -> Any:
    return _function(name)(*args)


def require(name: str, *args: Any) -> Any:
    """`call` a function that fails by returning zero, and raise `OSError` if it does."""
    if not (result := call(name, *args)):
        raise last_error()
    return result


def last_error() -> OSError:
    error: OSError = ctypes.WinError(ctypes.get_last_error())
    return error
