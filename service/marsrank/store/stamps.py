"""Every stored value starts with a stamp: the format version, then a random revision for compare-and-set."""

import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray

from marsrank.store.errors import StoreError

FORMAT = 3
STAMP_SIZE = 8

Value = TypeVar("Value")


def new_stamp() -> bytes:
    return bytes([FORMAT]) + os.urandom(STAMP_SIZE - 1)


def stamp_of(stored: bytes | None) -> bytes:
    return stored[:STAMP_SIZE] if stored else b""


def require_format(found: int) -> None:
    if not 1 <= found <= FORMAT:
        raise StoreError(
            f"the store holds data in format {found}, and this release reads formats 1 to {FORMAT}; "
            "upgrade marsrank if a newer release wrote it, or use another namespace"
        )


def decode(stored: bytes, kind: type[Value], what: str, start: int = STAMP_SIZE) -> Value:
    """The MessagePack value after the stamp. `what` names it in an error."""
    require_format(stored[0])
    try:
        value: Value = _decoder(kind).decode(memoryview(stored)[start:])
    except ValueError:
        raise StoreError(f"{what} in the store is damaged") from None
    return value


def _pack_array(array: NDArray[Any]) -> tuple[str, tuple[int, ...], bytes]:
    return array.dtype.str, array.shape, array.tobytes()


def _unpack_array(_: type, packed: list[Any]) -> NDArray[Any]:
    dtype, shape, data = packed
    return np.frombuffer(data, dtype).reshape(shape).copy()  # a read-only array would compile the kernels again


_decoder: Callable[[Any], msgpack.Decoder[Any]] = cache(partial(msgpack.Decoder, dec_hook=_unpack_array))
encode = msgpack.Encoder(enc_hook=_pack_array).encode
