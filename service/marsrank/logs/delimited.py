"""CSV, TSV and their kin, through DuckDB's reader and its table of rejected rows."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from math import inf
from pathlib import Path

from marsrank.errors import MarsrankError
from marsrank.logs.expressions import names_in
from marsrank.logs.files import count
from marsrank.logs.names import Layout, loose
from marsrank.logs.source import Source, columns_of
from marsrank.logs.sql import Database, literal, scalar
from marsrank.logs.summary import BAD_ROWS_SHOWN, BadRow, Fault, Summary, shown

# (quote, escape): as spreadsheets write them, as Spark does, and as in a TSV that quotes nothing.
DOUBLED, BACKSLASH, UNQUOTED = ('"', '"'), ('"', "\\"), ("", "")
STRAY_QUOTE = Fault("the row", "has a quote that does not close its cell", 'quote the cell and write " inside it as ""')


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    line: int = 0  # from 1; 0 if the file has no header
    text: str = ""


def open_delimited(db: Database, name: str, staged: Path, first_lines: Sequence[str], layout: Layout) -> Source:
    header = _given_header(name, first_lines, layout) if layout.names else _find_header(first_lines, layout)
    table, columns = staged.stem, columns_of([(each, "VARCHAR") for each in header.names])
    _mask_quotes(staged, 0, header.line)  # an open quote in a title would swallow the table's first rows
    load = partial(_load, db, staged, header)
    score = load(DOUBLED)
    cells = ", ".join(column.cell for column in columns)
    long_rows = f"FROM {table} WHERE contains(concat({cells}), chr(10))"
    has_quotes = count(staged, b'"')
    if has_quotes and scalar(db, f"SELECT EXISTS (FROM {table}_rejects) OR EXISTS ({long_rows})"):
        scores = {DOUBLED: score}
        if count(staged, b'\\"'):
            scores[BACKSLASH] = load(BACKSLASH)
        if header.delimiter not in ",;" and '"' not in header.text:
            scores[UNQUOTED] = load(UNQUOTED)
        best = max(scores, key=scores.__getitem__)
        if best != list(scores)[-1]:
            load(best)
        # A quote that is never closed takes the next lines with it. Its own line is made unreadable instead.
        while runaways := db.execute(f"SELECT start FROM {table}_rejects WHERE contains(text, chr(10))").fetchall():
            for (start,) in runaways:
                _mask_quotes(staged, start, 1)
            load(best)
    breaks = f"SELECT ordinality, len(split(concat({cells}), chr(10))) - 1 {long_rows}"
    extra_lines = dict(db.execute(breaks).fetchall()) if has_quotes else {}
    rejected = set(db.execute(f"SELECT record FROM {table}_rejects").fetchnumpy()["record"].tolist())
    walk = partial(_lines, staged, header, rejected, extra_lines)

    summary = Summary([name], read=count(staged, b"\n") - header.line - sum(extra_lines.values()))
    bad = f"FROM {table}_rejects WHERE trim(text, {literal(chr(9) + header.delimiter)} || ' \"') <> ''"
    for kind, rows in db.execute(f"SELECT kind, count(*) {bad} GROUP BY kind").fetchall():
        summary.add_bad(_fault(kind, header), rows)
    records = walk(of_rejects=True)
    for record, kind in db.execute(f"SELECT record, kind {bad} ORDER BY 1 LIMIT {BAD_ROWS_SHOWN}").fetchall():
        line, text = next((line, text) for at, line, text in records if at == record)
        summary.first_bad.append(BadRow(name, line, _fault(kind, header), text.replace(b"\xff", b'"').decode()[:-1]))

    # Joined exports repeat their header, so such a row counts as empty, like a row of spaces.
    is_header = " AND ".join(f"{column.cell} = {literal(column.name)}" for column in columns if column.name) or "false"
    is_empty = f"CASE WHEN c0 IS NULL OR c0 < '!' THEN trim(concat({cells}), ' \t') = '' ELSE {is_header} END"
    relation = f"SELECT ordinality, {cells} FROM {table} WHERE ({is_empty}) IS NOT TRUE"
    return Source(name, relation, columns, summary, "line", lambda: (line for _, line, _ in walk()))


def _find_header(lines: Sequence[str], layout: Layout) -> Header:
    """The first line with the most of the names that are asked for. DuckDB's sniffer would take a title."""
    in_query = {loose(name) for name in names_in(layout.select or "")}

    def fit(header: Header) -> tuple[int, int, int]:
        found = in_query & set(map(loose, header.names)) or set(layout.required) & set(layout.match(header.names))
        return len(found), -header.line if found or len(header.names) > 1 else -len(lines) - 1, len(header.names)

    numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    headers = (Header(_cells(line, each), each, at, line) for (at, line), each in product(numbered, layout.delimiters))
    header = max(headers, key=fit)
    while len(header.names) > 1 and not header.names[-1]:
        header.names.pop()
    return header


def _given_header(name: str, lines: Sequence[str], layout: Layout) -> Header:
    width = len(layout.names)
    fitting = {each: sum(len(_cells(line, each)) == width for line in lines) for each in layout.delimiters}
    delimiter = max(fitting, key=fitting.__getitem__)
    if not fitting[delimiter]:
        raise MarsrankError(
            f"{name}: {layout.column_option}s gives {width} names, but the rows look like"
            f" {shown(next(filter(str.strip, lines)))}; name every column, or give --delimiter"
        )
    return Header(list(layout.names), delimiter)


def _cells(line: str, delimiter: str) -> list[str]:
    # The csv module takes delimiters of one character only, and cells of up to 128 KB.
    reader = csv.reader([line[:100_000].replace(delimiter, "\x1f")], delimiter="\x1f", skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def _load(db: Database, staged: Path, header: Header, style: tuple[str, str]) -> float:
    """Fills the file's table and that of its rejects, and returns how well the style fits: rows less rejects."""
    cells = [f"c{at}" for at in range(len(header.names))]
    # Spaces around the names mean that those around cells are no part of the values.
    is_padded = any(cell != cell.strip() for cell in header.text.split(header.delimiter))
    values = ", ".join(f"{_unpadded(cell)} AS {cell}" if is_padded else cell for cell in cells)
    db.execute(f"""
        CREATE OR REPLACE TABLE {staged.stem} AS SELECT ordinality, {values}
        FROM read_csv({literal(staged)}, auto_detect = false, header = false, skip = {header.line},
            delim = {literal(header.delimiter)}, quote = '{style[0]}', escape = '{style[1]}', store_rejects = true,
            columns = {dict.fromkeys(cells, "VARCHAR")}, hive_partitioning = false) WITH ORDINALITY;
        CREATE OR REPLACE TABLE {staged.stem}_rejects AS
        SELECT line AS record, min(error_type::VARCHAR) AS kind, trim(min(csv_line), chr(10)) AS text,
            min(line_byte_position) - 1 + length(min(csv_line)) - length(ltrim(min(csv_line), chr(10))) AS start
        FROM reject_errors GROUP BY line;
        DROP TABLE reject_errors; DROP TABLE reject_scans""")
    if style == UNQUOTED and scalar(db, f"""SELECT EXISTS (FROM {staged.stem}_rejects WHERE contains(text, '"'))"""):
        return -inf  # some quotes do hold a delimiter or a line break
    return int(scalar(db, f"SELECT count(*) - (SELECT count(*) FROM {staged.stem}_rejects) FROM {staged.stem}"))


def _unpadded(cell: str) -> str:
    trimmed = f"trim({cell}, ' \t\xa0')"
    # DuckDB leaves the quotes on a cell that has more than one space before them.
    is_quoted = f"""regexp_full_match({cell}, '  +".*" *')"""
    return f"""nullif(if({is_quoted}, replace({trimmed}[2:-2], '""', '"'), {trimmed}), '')"""


def _mask_quotes(staged: Path, start: int, lines: int) -> None:
    """Replaces some lines' quotes with a byte that is not UTF-8, so that DuckDB rejects those lines and no others."""
    with staged.open("r+b") as file:
        file.seek(start)
        masked = b"".join(islice(file, lines)).replace(b'"', b"\xff")
        file.seek(start)
        file.write(masked)


def _lines(
    staged: Path, header: Header, rejected: set[int], extra_lines: dict[int, int], of_rejects: bool = False
) -> Iterator[tuple[int, int, bytes]]:
    """The record number, line and text of each row, or of each reject. DuckDB counts a row of many lines as one."""
    ordinality = 0
    with staged.open("rb") as file:
        lines = enumerate(file, 1)
        for record, (line, text) in enumerate(lines, 1):
            # With one column, an empty line is a row to DuckDB.
            is_row = line > header.line and record not in rejected and (text != b"\n" or len(header.names) == 1)
            if record in rejected if of_rejects else is_row:
                yield record, line, text
            ordinality += is_row
            for _ in range(extra_lines.get(ordinality, 0) if is_row else 0):
                next(lines)


def _fault(kind: str, header: Header) -> Fault:
    width = len(header.names)
    return {
        "MISSING COLUMNS": Fault("the row", f"has fewer than {width} cells", "is it cut off?"),
        "TOO MANY COLUMNS": Fault(
            "the row", f"has more than {width} cells", f"quote a cell that holds {header.delimiter!r}"
        ),
        "LINE SIZE OVER MAXIMUM": Fault("the row", "is longer than 2 MB"),
    }.get(kind, STRAY_QUOTE)
