"""Confines a stray quote to its own line. Left to the parser, it would swallow the rows that follow."""

import mmap
import re
from dataclasses import dataclass, field
from pathlib import Path

from marsrank.logs.files import CHUNK
from marsrank.logs.summary import BAD_ROWS_SHOWN

LONGEST_CELL = 1_000_000


@dataclass
class Quotes:
    extra_lines: dict[int, int] = field(default_factory=dict)  # a row's first line -> how many more it takes
    broken: int = 0
    first_broken: dict[int, str] = field(default_factory=dict)  # line -> its text


def blank_broken_lines(staged: Path, delimiter: str) -> Quotes:
    """Overwrites with spaces each line whose quotes do not close, and notes the rows that take several lines."""
    quotes = Quotes()
    with staged.open("r+b") as file:
        if not any(b'"' in chunk for chunk in iter(lambda: file.read(CHUNK), b"")):
            return quotes
        one_line_rows = re.compile(rb'(?:[^"\n]*+\n|%s)*+' % _row(delimiter, rb'[^"\n]'))
        long_row = re.compile(_row(delimiter, rb'[^"]'))
        with mmap.mmap(file.fileno(), 0) as text:
            at, line = 0, 1
            while (sound := one_line_rows.match(text, at)) and sound.end() < len(text):
                start = sound.end()
                line += sum(text[i : min(i + CHUNK, start)].count(b"\n") for i in range(at, start, CHUNK))
                if row := long_row.match(text, start, start + LONGEST_CELL):
                    quotes.extra_lines[line] = row[0].count(b"\n") - 1
                    at, line = row.end(), line + row[0].count(b"\n")
                    continue
                at = text.find(b"\n", start)
                quotes.broken += 1
                if quotes.broken <= BAD_ROWS_SHOWN:
                    quotes.first_broken[line] = text[start:at].decode()
                text[start:at] = b" " * (at - start)
    return quotes


def _row(delimiter: str, inside_quotes: bytes) -> bytes:
    between = re.escape(delimiter.encode())
    bare = rb"[^\n%s]*+" % between if len(delimiter.encode()) == 1 else rb"(?:(?!%s).)*+" % between
    # As DuckDB has it: one space may come before the opening quote, and any number after the closing one.
    before, after = (b"", b"") if delimiter == " " else (b" ?", b" *+")
    cell = rb'(?:%s"(?:%s++|"")*+"%s|(?!%s")%s)' % (before, inside_quotes, after, before, bare)
    return rb"%s(?:%s%s)*+\n" % (cell, between, cell)
