"""Finds the header and the delimiter of a text table by looking for the columns that it must have."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from marsrank.errors import MarsrankError
from marsrank.logs.names import Layout
from marsrank.logs.summary import shown

DELIMITERS = (",", "\t", ";", "|", "::")
LINES_SEARCHED = 50


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    line: int = 0  # from 1; 0 if the file has no header
    padded: bool = False  # spaces around the names mean that those around cells are no part of the values


def find_header(path: Path, lines: Sequence[str], layout: Layout, delimiters: Sequence[str]) -> Header:
    if layout.headerless:
        return _without_header(path, lines, layout, delimiters)
    nearest: list[Header] = []
    for number, line in enumerate(lines, 1):
        header = min((_as_header(line, number, each) for each in delimiters), key=lambda h: _distance(h, layout))
        if not layout.missing(header.names):
            return header
        nearest.append(header)
    advice = (
        f"; for a file with no header give {layout.headerless_option} {','.join(layout.required)} in the file's order"
        "; see also --delimiter and --encoding"
    )
    raise layout.missing_error(path, min(nearest, key=lambda h: _distance(h, layout)).names, advice)


def _distance(header: Header, layout: Layout) -> tuple[int, int]:
    return len(layout.missing(header.names)), -len(header.names)


def _as_header(line: str, number: int, delimiter: str) -> Header:
    names = [name.strip() for name in _cells(line, delimiter, skip_spaces=True)]
    padded = any(cell != cell.strip() for cell in _cells(line, delimiter))
    while names and not names[-1]:
        names.pop()
    return Header(names, delimiter, number, padded)


def _without_header(path: Path, lines: Sequence[str], layout: Layout, delimiters: Sequence[str]) -> Header:
    names = list(layout.headerless)
    fitting = {each: sum(len(_cells(line, each)) == len(names) for line in lines) for each in delimiters}
    delimiter = max(delimiters, key=fitting.__getitem__)
    if not fitting[delimiter]:
        first = next(line for line in lines if line.strip())
        raise MarsrankError(
            f"{path}: {layout.headerless_option} gives {len(names)} names, but the rows look like {shown(first)}"
            "; name every column, or give --delimiter"
        )
    return Header(names, delimiter)


def _cells(line: str, delimiter: str, skip_spaces: bool = False) -> list[str]:
    # The csv module takes delimiters of one character only.
    try:
        return next(csv.reader([line.replace(delimiter, "\x1f")], delimiter="\x1f", skipinitialspace=skip_spaces))
    except csv.Error:
        return []
