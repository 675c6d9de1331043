"""CSV, TSV and their kin."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from marsrank.logs.files import count_lines
from marsrank.logs.header import Header
from marsrank.logs.quotes import blank_broken_lines
from marsrank.logs.source import Column, Source, Unscanned
from marsrank.logs.sql import Database, literal
from marsrank.logs.summary import BAD_ROWS_SHOWN, BadRow, Fault

STRAY_QUOTE = Fault("the row", "has a quote that does not close its cell", 'quote the cell and write " inside it as ""')
TOO_LONG = Fault("the row", "is longer than 2 MB")


class Delimited(Source):
    def __init__(self, db: Database, path: Path, staged: Path, header: Header) -> None:
        self.path, self._db, self._staged, self._header = path, db, staged, header
        _blank_first_lines(staged, header.line)
        self._quotes = blank_broken_lines(staged, header.delimiter)
        self._rejected = f"rejected_{staged.stem}"
        cells = [f"c{at}" for at in range(len(header.names))]
        self.columns = [
            Column(name, _unpadded(cell) if header.padded else cell)
            for name, cell in zip(header.names, cells, strict=True)
        ]
        self.relation = f"""read_csv({literal(staged)}, auto_detect = false, header = false, skip = {header.line},
            delim = {literal(header.delimiter)}, quote = '"', escape = '"', hive_partitioning = false,
            columns = {dict.fromkeys(cells, "VARCHAR")}, store_rejects = true) WITH ORDINALITY"""
        # Joined exports repeat their header; it is as void as a row of spaces.
        is_header = " AND ".join(f"{column.text} = {literal(column.name)}" for column in self.columns if column.name)
        self.is_empty = f"""CASE WHEN c0 IS NULL OR c0 < '!' THEN trim(concat({", ".join(cells)}), ' \t') = ''
            ELSE {is_header} END"""

    def unscanned(self, scanned: int) -> Unscanned:
        filler = literal(' "\t' + self._header.delimiter)
        # One row can give several rejects, and the probes of --where give some too.
        self._db.execute(f"""
            CREATE TEMP TABLE {self._rejected} AS
            SELECT line AS record, min(error_type::VARCHAR) AS kind, trim(min(csv_line), chr(10)) AS text,
                trim(text, {filler}) = '' AS is_empty
            FROM reject_errors GROUP BY line;
            DROP TABLE reject_errors; DROP TABLE reject_scans""")
        found = Unscanned()
        bad = f"FROM {self._rejected} WHERE NOT is_empty"
        for kind, count in self._db.execute(f"SELECT kind, count(*) {bad} GROUP BY kind").fetchall():
            found.bad_by_cause[str(self._fault(kind))] += count
        first = self._db.execute(f"SELECT record, kind, text {bad} ORDER BY record LIMIT {BAD_ROWS_SHOWN}").fetchall()
        found.first_bad = [BadRow(self.path, self._line(at), self._fault(kind), text) for at, kind, text in first]
        if self._quotes.broken:
            found.bad_by_cause[str(STRAY_QUOTE)] += self._quotes.broken
            found.first_bad += [BadRow(self.path, at, STRAY_QUOTE, t) for at, t in self._quotes.first_broken.items()]
        rows = count_lines(self._staged) - self._header.line - sum(self._quotes.extra_lines.values())
        found.empty = rows - scanned - found.bad_by_cause.total()
        return found

    def lines(self, ordinals: Sequence[int]) -> list[int]:
        wanted = set(ordinals)
        scanned = enumerate(islice(self._scanned_lines(), ordinals[-1]), 1)
        return [line for ordinal, line in scanned if ordinal in wanted]

    def _scanned_lines(self) -> Iterator[int]:
        rejected = iter(self._db.execute(f"SELECT record FROM {self._rejected} ORDER BY 1").fetchnumpy()["record"])
        next_rejected = int(next(rejected, 0))
        # With one column, an empty line is a row to DuckDB.
        skips_empty_lines = len(self.columns) > 1
        with self._staged.open("rb") as file:
            lines = enumerate(file, 1)
            for record, (line, text) in enumerate(lines, 1):
                if record == next_rejected:
                    next_rejected = int(next(rejected, 0))
                elif line > self._header.line and not (text == b"\n" and skips_empty_lines):
                    yield line
                for _ in range(self._quotes.extra_lines.get(line, 0)):
                    next(lines)

    def _line(self, record: int) -> int:
        """DuckDB numbers records, not lines."""
        line = record
        for first_line, extra in self._quotes.extra_lines.items():
            if first_line >= line:
                break
            line += extra
        return line

    def _fault(self, kind: str) -> Fault:
        width = len(self.columns)
        return {
            "MISSING COLUMNS": Fault("the row", f"has fewer than {width} cells", "is it cut off?"),
            "TOO MANY COLUMNS": Fault(
                "the row", f"has more than {width} cells", f"quote a cell that holds {self._header.delimiter!r}"
            ),
            "LINE SIZE OVER MAXIMUM": TOO_LONG,
        }.get(kind, STRAY_QUOTE)


def _unpadded(cell: str) -> str:
    trimmed = f"trim({cell}, ' \t\xa0')"
    # DuckDB leaves the quotes on a cell that has more than one space before them.
    is_quoted = f"""regexp_full_match({cell}, '  +".*" *')"""
    return f"""nullif(if({is_quoted}, replace({trimmed}[2:-2], '""', '"'), {trimmed}), '')"""


def _blank_first_lines(staged: Path, count: int) -> None:
    """A quote in a title must not reach into the table."""
    with staged.open("r+b") as file:
        blanks = b"".join(b" " * (len(line) - 1) + b"\n" for line in islice(file, count))
        file.seek(0)
        file.write(blanks)
