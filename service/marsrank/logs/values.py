"""The events' column `value`: what each one earned. Some logs have a column of that name with another meaning."""

from dataclasses import dataclass

from marsrank.logs.checks import WORDS, replacing_option
from marsrank.logs.expressions import names_in
from marsrank.logs.names import VALUE, loose, standard
from marsrank.logs.options import FeatureKinds, ReadOptions
from marsrank.logs.rows import Check, CheckedRows, SourceGroup
from marsrank.logs.summary import Fault, listed, pasteable
from marsrank.ranker.requests.messages import MAX_EVENT_VALUE

_IN_RANGE = f"BETWEEN 0 AND {MAX_EVENT_VALUE:g}"
_CURRENCY = r"\pZ*\pL{0,3}\p{Sc}?\pZ*"  # such as $, R$, kr or EUR, or none


@dataclass(frozen=True)
class _Spelling:
    """A way in which exports write an amount that cannot be read as it is."""

    pattern: str
    cause: str
    advice: str
    mended: str  # SQL, with {0} for the column


_SPELLINGS = (
    _Spelling(
        r" *-[\d.]+ *",
        "is below 0",
        "a refund is a rejection with the amount paid back, so mark such rows with --label, and drop the sign",
        "ltrim({0}::VARCHAR, ' -')",
    ),
    _Spelling(
        rf"-?{_CURRENCY}-?\d[\d.\pZ]*,(\d\d?|\d{{4,}}){_CURRENCY}",
        "has a decimal comma",
        "read it",
        "replace(regexp_replace({0}::VARCHAR, '[^0-9,-]', '', 'g'), ',', '.')",
    ),
    _Spelling(
        rf"-?{_CURRENCY}-?\d+([,\pZ]\d{{3}})*(\.\d+)?{_CURRENCY}",
        "has a currency or a mark between thousands",
        "if a point is its decimal mark, read it",
        r"regexp_replace({0}::VARCHAR, '[^0-9.,-]|,([0-9]{{3}})', '\1', 'g')",
    ),
    _Spelling(
        "(?s).*",
        f"is not a number from 0 to {MAX_EVENT_VALUE:g}",
        "leave such cells empty",
        f"if(TRY_CAST({{0}} AS DOUBLE) {_IN_RANGE}, {{0}}, NULL)",
    ),
)


class ValueReader:
    """A cell that is no amount makes its row bad only if --column has said that the column holds amounts.

    Otherwise the whole column is passed over, and `settle` says why.
    """

    def __init__(self, groups: list[SourceGroup], options: ReadOptions, features: FeatureKinds) -> None:
        self._select, self._faults = options.select, list[Fault]()
        is_mapped = VALUE in map(standard, options.column)
        in_label, in_where = (VALUE in map(loose, names_in(sql or "")) for sql in (options.label, options.where))
        self._is_strict = is_mapped and not in_label and not in_where
        found = max((group.named.get(VALUE, []) for group in groups), key=len, default=[])
        self._passed_over = ""
        if found and VALUE in map(standard, features):
            self._passed_over = "it is a declared feature"
        elif len(found) > 1:
            self._passed_over = f"the columns {listed(column.name for column in found)} all have that name"
        elif found and in_label and not is_mapped:
            mapping = pasteable(f"{VALUE}={found[0].name}")
            self._passed_over = f"--label reads it; if it is what events earned, give --column {mapping}"

    def read(self, group: SourceGroup) -> tuple[str, list[Check]]:
        """SQL for the amount, and checks that must come after all others."""
        if self._passed_over or (column := group.column(VALUE)) is None:
            return "NULL", []
        text = group.text(VALUE)
        amount = f"if(TRY_CAST({text} AS DOUBLE) {_IN_RANGE}, abs(TRY_CAST({text} AS DOUBLE)), NULL)"
        is_unread = f"{amount} IS NULL AND (trim({text}) NOT IN ('', 'NA', {WORDS}) OR {text} = '-1')"
        checks = []
        for one in _SPELLINGS:
            fix = replacing_option("--select", self._select, {column.name: one.mended})
            self._faults.append(fault := Fault(VALUE, one.cause, f"{one.advice} with {fix}"))
            checks.append(Check(f"{is_unread} AND regexp_full_match({text}, '{one.pattern}')", fault, text))
        return amount, checks

    def settle(self, rows: CheckedRows) -> str:
        """Once all rows are in. Returns why the column was passed over, if it was."""
        if self._faults and not self._is_strict and (first := rows.give_up_column(VALUE, self._faults)):
            return str(first)
        return self._passed_over
