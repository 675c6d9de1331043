"""The items' column `available`. Shops fill it with words, and one that is not understood must not list an item."""

from marsrank.availability import NOT_OF_THE_WORD, OFF_SALE, ON_SALE
from marsrank.logs.checks import replacing_option
from marsrank.logs.rows import Check, SourceGroup
from marsrank.logs.sql import Database, as_number, literal
from marsrank.logs.summary import Fault
from marsrank.ranker.catalog.items import AVAILABLE

WORDS_SHOWN = 10


def availability_checks(db: Database, group: SourceGroup, select: str | None) -> list[Check]:
    if (column := group.column(AVAILABLE)) is None:
        return []
    text = group.text(AVAILABLE)
    is_unknown = f"{as_number(text)} ISNULL AND {_word(text)} NOT IN {(*ON_SALE, *OFF_SALE)}"
    found = f"SELECT DISTINCT {text} FROM {group.relation} WHERE {is_unknown} ORDER BY 1 LIMIT {WORDS_SHOWN}"
    if not (words := [literal(word).replace("{", "{{").replace("}", "}}") for (word,) in db.execute(found).fetchall()]):
        return []
    cases = " ".join(f"WHEN {word} THEN 'false'" for word in words)
    fix = replacing_option("--items-select", select, {column.name: f"CASE {{0}} {cases} ELSE {{0}} END"})
    advice = f"put 'true' for each word that means on sale in {fix}"
    return [Check(is_unknown, Fault(AVAILABLE, "does not say whether the item is on sale", advice), text)]


def _word(text: str) -> str:
    return f"regexp_replace(lower({text}), {literal(NOT_OF_THE_WORD)}, '', 'g')"
