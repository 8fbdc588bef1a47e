"""Encrypting a cache entry, with the user's values that went into it as the key.

Compiled code can hold a user's string or number in any form: folded, sliced or as an operand of
an instruction. Whoever has a use for that code already has those values, so they can be its key,
which is then stored nowhere. As with a digest, a reader who lacks them can only test a guess.
"""

from __future__ import annotations

import hashlib
import hmac
import os

_NONCE, _TAG = 16, hashlib.sha256().digest_size


def encrypt(secret: bytes, data: bytes) -> bytes:
    """A tag that authenticates the rest, a nonce, and the data XORed with a SHAKE-256 stream."""
    nonce = os.urandom(_NONCE)
    body = nonce + _masked(secret, nonce, data)
    return _tag(secret, body) + body


def decrypt(secret: bytes, encrypted: bytes) -> bytes | None:
    """The data; or None, if the secret is wrong or a byte has changed."""
    tag, body = encrypted[:_TAG], encrypted[_TAG:]
    if not hmac.compare_digest(tag, _tag(secret, body)):
        return None
    return _masked(secret, body[:_NONCE], body[_NONCE:])


def _tag(secret: bytes, body: bytes) -> bytes:
    # HMAC would use a long key's plain SHA-256, which is also the name of a cache entry's file.
    return hmac.digest(hashlib.sha256(b"tag " + secret).digest(), body, "sha256")


def _masked(secret: bytes, nonce: bytes, data: bytes) -> bytes:
    stream = hashlib.shake_256(nonce + secret).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(stream)).to_bytes(len(data))
