"""The items' column `available`. Shops fill it with words, and one that is not understood must not list an item."""

from marsrank.logs.checks import replacing_option
from marsrank.logs.rows import Check, SourceGroup
from marsrank.logs.sql import Database, as_number, literal
from marsrank.logs.summary import Fault
from marsrank.ranker.catalog.items import AVAILABLE, UNAVAILABLE_SPELLINGS

# As `_word` spells them. They cover Google's and Meta's feeds, schema.org, WooCommerce and Shopify.
ON_SALE = (
    *("true", "t", "yes", "y", "on", "available", "instock", "lowstock", "limitedavailability", "onlineonly"),
    *("preorder", "presale", "backorder", "onbackorder", "availablefororder", "madetoorder", "buildtoorder"),
    *("active", "enabled", "publish", "published", "visible"),
)
OFF_SALE = (
    *("false", "f", "no", "n", "off", "unavailable", "notavailable", "outofstock", "notinstock", "soldout", "reserved"),
    *("discontinued", "instoreonly", "inactive", "disabled", "draft", "archived", "unpublished", "unlisted", "hidden"),
)
WORDS_SHOWN = 10


def as_availability(text: str, attribute: str) -> str:
    """SQL for the cell as JSON: as it came, or false if the catalogue would not know that it means off sale."""
    is_off = f"{_word(text)} IN {OFF_SALE} OR {as_number(text)} <= 0"
    is_understood = f"lower(trim({text})) IN {tuple(sorted(UNAVAILABLE_SPELLINGS))}"
    return f"if(({is_off}) AND NOT {is_understood}, 'false', ({attribute})::VARCHAR)"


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
    """`Out of stock`, `out_of_stock` and `https://schema.org/OutOfStock` are one word."""
    return rf"regexp_replace(lower({text}), '^https?://schema\.org/|[\s\pZ_-]', '', 'g')"
