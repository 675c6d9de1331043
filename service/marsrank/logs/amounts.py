"""Finds the items' columns of amounts on which a range or a boost would go wrong with no error."""

from collections.abc import Iterator

from marsrank.logs.checks import replacing_option
from marsrank.logs.rows import SourceGroup
from marsrank.logs.sql import Database, as_number, literal
from marsrank.logs.summary import listed, shown
from marsrank.prices import CURRENCY, LONGEST

# Digits with marks between them, and perhaps a currency.
AMOUNT = rf"-?(?:{CURRENCY}\pZ*)?-?\d{{1,3}}(?:\d*|(?:[.,\pZ]\d{{3}})*)(?:[.,]\d+)?(?:\pZ*{CURRENCY})?"
WITH_DECIMAL_COMMA = "replace(regexp_replace({0}, '[^0-9,-]', '', 'g'), ',', '.')"


def doubtful_amounts(db: Database, group: SourceGroup, select: str | None) -> Iterator[str]:
    for name, (column, *_) in group.named.items():
        if name in ("item_id", "category", "title") or column.type not in ("VARCHAR", "JSON"):
            continue
        text = f"{column.cell}_text"
        is_amount = f"strlen({text}) <= {LONGEST} AND regexp_full_match({text}, {literal(AMOUNT)})"
        amounts = f"SELECT DISTINCT {text} AS text FROM {group.relation} WHERE {is_amount}"
        unread, currencies = db.execute(f"""SELECT min(text) FILTER ({as_number("text")} ISNULL),
            list(DISTINCT regexp_extract(text, {literal(CURRENCY)})) FROM ({amounts})""").fetchall()[0]
        if unread:
            fix = replacing_option("--items-select", select, {column.name: WITH_DECIMAL_COMMA})
            yield (
                f"the items' {shown(column.name)} has cells such as {shown(unread)} whose decimal mark is in doubt, so"
                f" they pass no range. If it is the comma, give {fix}; otherwise write them like 1234.5"
            )
        if len(currencies := sorted(filter(None, currencies or ()))) > 1:
            yield (
                f"the items' {shown(column.name)} has the currencies {listed(currencies)}, and rules compare the"
                " amounts alone. Convert them with --items-select, or keep one currency"
            )
