"""--where and --label: a user's SQL expression over a typed view of the row's cells."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import islice, product
from typing import TypeVar

import duckdb

from marsrank.errors import MarsrankError
from marsrank.logs.rows import SourceGroup
from marsrank.logs.sql import Database, as_number, cause_of, identifier, literal, scalar
from marsrank.logs.summary import listed, shown
from marsrank.logs.times import TimeReader

Result = TypeVar("Result")
ROWS_PROBED = 2000
MOST_TYPINGS = 1024
# A quoted text, a comment, or a name. After a name may come a test of it against a text, or for NULL.
TOKEN = re.compile(
    r"""'(?:[^']|'')*'|--.*|(?:"(?P<quoted>(?:[^"]|"")+)"|(?P<bare>[^\W\d]\w*))"""
    r"""(?=(?P<text>\s*(?:==?|<>|!=|(?:NOT\s+)?(?:IN\s*\(|I?LIKE))\s*')|(?P<null>\s+IS\s+(?:NOT\s+)?NULL)|)""",
    re.IGNORECASE,
)


def names_in(sql: str) -> list[str]:
    return list(filter(None, map(_name, TOKEN.finditer(sql))))


def _name(token: re.Match[str]) -> str:
    return token["bare"] or (token["quoted"] or "").replace('""', '"')


def first_that_binds(choices: Mapping[str, Sequence[str]], bind: Callable[[dict[str, str]], Result]) -> Result:
    """Tries types for the columns until DuckDB accepts the query, keeping as many first choices as it can."""
    errors = []
    for picks in sorted(islice(product(*map(enumerate, choices.values())), MOST_TYPINGS), key=_departures):
        try:
            return bind({name: choice for name, (_, choice) in zip(choices, picks, strict=True)})
        except duckdb.BinderException as error:
            errors.append(error)
    raise errors[0]


def _departures(picks: tuple[tuple[int, str], ...]) -> int:
    return sum(place for place, _ in picks)


def compile_expression(
    db: Database, option: str, expression: str, group: SourceGroup, times: TimeReader, as_result: Callable[[str], str]
) -> tuple[str, str]:
    """Returns SQL for the result as `as_result` reads it, and for the cells that went in, to show with a bad row."""
    choices: dict[str, list[str]] = {}
    cells: dict[str, str] = {}

    def parameter(token: re.Match[str]) -> str:
        name = _name(token).lower()
        if not name or (text := group.text_by_either_name(name)) is None:
            return token[0]
        cells[name] = f"concat({literal(name + '=')}, {text})"
        if use := token.lastgroup in ("text", "null") and f"{name} as {token.lastgroup}":
            choices[use] = [f"coalesce({text}, '')" if token["text"] else text]
            return identifier(use)
        choices[name] = _typings(db, expression, text, group, times)
        return token[0]

    def bind(typed: dict[str, str]) -> str:
        call = f"{macro}({', '.join(typed.values())})"
        is_boolean = db.execute(f"DESCRIBE SELECT {call} FROM {group.relation}").fetchall()[0][1] == "BOOLEAN"
        result = f"TRY({call}::TINYINT)" if is_boolean else f"TRY({as_result(f'{call}::VARCHAR')})"
        db.execute(f"DESCRIBE FROM {group.relation} WHERE {result} = 1")
        return result

    macro = f"expression_{option[2:]}"
    try:
        duckdb.SQLExpression(expression)  # refuses anything but one expression
        body = TOKEN.sub(parameter, expression)
        db.execute(f"CREATE OR REPLACE MACRO {macro}({', '.join(map(identifier, choices))}) AS ({body}\n)")
        return first_that_binds(choices, bind), f"concat_ws(', ', {', '.join(cells.values()) or 'NULL'})"
    except duckdb.Error as error:
        raise MarsrankError(
            f"{option} {shown(expression)}: {cause_of(error)}; give one SQL expression over the cells of its own row"
            f" ({listed(column.name for column in group.columns)}), with text in 'single quotes'"
        ) from None


def _typings(db: Database, expression: str, text: str, group: SourceGroup, times: TimeReader) -> list[str]:
    """A column as a time, a number and a text, with the likeliest first."""
    number, plain = as_number(text), f"coalesce({text}, '')"
    if re.search(r"\b(coalesce|ifnull)\b", expression, re.IGNORECASE):
        # A cell that is no number must make the row bad. As NULL, coalesce would take it for an empty cell.
        number, plain = f"coalesce({number}, CAST('not a number: ' || {text} AS DOUBLE))", text
    probe = f"SELECT 2 * count({{}}) >= count(*) FROM (FROM {group.relation} WHERE {text} NOTNULL LIMIT {ROWS_PROBED})"
    is_id = text in (group.text("user_id"), group.text("item_id"))
    typings = [plain, number] if is_id or not scalar(db, probe.replace("{}", as_number(text), 1)) else [number, plain]
    is_time = times.valid(times.ms(text))
    if re.search(r"'\d{4}-\d\d-\d\d", expression) and scalar(db, probe.replace("{}", is_time, 1)):
        return [f"timezone({literal(times.timezone)}, to_timestamp(({times.ms(text)}) / 1000))", *typings]
    return typings
