"""A request's id. A list's id also says how the list was made, so that any worker understands the report of it."""

import os
import re
import zlib
from collections.abc import Iterable

_RANDOM_BYTES = 12
# After the random part: `f` if fatigue ordered the list and `n` if not, and a hash of each explored item.
_ID = re.compile(r"[0-9a-f]{24}-([fn])((?:[0-9a-f]{4})*)")
MOST_EXPLORED = 50  # so that an id stays within 256 characters


def new_request_ids(count: int) -> list[str]:
    return os.urandom(_RANDOM_BYTES * count).hex(" ", _RANDOM_BYTES).split()


def list_id(request_id: str, is_rested: bool, explored: Iterable[str]) -> str:
    return f"{request_id}-{'f' if is_rested else 'n'}{''.join(map(_code, explored))}"


def was_rested(request_id: str | None) -> bool:
    return bool(request_id and request_id[24:26] == "-f" and _ID.fullmatch(request_id))


def was_explored(request_id: str | None, item_id: str) -> bool:
    codes = found[2] if request_id and len(request_id) > 26 and (found := _ID.fullmatch(request_id)) else ""
    return bool(codes) and _code(item_id) in re.findall("....", codes)


def _code(item_id: str) -> str:
    return f"{zlib.crc32(item_id.encode()) & 0xFFFF:04x}"
