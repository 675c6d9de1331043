"""JSON Lines."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from marsrank.errors import MarsrankError
from marsrank.logs.files import count_lines
from marsrank.logs.names import standard
from marsrank.logs.source import Column, Source, Unscanned
from marsrank.logs.sql import Database, literal

MOST_KEYS = 1000


class JsonLines(Source):
    is_empty = "json = '{}'"
    is_malformed = "json IS NULL OR NOT starts_with(json, '{')"

    def __init__(self, db: Database, path: Path, staged: Path) -> None:
        self.path, self._staged = path, staged
        objects = f"""read_json_objects({literal(staged)}, format = 'newline_delimited', ignore_errors = true,
            hive_partitioning = false)"""
        # An optional key may first appear on the last line, so no sample will do.
        shapes = f"SELECT DISTINCT json_keys(json) AS keys FROM {objects}"
        found = db.execute(f"SELECT DISTINCT unnest(keys) FROM ({shapes}) ORDER BY 1 LIMIT {MOST_KEYS + 1}").fetchall()
        if not 0 < len(found) <= MOST_KEYS:
            raise MarsrankError(f"{path}: is not JSON Lines; write one object a line, with 1 to {MOST_KEYS} keys")
        pointers = [literal("/" + key.replace("~", "~0").replace("/", "~1")) for (key,) in found]
        self.relation = f"""(SELECT *, json_extract_string(json, [{", ".join(pointers)}]) AS cells
            FROM {objects} WITH ORDINALITY)"""
        spellings: dict[str, list[Column]] = {}
        for at, ((key,), pointer) in enumerate(zip(found, pointers, strict=True), 1):
            spellings.setdefault(standard(key), []).append(_column(key, f"cells[{at}]", pointer))
        self.columns = [_first_present(columns) for columns in spellings.values()]

    def unscanned(self, scanned: int) -> Unscanned:
        return Unscanned(empty=count_lines(self._staged) - scanned)

    def lines(self, ordinals: Sequence[int]) -> list[int]:
        wanted = set(ordinals)
        with self._staged.open("rb") as file:
            filled = (line for line, text in enumerate(file, 1) if not text.isspace())
            return [line for ordinal, line in enumerate(islice(filled, ordinals[-1]), 1) if ordinal in wanted]


def _column(key: str, cell: str, pointer: str) -> Column:
    # Asking for a type parses the line again, so a look at the text comes first.
    kind = f"json_type(json, {pointer})"
    text = f"""CASE WHEN {cell} = '' THEN NULL
        WHEN ends_with({cell}, '.0') THEN if({kind} = 'DOUBLE', {cell}[:-3], {cell})
        WHEN starts_with({cell}, '[') THEN
            if({kind} = 'ARRAY', nullif(array_to_string(json_extract_string({cell}, '$[*]'), '|'), ''), {cell})
        ELSE {cell} END"""
    unfit = f"""CASE WHEN regexp_matches({cell}, '^([\\[{{]|true$|false$|-?\\d+[.e])') THEN {kind} <> 'VARCHAR'
        AND NOT regexp_full_match({cell}, '-?\\d{{1,15}}\\.0') ELSE false END"""
    return Column(key, text, unfit)


def _first_present(columns: Sequence[Column]) -> Column:
    """Lines may spell one key in several ways."""
    text = f"coalesce({', '.join(column.text for column in columns)})"
    return Column(columns[0].name, text, " OR ".join(column.unfit_for_id for column in columns))
