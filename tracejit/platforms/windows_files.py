"""Private files on Windows, where access control lists take the place of a file's mode."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import msvcrt
import os
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tracejit.platforms.windows_api import call, last_error, require

if TYPE_CHECKING:
    from pathlib import Path

_GENERIC_READ, _DELETE = 0x80000000, 0x10000
_SHARE_ALL, _OPEN_EXISTING, _OPEN_REPARSE_POINT = 7, 3, 0x200000
_INVALID_HANDLE = ctypes.c_void_p(-1).value
_FILE_RENAME_INFO_EX, _REPLACE_WITH_POSIX_SEMANTICS = 22, 3

_TOKEN_QUERY, _TOKEN_USER = 8, 1
_SE_FILE_OBJECT, _OWNER_AND_DACL = 1, 5
_ACCESS_ALLOWED, _ACCESS_DENIED, _INHERIT_ONLY = 0, 1, 8
#: The rights to write, append, delete a child, change the list or the owner, and the generic ones.
_WRITES = 0x2 | 0x4 | 0x40 | 0x40000 | 0x80000 | 0x10000000 | 0x40000000
#: The system and the administrators, who can write anywhere, and two names for a file's owner.
_TRUSTED = frozenset({"S-1-5-18", "S-1-5-32-544", "S-1-3-0", "S-1-3-4"})


def make_private_folder(path: Path) -> None:
    """`os.mkdir` ignores its mode in some of the versions of Python that we support."""
    if path.is_dir():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    # Inherit nothing. Give the user, the system and the administrators all rights to all within.
    text = "D:P" + "".join(f"(A;OICI;FA;;;{who})" for who in (_user(), "SY", "BA"))
    with _allocated() as descriptor:
        convert = "ConvertStringSecurityDescriptorToSecurityDescriptorW"
        require(convert, text, 1, ctypes.byref(descriptor), None)
        attributes = struct.pack("IPq", struct.calcsize("IPq"), descriptor.value, False)
        with contextlib.suppress(FileExistsError):
            require("CreateDirectoryW", str(path), attributes)


def open_private(path: str, flags: int) -> int:
    if flags & os.O_CREAT:  # The file inherits its folder's list.
        return os.open(path, flags)
    # Unlike `os.open`, this lets others rename or delete the file meanwhile.
    return int(msvcrt.open_osfhandle(_open(path, _GENERIC_READ), flags))


def _open(path: str | Path, access: int) -> int:
    options = _SHARE_ALL, None, _OPEN_EXISTING, _OPEN_REPARSE_POINT, None
    if (handle := call("CreateFileW", str(path), access, *options)) == _INVALID_HANDLE:
        raise last_error()
    return int(handle)


def replace_file(new: Path, old: Path) -> None:
    """`os.replace` fails if anybody has `old` open."""
    try:
        _rename(new, old, _FILE_RENAME_INFO_EX, _REPLACE_WITH_POSIX_SEMANTICS)
        return
    except OSError:  # That needs NTFS, and Windows 10 of 2016 or later.
        pass
    try:
        new.replace(old)
    except PermissionError:
        # An open file can still be renamed. For a moment, readers then find no file at all.
        old.rename(aside := new.with_stem(f"{old.name}.{os.urandom(8).hex()}"))
        aside.unlink()
        new.replace(old)


def _rename(new: Path, old: Path, kind: int, flags: int) -> None:
    name = os.path.abspath(old).encode("utf-16-le", "surrogatepass")
    request = struct.pack("IPI", flags, 0, len(name)) + name + bytes(4)  # A FILE_RENAME_INFO.
    handle = _open(new, _DELETE)
    try:
        require("SetFileInformationByHandle", handle, kind, request, len(request))
    finally:
        call("CloseHandle", handle)


def exposure(file: Path | int) -> str | None:
    owner, rules, trusted = ctypes.c_void_p(), ctypes.c_void_p(), _TRUSTED | {_user()}
    with _allocated() as descriptor:
        wanted = _SE_FILE_OBJECT, _OWNER_AND_DACL
        results = ctypes.byref(owner), None, ctypes.byref(rules), None, ctypes.byref(descriptor)
        if isinstance(file, int):
            error = call("GetSecurityInfo", msvcrt.get_osfhandle(file), *wanted, *results)
        else:
            error = call("GetNamedSecurityInfoW", str(file), *wanted, *results)
        if error:
            raise ctypes.WinError(error)
        if not rules.value:  # As on a FAT drive.
            return "other users can write to it"
        if not owner.value or _spelt(owner.value) not in trusted:
            return "it belongs to another user"
        return None if trusted.issuperset(_writers(rules.value)) else "other users can write to it"


def _writers(rules: int) -> Iterator[str]:
    """Those whom an access control list allows to write."""
    entry, number = ctypes.c_void_p(), 0
    while call("GetAce", rules, number, ctypes.byref(entry)) and entry.value:
        kind, flags, _, rights = struct.unpack("BBHI", ctypes.string_at(entry.value, 8))
        if kind != _ACCESS_DENIED and rights & _WRITES and not flags & _INHERIT_ONLY:
            yield _spelt(entry.value + 8) if kind == _ACCESS_ALLOWED else "unknown"
        number += 1


@functools.cache
def _user() -> str:
    token, size, found = ctypes.c_void_p(), ctypes.c_uint32(), (ctypes.c_void_p * 32)()
    require("OpenProcessToken", call("GetCurrentProcess"), _TOKEN_QUERY, ctypes.byref(token))
    try:
        room = ctypes.sizeof(found)
        require("GetTokenInformation", token, _TOKEN_USER, found, room, ctypes.byref(size))
    finally:
        call("CloseHandle", token)
    return _spelt(found[0])


def _spelt(identifier: int | None) -> str:
    """The security identifier at an address, as text."""
    with _allocated() as text:
        require("ConvertSidToStringSidW", identifier, ctypes.byref(text))
        return ctypes.wstring_at(text)


@contextlib.contextmanager
def _allocated() -> Iterator[ctypes.c_void_p]:
    """A pointer for Windows to set to memory of its own, which is freed when the block ends."""
    pointer = ctypes.c_void_p()
    try:
        yield pointer
    finally:
        call("LocalFree", pointer)
