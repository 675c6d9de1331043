"""Faults that a user can act on."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the client and the command line import this module, and pydantic is slow to import
    from pydantic import ValidationError


class MarsrankError(Exception):
    """Shown as one line, with no traceback."""


def describe(error: "ValidationError") -> str:
    """The first fault of a pydantic error, as `field: cause`."""
    fault = error.errors(include_input=False)[0]
    cause = fault["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, fault['loc']))}: {cause}" if fault["loc"] else cause
