"""Bytes by key, on disk, shared by one user's processes. Any failure is just a miss.

There are no locks and no index. An entry is written under another name and renamed. It is
encrypted and authenticated under its key, of which the file's name is only a digest. Entries are
spread over shards that each get an equal part of the size limit, so a write looks through one
shard, not the whole cache.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import logging
import os
import re
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from tracejit.cache import cipher
from tracejit.platforms import system

logger = logging.getLogger("tracejit")

SIZE_LIMIT = 1 << 30

_SHARDS = 64
_BLOCK = 4096
_HOUR = 3600
_HEADER = b"tracejit cache 2\n"
_OUR_FILE = re.compile(r"[0-9a-f]{64}\.entry(\.[0-9a-f]{16}\.part)?")


@dataclasses.dataclass(frozen=True)
class CacheInfo:
    folder: Path
    entries: int
    #: In bytes, with each file rounded up to a disk block.
    size: int
    limit: int
    #: Why the folder is not used, if it is not.
    problem: str | None


def folder() -> Path:
    if not (chosen := os.environ.get("TRACEJIT_CACHE_DIR")):
        import platformdirs  # It takes as long as loading a small trace.

        chosen = platformdirs.user_cache_dir("tracejit")
    return Path(os.path.expanduser(chosen))


def read(key: str) -> bytes | None:
    root = folder()
    path = _path(root, key)
    try:
        if not _is_trusted(root):
            return None
        with open(path, "rb", buffering=0, opener=system.open_private) as file:
            # Checking the open file leaves no moment in which it could be swapped.
            status = os.fstat(file.fileno())
            if system.exposure(file.fileno()) or not stat.S_ISREG(status.st_mode):
                return None
            if status.st_size > SIZE_LIMIT // _SHARDS:
                return None
            contents = file.read()
    except OSError:
        return None
    data = cipher.decrypt(_encoded(key), contents[len(_HEADER) :])
    if data is None or not contents.startswith(_HEADER):
        logger.info("The cache entry %s is damaged and will be replaced.", path)
        return None
    if time.time() - status.st_mtime > _HOUR:
        with contextlib.suppress(OSError):
            os.utime(path)  # Eviction goes by this time.
    return data


def write(key: str, data: bytes) -> None:
    root = folder()
    path = _path(root, key)
    contents = _HEADER + cipher.encrypt(_encoded(key), data)
    room = SIZE_LIMIT // _SHARDS - _on_disk(len(contents))
    if room < 0:
        return
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}.part")
    try:
        system.make_private_folder(root)
        if not _is_trusted(root):
            return
        system.make_private_folder(path.parent)
        with open(draft, "xb", opener=system.open_private) as file:
            file.write(contents)
        system.replace_file(draft, path)
        # Trimming last holds the limit even when several writers race.
        _trim(path, room)
    except OSError as error:
        logger.info("Could not write to the cache in %s: %s", root, error)
        _remove(draft)


def info() -> CacheInfo:
    root = folder()
    files = [file for shard in _shards(root) for file in _files(shard)]
    entries = sum(path.suffix == ".entry" for path, _ in files)
    size = sum(_on_disk(status.st_size) for _, status in files)
    try:
        is_folder = stat.S_ISDIR(root.stat().st_mode)
        problem = system.exposure(root) if is_folder else "it is not a folder"
    except FileNotFoundError:
        problem = None
    except OSError as error:
        problem = str(error)
    return CacheInfo(root, entries, size, SIZE_LIMIT, problem)


def clear() -> int:
    """Remove tracejit's files and no others. Return how many entries went."""
    removed = 0
    for shard in _shards(folder()):
        for path, _ in _files(shard):
            removed += _remove(path) and path.suffix == ".entry"
        with contextlib.suppress(OSError):
            shard.rmdir()
    return removed


# Entries


def _shard(root: Path, number: int) -> Path:
    return root / f"tracejit-{number % _SHARDS:02}"


def _shards(root: Path) -> list[Path]:
    return [_shard(root, number) for number in range(_SHARDS)]


def _path(root: Path, key: str) -> Path:
    digest = hashlib.sha256(_encoded(key)).digest()
    return _shard(root, digest[0]) / f"{digest.hex()}.entry"


def _encoded(key: str) -> bytes:
    return key.encode(errors="surrogatepass")


# Privacy


def _is_trusted(root: Path) -> bool:
    """Whether nobody else could have put machine code in the folder."""
    problem = system.exposure(root)
    if problem:
        _report_once(root, problem)
    return not problem


@functools.cache
def _report_once(root: Path, problem: str) -> None:
    logger.warning(
        "Not using the cache in %s: %s. Set TRACEJIT_CACHE_DIR to a private folder.", root, problem
    )


# Eviction


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK


def _files(shard: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Our files in a shard, which other processes may be changing."""
    with contextlib.suppress(OSError):
        for name in [] if shard.is_symlink() else os.listdir(shard):
            if _OUR_FILE.fullmatch(name):
                with contextlib.suppress(OSError):
                    yield shard / name, (shard / name).lstat()


def _trim(newest: Path, room: int) -> None:
    """Keep the most recently used neighbours of `newest` that fit in `room` bytes."""
    now = time.time()
    others = [file for file in _files(newest.parent) if file[0] != newest]
    for path, status in sorted(others, key=lambda file: -file[1].st_mtime):
        if path.suffix == ".part" and now - status.st_mtime > _HOUR:
            _remove(path)  # The process that was writing it was killed.
        elif (room := room - _on_disk(status.st_size)) < 0:
            _remove(path)


def _remove(path: Path) -> bool:
    try:
        path.unlink()
    except OSError:
        return False
    return True
