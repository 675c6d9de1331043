"""An item's vector, such as a text's embedding: the ways in which it is written, and the form in which it is stored."""

import re
from base64 import b64decode, b64encode
from typing import Any

import numpy as np
import orjson

from marsrank.arrays import Floats
from marsrank.ranker.requests.messages import MAX_VECTOR_LENGTH

LARGEST_NUMBER = 2**24  # up to here 32 bits hold every whole number
PACKED = "f32"  # no other attribute is a JSON object
# What numpy and torch print around the numbers.
_CALL = re.compile(r"(?:array|tensor)\((\[.*\])[^\]]*\)", re.DOTALL)
_SCALAR = re.compile(r"np\.float\d\d\((.*?)\)")


def read_vector(value: object) -> Floats:
    """float32, from a list, a packed vector or a text such as `[0.1, 0.2]`. Raises ValueError with the cause."""
    try:
        if isinstance(value, str):
            value = orjson.loads(value) if value.startswith('{"') else split_numbers(value)
        vector = from_base64(value[PACKED]) if isinstance(value, dict) else np.array(value, np.float64)
    except (ValueError, TypeError, KeyError, OverflowError):
        raise ValueError("is not a list of numbers") from None
    if vector.ndim != 1:
        raise ValueError("is not a list of numbers")
    if len(vector) > MAX_VECTOR_LENGTH:
        raise ValueError(f"has {len(vector):,} numbers, and a vector has at most {MAX_VECTOR_LENGTH:,}")
    if not (np.abs(vector) <= LARGEST_NUMBER).all():
        raise ValueError(f"holds NaN, or a number beyond ±{LARGEST_NUMBER:,}")
    return vector.astype(np.float32)


def vector_or_none(value: object) -> Floats | None:
    """Zeros have no direction, so they are no vector. Programs write them for an item that has none."""
    try:
        vector = read_vector(value)
    except ValueError:
        return None
    return vector if vector.any() else None


def split_numbers(text: str) -> list[str]:
    """By one kind of separator, so that decimal commas are never taken for more numbers."""
    text = text.strip().replace('"', "")
    text = call[1] if (call := _CALL.fullmatch(text)) else _SCALAR.sub(r"\1", text)
    inner = text[1:-1] if text[:1] + text[-1:] in ("[]", "{}", "()") else text
    inner = inner[1:-1] if inner[:1] + inner[-1:] == "[]" else inner  # a batch of one
    return inner.split(next((mark for mark in "|," if mark in inner), None))


def packed(vector: Floats) -> dict[str, str]:
    """A third of the size of its JSON, and many times quicker to read."""
    return {PACKED: to_base64(vector)}


def unpacked(value: Any) -> Any:
    """A stored value as callers see it. Each number of a vector gets the fewest digits that tell its 32 bits."""
    if isinstance(value, dict):
        return orjson.loads(orjson.dumps(read_vector(value), option=orjson.OPT_SERIALIZE_NUMPY))
    return value


def to_base64(numbers: Floats) -> str:
    return b64encode(numbers.astype("<f4").tobytes()).decode()


def from_base64(text: str) -> Floats:
    return np.frombuffer(b64decode(text), "<f4")
