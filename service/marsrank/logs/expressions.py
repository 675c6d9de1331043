"""--where and --label. Cells are text, so each mention of a column takes the type that its use asks for."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

import duckdb

from marsrank.errors import MarsrankError
from marsrank.logs.names import listed
from marsrank.logs.rows import File
from marsrank.logs.source import Column
from marsrank.logs.sql import Database, as_flag, as_number, cause_of, literal, scalar
from marsrank.logs.summary import shown
from marsrank.logs.times import Times

Node = dict[str, Any]  # of DuckDB's syntax tree
Use = Literal["number", "time", "text", "as it is"]

ARITHMETIC = {"+", "-", "*", "/", "//", "%", "**", "^", "abs", "round", "floor", "ceil", "ln", "log", "sqrt", "pow"}
ARITHMETIC |= {"greatest", "least", "to_timestamp"}
ROWS_PROBED = 2000


class Expression:
    """A user's expression over one file."""

    def __init__(self, db: Database, option: str, text: str, file: File, times: Times) -> None:
        self._db, self._file, self._times = db, file, times
        self._where = f"{option} {shown(text)}"
        self._mentioned: dict[str, Column] = {}
        try:
            tree = self._parse(text)
            self._bind(_root(tree), None)
            bound = scalar(db, f"SELECT json_deserialize_sql({literal(json.dumps(tree))})").removeprefix("SELECT ")
            self.flag = f"TRY({as_flag(f'({bound})::VARCHAR')})"  # SQL: 0, 1, or NULL if it cannot be computed
            if (
                scalar(db, f"SELECT column_type FROM (DESCRIBE SELECT ({bound}) FROM {file.source.relation})")
                == "BOOLEAN"
            ):
                self.flag = f"TRY(({bound})::TINYINT)"
            db.execute(f"DESCRIBE SELECT {self.flag} FROM {file.source.relation}")
        except duckdb.Error as error:
            raise MarsrankError(f"{self._where}: {cause_of(error)}") from None

    @property
    def inputs(self) -> str:
        """SQL for the cells that went in, to show with a bad row."""
        cells = [f"concat({literal(name + '=')}, {column.text})" for name, column in self._mentioned.items()]
        return f"concat_ws(', ', {', '.join(cells)})" if cells else "NULL"

    def _parse(self, text: str) -> Node:
        tree: Node = json.loads(scalar(self._db, f"SELECT json_serialize_sql({literal('SELECT ' + text)})"))
        if tree["error"]:
            raise MarsrankError(f"{self._where}: {tree['error_message'].splitlines()[0]}")
        query = tree["statements"][0]["node"]
        if len(tree["statements"]) > 1 or len(query.get("select_list", ())) != 1 or query["where_clause"]:
            raise MarsrankError(f"{self._where}: give one SQL expression, such as rating >= 8")
        return tree

    def _bind(self, node: Node, use: Use | None, hides_null: bool = False) -> None:
        if node["class"] in ("SUBQUERY", "STAR", "WINDOW"):
            raise MarsrankError(f"{self._where}: an expression may only use the cells of its own row")
        if node["class"] == "COLUMN_REF":
            typed = _root(self._parse(self._typed(self._column(node).text, use, hides_null)))
            node.clear()
            node.update(typed)
            return
        operands = list(_operands(node))
        inner = self._use(node, operands, use)
        for operand in operands:
            self._bind(operand, inner, hides_null or _has_fallback(node))

    def _column(self, node: Node) -> Column:
        name = ".".join(node["column_names"])
        column = self._file.by_either_name(name)
        if column is None:
            names = listed([column.name for column in self._file.source.columns])
            raise MarsrankError(
                f"{self._where}: {self._file.source.path} has no column {shown(name)}, only {names}"
                "; text goes in 'single quotes'"
            )
        self._mentioned[name] = column
        return column

    def _typed(self, text: str, use: Use | None, hides_null: bool) -> str:
        if use == "number" and not hides_null:
            return as_number(text)
        if use == "number":
            # A word must fail the row here, since its NULL would pass for an empty cell.
            return f"coalesce({as_number(text)}, CAST('not a number: ' || {text} AS DOUBLE))"
        if use == "time":
            return f"timezone({literal(self._times.timezone)}, to_timestamp(({self._times.usual_ms(text)}) / 1000))"
        return f"coalesce({text}, '')" if use == "text" else text

    def _use(self, node: Node, operands: list[Node], outer: Use | None) -> Use:
        """How `node` uses the columns among its operands."""
        if node.get("function_name") in ARITHMETIC:
            return "number"
        if node["class"] == "FUNCTION":
            return "text"
        if _has_fallback(node):
            return "number" if outer == "number" or any(map(_is_number, operands)) else "as it is"
        if not node["type"].startswith("COMPARE_"):
            return "as it is"
        if any(map(_is_number, operands)):
            return "number"
        texts = [each["literal"]["text"] for each in operands if each.get("literal", {}).get("kind") == "STRING"]
        is_ordering = "THAN" in node["type"] or "BETWEEN" in node["type"]
        if is_ordering and any(re.match(r"\d{4}-\d\d-\d\d", text) for text in texts + _cast_texts(operands)):
            return "time"
        if texts and not is_ordering:
            return "text"
        columns = [self._column(each) for each in operands if each["class"] == "COLUMN_REF"]
        return "number" if columns and all(map(self._looks_numeric, columns)) else "text"

    def _looks_numeric(self, column: Column) -> bool:
        if column in (self._file.column("user_id"), self._file.column("item_id")):
            return False
        probe = f"SELECT {column.text} AS cell FROM {self._file.source.relation} LIMIT {ROWS_PROBED}"
        return bool(scalar(self._db, f"SELECT 2 * count({as_number('cell')}) >= count(cell) FROM ({probe})"))


def _root(tree: Node) -> Node:
    root: Node = tree["statements"][0]["node"]["select_list"][0]
    return root


def _operands(holder: Node | list[Any]) -> Iterator[Node]:
    for value in holder.values() if isinstance(holder, dict) else holder:
        if isinstance(value, dict) and "class" in value:
            yield value
        elif isinstance(value, dict | list):
            yield from _operands(value)


def _has_fallback(node: Node) -> bool:
    return node["type"] in ("OPERATOR_COALESCE", "CASE_EXPR")


def _is_number(node: Node) -> bool:
    if node["class"] == "CONSTANT":
        return bool(re.match(r"-?[\d.]", node["literal"].get("text", ""))) and node["literal"]["kind"] != "STRING"
    return node.get("function_name") in ARITHMETIC


def _cast_texts(operands: list[Node]) -> list[str]:
    """The text in DATE '2024-03-15'."""
    return [each["child"].get("literal", {}).get("text", "") for each in operands if each["class"] == "CAST"]
