"""CURVE keys. A user has one key pair, as trainer and as client, so local use needs no set-up."""

import base64
import hashlib
import os
from pathlib import Path
from typing import NamedTuple

import zmq
from filelock import FileLock
from zmq.utils import z85

from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.messages import KEY_BYTES
from p3o_teleop.utils.files import settings_folder, write_atomically

PAIRING_VARIABLE = "P3O_PAIR"


def keys_folder() -> Path:
    """Return the folder of keys, which only this user can read."""
    return settings_folder() / "keys"


def digest(*parts: bytes) -> str:
    """Hash bytes into a short name that is safe in a path or a log."""
    return hashlib.sha256(b"".join(hashlib.sha256(p).digest() for p in parts)).hexdigest()[:24]


class KeyPair(NamedTuple):
    public: bytes
    secret: bytes

    @classmethod
    def of(cls, secret: bytes) -> "KeyPair":
        return cls(z85.decode(zmq.curve_public(z85.encode(secret))), secret)

    @classmethod
    def new(cls) -> "KeyPair":
        return cls.of(z85.decode(zmq.curve_keypair()[1]))

    def __repr__(self) -> str:
        return f"KeyPair({digest(self.public)})"


class Invitation(NamedTuple):
    """The contents of a pairing code."""

    trainer: bytes
    """The trainer's public key."""
    guest: KeyPair
    """A single-use key that can only add a client's own key to the allow-list."""

    @property
    def code(self) -> str:
        return base64.urlsafe_b64encode(self.trainer + self.guest.secret).decode().rstrip("=")

    @classmethod
    def from_environment(cls) -> "Invitation | None":
        if not (code := os.environ.get(PAIRING_VARIABLE, "").strip()):
            return None
        try:
            keys = base64.urlsafe_b64decode(code + "==")
        except ValueError:
            keys = b""
        if len(keys) != 2 * KEY_BYTES:
            raise BadInputError(
                f"{PAIRING_VARIABLE} is not a pairing code; "
                "copy the whole line that `p3o serve --bind` printed"
            )
        return cls(keys[:KEY_BYTES], KeyPair.of(keys[KEY_BYTES:]))


def own_keys() -> KeyPair:
    """Return this user's key pair, and create it on first use."""
    path = keys_folder() / "secret.key"
    if not path.exists():
        keys_folder().mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(keys_folder() / "secret.lock"):
            if not path.exists():
                write_key(path, KeyPair.new().secret, "Secret. Never copy or share this file.")
    return KeyPair.of(read_key(path))


def trainer_key(address: str) -> bytes:
    """Return the key of the trainer paired at this address, or else this user's own."""
    path = _trainer_file(address)
    return read_key(path) if path.exists() else own_keys().public


def remember_trainer(address: str, key: bytes) -> None:
    write_key(_trainer_file(address), key, f"The trainer at {address}.")


def _trainer_file(address: str) -> Path:
    return keys_folder() / "trainers" / f"{digest(address.encode())}.key"


def write_key(path: Path, key: bytes, note: str) -> None:
    path.parent.mkdir(0o700, exist_ok=True)
    write_atomically(path, f"{key.hex()}\n{note}\n".encode())
    path.chmod(0o600)


def read_key(path: Path) -> bytes:
    try:
        key = bytes.fromhex(path.read_text(encoding="utf-8").partition("\n")[0])
    except ValueError:
        key = b""
    if len(key) != KEY_BYTES:
        raise BadInputError(f"{path}: this key is damaged; delete the file and pair again")
    return key
