"""Encrypts relayed batches, since many people may read Variables. Only a scheduler can work out the private key."""

from __future__ import annotations

import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import suppress
from hashlib import scrypt

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

_MARK = "x25519:"
_KEY_BYTES = 32
_NONCE = bytes(12)
"""Each batch has a key of its own."""


def private_key(secret: str) -> X25519PrivateKey:
    # The public key would let a reader test guesses at the secret, so each guess is made slow.
    seed = scrypt(secret.encode(), salt=b"runlink relay", n=2**14, r=8, p=1, dklen=_KEY_BYTES)
    return X25519PrivateKey.from_private_bytes(seed)


def public_key(key: X25519PrivateKey) -> str:
    return b64encode(key.public_key().public_bytes_raw()).decode()


def pack(lines: bytes, to: str) -> str:
    """`to` is the scheduler's `public_key`."""
    once = X25519PrivateKey.generate()
    sender = once.public_key().public_bytes_raw()
    encrypted = _cipher(once, b64decode(to), sender).encrypt(_NONCE, zlib.compress(lines, 3), None)
    return _MARK + b64encode(sender + encrypted).decode()


def unpack(value: str, keys: Iterable[X25519PrivateKey]) -> bytes:
    """Raises ValueError or zlib.error. Release 0.3.0 only compressed its batches."""
    data = b64decode(value.removeprefix(_MARK))
    if not value.startswith(_MARK):
        return zlib.decompress(data)
    sender, encrypted = data[:_KEY_BYTES], data[_KEY_BYTES:]
    for key in keys:
        with suppress(InvalidTag):
            return zlib.decompress(_cipher(key, sender, sender).decrypt(_NONCE, encrypted, None))
    raise ValueError("It was encrypted to another key.")


def _cipher(own: X25519PrivateKey, other: bytes, sender: bytes) -> AESGCM:
    shared = own.exchange(X25519PublicKey.from_public_bytes(other))
    return AESGCM(HKDF(SHA256(), _KEY_BYTES, salt=None, info=b"runlink relay" + sender).derive(shared))
