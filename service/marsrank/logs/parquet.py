"""Parquet."""

from collections.abc import Sequence
from pathlib import Path

from marsrank.logs.source import Column, Source
from marsrank.logs.sql import Database, literal

# From here on a float no longer holds every whole number, so two ids may have become one.
EXACT_BELOW = {"FLOAT": 2**24, "DOUBLE": 2**53, "DECIMAL": 10**38}


class Parquet(Source):
    unit = "row"

    def __init__(self, db: Database, path: Path, staged: Path) -> None:
        self.path = path
        file = f"read_parquet({literal(staged)}, hive_partitioning = false)"
        schema = db.execute(f"DESCRIBE FROM {file}").fetchall()
        cells = [f"c{at}" for at in range(len(schema))]
        self.columns = [_column(name, kind, cell) for (name, kind, *_), cell in zip(schema, cells, strict=True)]
        self.relation = f"{file} WITH ORDINALITY AS file({', '.join(cells)}, ordinality)"
        self.is_empty = " AND ".join(f"{cell} IS NULL" for cell in cells)

    def lines(self, ordinals: Sequence[int]) -> list[int]:
        return list(ordinals)


def _column(name: str, kind: str, cell: str) -> Column:
    if kind.endswith("]"):
        return Column(name, f"nullif(array_to_string({cell}, '|'), '')", "true")
    if limit := EXACT_BELOW.get(kind.partition("(")[0]):
        is_whole = f"({cell} = trunc({cell}) AND abs({cell}) < {limit})"
        # Dataframes write a missing number as NaN.
        text = f"CASE WHEN {is_whole} THEN {cell}::HUGEINT::VARCHAR WHEN NOT isnan({cell}) THEN {cell}::VARCHAR END"
        return Column(name, text, f"NOT {is_whole}")
    if kind.endswith("WITH TIME ZONE") and kind.startswith("TIMESTAMP"):
        return Column(name, f"make_timestamp(epoch_us({cell}))::VARCHAR || 'Z'")
    if kind == "BLOB":
        return Column(name, f"nullif(coalesce(TRY(decode({cell})), {cell}::VARCHAR), '')")
    is_nested = kind.startswith(("STRUCT", "MAP", "BOOLEAN"))
    return Column(name, f"nullif({cell}::VARCHAR, '')", str(is_nested))
