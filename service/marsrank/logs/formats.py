"""Tells a file's format from its content, since names such as ratings.dat or part-00000 say nothing."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from marsrank.errors import MarsrankError
from marsrank.logs.delimited import Delimited
from marsrank.logs.header import LINES_SEARCHED, find_header
from marsrank.logs.jsonlines import JsonLines
from marsrank.logs.names import Layout
from marsrank.logs.parquet import Parquet
from marsrank.logs.source import Source
from marsrank.logs.sql import Database


def open_source(db: Database, path: Path, staged: Path, layout: Layout, delimiters: Sequence[str]) -> Source | None:
    """None for a file that holds nothing."""
    if staged.suffix == ".parquet":
        return Parquet(db, path, staged)
    with staged.open(encoding="utf-8", newline="\n") as file:
        lines = [line.removesuffix("\n") for line in islice(file, LINES_SEARCHED)]
        start = "\n".join(lines).lstrip()
        if not start:
            if all(line.isspace() for line in file):
                return None
            raise MarsrankError(f"{path}: the first {LINES_SEARCHED} lines are empty; remove them")
    if re.match(r"\[\s*\{|\{ *\n", start):
        raise MarsrankError(f"{path}: is JSON, not JSON Lines; write one object a line, as `jq -c '.[]'` does")
    if re.match(r'\{\s*["}]', start) or {".jsonl", ".ndjson"} & set(path.suffixes):
        return JsonLines(db, path, staged)
    return Delimited(db, path, staged, find_header(path, lines, layout, delimiters))
