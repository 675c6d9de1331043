"""One file or table as a relation in DuckDB, and its cells as text, whatever their type."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice

from marsrank.logs.summary import Summary

# From here on a float no longer holds every whole number, so two ids may have become one.
EXACT_BELOW = {"FLOAT": 2**24, "DOUBLE": 2**53, "DECIMAL": 1e38}


@dataclass(frozen=True)
class SourceColumn:
    """The properties are SQL. `text` is NULL for an empty cell."""

    name: str
    type: str
    cell: str

    @property
    def text(self) -> str:
        cell = self.cell
        if self.type == "JSON":
            return f"""nullif(CASE WHEN {cell} ^@ '[' THEN array_to_string({cell} ->> '$[*]', '|')
                WHEN {cell} ^@ '"' THEN {cell} ->> '$' WHEN {cell} LIKE '%.0' THEN ({cell}::VARCHAR)[:-3]
                ELSE nullif({cell}::VARCHAR, 'null') END, '')"""
        if self.type.endswith("]"):
            return f"nullif(array_to_string({cell}, '|'), '')"
        if self._is_whole:
            # Dataframes write a missing number as NaN.
            return f"""CASE WHEN {self._is_whole} THEN {cell}::DECIMAL(38)::VARCHAR
                WHEN NOT isnan({cell}) THEN {cell}::VARCHAR END"""
        if self.type == "TIMESTAMP WITH TIME ZONE":
            return f"make_timestamp(epoch_us({cell}))::VARCHAR || 'Z'"
        if self.type == "BLOB":
            # Warehouses keep a UUID as 16 bytes, and old Parquet writers kept text as bytes too.
            return rf"""CASE WHEN regexp_full_match(TRY(decode({cell})), '\PC+') THEN decode({cell})
                WHEN octet_length({cell}) = 16 THEN {cell}::UUID::VARCHAR ELSE nullif(lower(hex({cell})), '') END"""
        return f"nullif({cell}::VARCHAR, '')"

    @property
    def unfit_for_id(self) -> str:
        """The cell is neither text nor a whole number."""
        if self.type == "JSON":
            return rf"""NOT ({self.cell} ^@ '"' OR regexp_full_match({self.cell}, '-?(\d+|\d{{1,15}}\.0)'))"""
        return f"NOT {self._is_whole}" if self._is_whole else str(self._is_nested or self.type == "BOOLEAN")

    @property
    def attribute(self) -> str:
        """The cell as JSON: a text, a number, a boolean or a list of texts. NULL names nothing, and `null` removes."""
        cell, text = self.cell, self.text
        as_given = rf"regexp_full_match({text}, 'true|false|-?\d{{1,18}}(\.\d+)?(e[+-]?\d+)?')"
        if self.type == "JSON":
            return f"""CASE WHEN {cell}::VARCHAR = 'null' THEN {cell}
                WHEN {cell} ^@ '[' THEN to_json(list_filter({cell} ->> '$[*]', lambda part: part NOTNULL))
                WHEN NOT {cell} ^@ '"' AND {as_given} THEN ({text})::JSON ELSE to_json({text}) END"""
        if self.type.endswith("]"):
            return f"to_json(list_filter({cell}::VARCHAR[], lambda part: part NOTNULL))"
        if self._is_whole or self.type == "BOOLEAN" or self.type.endswith(("INT", "INTEGER")):
            return f"if({as_given}, ({text})::JSON, to_json({text}))"
        return f"to_json({text})"

    @property
    def _is_whole(self) -> str | None:
        limit = None if self._is_nested else EXACT_BELOW.get(self.type.partition("(")[0])
        return f"({self.cell} = trunc({self.cell}) AND abs({self.cell}) < {limit})" if limit else None

    @property
    def _is_nested(self) -> bool:
        return self.type.endswith("]") or self.type.startswith(("STRUCT", "MAP"))


@dataclass
class Source:
    name: str
    relation: str  # SQL: a query for `ordinality`, which counts rows from 1, and for the columns' cells
    columns: list[SourceColumn]
    summary: Summary  # how many rows the file has, and those of them that are too broken to be in the relation
    unit: str = "row"
    lines: Callable[[], Iterator[int]] = lambda: count(1)  # where each row stands in the user's file


def columns_of(names_and_types: list[tuple[str, str]]) -> list[SourceColumn]:
    return [SourceColumn(name, kind, f"c{at}") for at, (name, kind) in enumerate(names_and_types)]


def lines_of(source: Source, ordinalities: Sequence[int]) -> list[int]:
    """Where some rows, in rising order, stand in the user's file."""
    lines = enumerate(islice(source.lines(), max(ordinalities, default=0)), 1)
    return [line for ordinality, line in lines if ordinality in ordinalities]
