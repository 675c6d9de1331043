"""Every stored value starts with a stamp: the format version, then a random revision for compare-and-set."""

import os

from marsrank.store.errors import StoreError

FORMAT = 1
STAMP_SIZE = 8


def new_stamp() -> bytes:
    return bytes([FORMAT]) + os.urandom(STAMP_SIZE - 1)


def require_format(found: int) -> None:
    if found != FORMAT:
        raise StoreError(
            f"the store holds data in format {found}, and this release reads format {FORMAT}; "
            "upgrade marsrank if a newer release wrote it, or use another namespace"
        )
