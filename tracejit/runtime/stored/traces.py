"""The file that holds the traces of one call key (`key.py`), the latest first.

Calls with one key may need different traces, so each must still pass its own guard. It is also
encrypted under the user's values that its guards pin, which are not stored (see `user_data.py`).
"""

from __future__ import annotations

import logging
import marshal
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

from tracejit.cache import cipher, installation, store
from tracejit.frontend.model.profile import Profile
from tracejit.ir.nodes import Node
from tracejit.runtime.stored import pickling, user_data
from tracejit.runtime.stored.key import CallKey

logger = logging.getLogger("tracejit")

_MAX_RECORDS = 16


class Record(NamedTuple):
    """One trace in the file, not yet opened."""

    #: Random. A trace that is stored under several keys has one name.
    name: bytes
    #: The names of the traces that it has replaced, directly or not.
    replaces: tuple[bytes, ...]
    #: Whether its kernels are on disk, which helps even a call that has to be traced again.
    is_compiled: bool
    places: bytes = b""
    #: Where the values that open it lie among the call's data.
    positions: tuple[int, ...] = ()
    #: Empty if the trace could not be stored.
    encrypted: bytes = b""


class _WeakClass(weakref.ref[type]):
    def get(self) -> object:
        """The class; or once it has been collected, a placeholder that no trace refers to."""
        return self if (found := self()) is None else found


class TraceFile:
    """The file for `key`. `scope` tells apart the functions and options that could share a key."""

    def __init__(self, key: CallKey, scope: str) -> None:
        self.key = f"trace {installation.FINGERPRINT} {scope} {key.digest}"
        self.places, self._data = key.places, key.data
        # A local class may keep any of the user's objects alive, so classes are held weakly.
        self._held = [_WeakClass(x) if isinstance(x, type) else x for x in key.objects]

    def _objects(self) -> list[object]:
        return [x.get() if type(x) is _WeakClass else x for x in self._held]

    def _secret(self, positions: Iterable[int]) -> bytes:
        return user_data.secret_of(self._data[k] for k in positions if k < len(self._data))

    def records(self) -> list[Record]:
        stored = store.read(self.key)
        return [Record(*fields) for fields in marshal.loads(stored)] if stored else []

    def add(self, record: Record) -> None:
        """Of two processes that add at the same moment, one may have its record lost."""
        others = [x for x in self.records() if x.name != record.name]
        if record.encrypted:  # Those for other lines are out of date, or will be made again.
            others = [x for x in others if x.places == record.places or not x.encrypted]
        elif any(x.is_compiled for x in others):
            return
        store.write(self.key, marshal.dumps([*map(tuple, [record, *others][:_MAX_RECORDS])]))

    def open(self, record: Record, profile: Profile) -> Any:
        """What was sealed in a record, or None if that was for other lines or other values."""
        if record.places != self.places:
            return None
        pickled = cipher.decrypt(self._secret(record.positions), record.encrypted)
        return pickled and self.loads(pickled, profile)

    def seal(
        self, record: Record, contents: Any, pinned: Iterable[Any], profile: Profile
    ) -> Record:
        """`record` with contents, under the values that their nodes pin, and the `pinned` ones."""
        pickled, nodes = self.dumps(contents, profile)
        among_data = user_data.Positions(self._data)
        found = {among_data.get(value) for value in (*user_data.pinned(nodes), *pinned)}
        if None in found:
            raise pickling.NotStorable("it depends on a value that is too deep in the call's data")
        positions = tuple(sorted(k for k in found if k is not None))
        encrypted = cipher.encrypt(self._secret(positions), pickled)
        return record._replace(places=self.places, positions=positions, encrypted=encrypted)

    def dumps(self, value: Any, profile: Profile) -> tuple[bytes, list[Node]]:
        return pickling.dumps(value, self._objects(), user_data.Positions(self._data), profile)

    def loads(self, pickled: bytes, profile: Profile) -> Any:
        return pickling.loads(pickled, self._objects(), self._data, profile)
