"""Reads a column of times in DuckDB, by the spellings of `marsrank.dates`.

Methods take and return SQL. Milliseconds are DOUBLE until their range is checked.
"""

import zoneinfo
from dataclasses import dataclass, replace

import duckdb

from marsrank.dates import CLOCKS, NAMED_DAYS, ORDERED_DAYS, PARTS, TO_WORDS, YEAR_FIRST, YEAR_FIRST_DAYS, YEAR_LAST
from marsrank.errors import MarsrankError
from marsrank.events import AHEAD, EARLIEST_MS, LATEST_MS, MILLISECONDS_FROM, TOO_EARLY
from marsrank.logs.options import DateOrder
from marsrank.logs.sql import Database, cause_of, literal
from marsrank.logs.summary import Fault

# The usual date, which a cast reads several times as fast as strptime does.
ISO = r"\d{4}-\d\d-\d\d[T ]([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,9})?"
OTHER_SPELLING = "give its spelling with --time-format, such as %Y%m%d"
UNSETTLED = Fault(
    "timestamp",
    "is in an order of day, month and year that the log's dates do not settle",
    "give --date-order dmy, --date-order mdy or --time-format",
)


@dataclass(frozen=True)
class TimeReader:
    timezone: str
    time_format: str | None
    order: DateOrder | None
    latest_ms: int

    def check_options(self, db: Database) -> None:
        try:
            zoneinfo.ZoneInfo(self.timezone)
            db.execute("SELECT " + self._local_ms("TIMESTAMP '2024-01-01'"))
        except (KeyError, ValueError, OSError, duckdb.Error):
            raise MarsrankError(f"--timezone: {self.timezone!r} is unknown; give a name like Europe/Paris") from None
        try:
            db.execute("SELECT " + self.ms("'0'"))
        except duckdb.Error as error:
            raise MarsrankError(f"--time-format: {cause_of(error)}") from None

    def ms(self, text: str) -> str:
        """NULL if the text is no time. The usual spellings come first, since they are the quickest to read."""
        if self.time_format:
            moment = f"try_strptime({text}, {literal(self.time_format)})"
            return _utc_ms(moment) if "%z" in self.time_format.lower() else self._local_ms(moment)
        moment = f"TRY_CAST({text} AS TIMESTAMP)"
        plain = rf"lower(trim(regexp_replace({text}, '[\s\pZ]+', ' ', 'g')))"
        parts = f"regexp_extract({plain}, '{PARTS.pattern}', {list(PARTS.groupindex)})"
        return rf"""CASE WHEN NOT contains({text}, '-') AND TRY_CAST({text} AS DOUBLE) NOTNULL THEN {_unix_ms(text)}
            WHEN regexp_full_match({text}, '{ISO}') THEN {self._local_ms(moment)}
            WHEN regexp_full_match({text}, '{ISO}(Z| UTC|[+-]00(:00)?)') THEN {_utc_ms(moment)}
            WHEN regexp_full_match({text}, '{ISO}[+-][01]\d(:[0-5]\d)?')
                THEN {_utc_ms(f"TRY_CAST({text} AS TIMESTAMPTZ)")}
            WHEN regexp_full_match({text}, '\d{{9,}},\d+') THEN {_unix_ms(f"replace({text}, ',', '.')")}
            WHEN regexp_full_match({text}, '\d{{1,3}}([\pP\pZ]\d{{3}}){{3,}}')
                THEN {_unix_ms(f"regexp_replace({text}, '[^0-9]', '', 'g')")}
            ELSE list_transform([{parts}], lambda part: {self._date_ms()})[1] END"""

    def _date_ms(self) -> str:
        words, formats = _words("part.day || part.year"), [*ORDERED_DAYS.get(self.order or "", []), *NAMED_DAYS]
        day = f"""CASE WHEN regexp_matches(part.day, '{YEAR_FIRST}') THEN try_strptime({words}, {YEAR_FIRST_DAYS})
            ELSE try_strptime({words}, {formats}) END"""
        clocks = [one.replace("%f", "%n") for one in CLOCKS]  # %n takes nanoseconds too
        clock = "replace(part.clock[2:], ',', '.') || if(part.half = '', '', part.half || 'm')"
        moment = f"(({day})::DATE + if(part.clock = '', TIME '00:00', try_strptime({clock}, {clocks})::TIME))"
        minutes = "('0' || part.zone_hours)::INT * 60 + ('0' || part.zone_minutes)::INT"
        offset = f"to_minutes(({minutes}) * if(part.sign = '-', -1, 1))"
        is_local = "part.utc = '' AND part.utc_day = '' AND part.sign = ''"
        return f"if({is_local}, {self._local_ms(moment)}, {_utc_ms(f'{moment} - {offset}')})"

    def _local_ms(self, moment: str) -> str:
        return _utc_ms(moment if self.timezone == "UTC" else f"timezone({literal(self.timezone)}, {moment})")

    def has_local_times(self, db: Database, texts: str) -> bool:
        """Whether some time would be another in another zone. `texts` is a query for a column `text`."""
        here, there = (replace(self, timezone=zone).ms("text") for zone in ("UTC", "Asia/Tokyo"))
        return bool(db.execute(f"SELECT 1 FROM ({texts}) WHERE {here} <> {there} LIMIT 1").fetchall())

    def valid(self, ms: str) -> str:
        return f"CASE WHEN {ms} BETWEEN {EARLIEST_MS} AND {self.latest_ms} THEN ({ms})::BIGINT END"

    def faults(self, text: str, ms: str) -> list[tuple[str, Fault]]:
        cause, _, fix = TOO_EARLY.partition("; ")
        faults = [
            (f"{ms} IS NULL OR isnan({ms})", Fault("timestamp", "is not a unix time or a date", OTHER_SPELLING)),
            (f"{ms} < {EARLIEST_MS}", Fault("timestamp", cause, f"{fix}, or {OTHER_SPELLING}")),
            (f"{ms} > {self.latest_ms}", Fault("timestamp", AHEAD, "check --timezone, --time-format and the clock")),
        ]
        if self.time_format:
            return [(faults[0][0], Fault("timestamp", f"does not fit --time-format {self.time_format!r}")), *faults[1:]]
        other_order = Fault("timestamp", f"is no date in the order {self.order}", "check --date-order")
        day = _words(f"regexp_extract({text}, '{YEAR_LAST}', 1)")
        reads = {order: f"try_strptime({day}, {formats}) NOTNULL" for order, formats in ORDERED_DAYS.items()}
        needs_other = f"({reads['dmy']} OR {reads['mdy']}) AND NOT {reads[self.order] if self.order else 'false'}"
        return [(f"CASE WHEN {ms} ISNULL THEN {needs_other} END", other_order if self.order else UNSETTLED), *faults]


def proven_order(db: Database, texts: str) -> DateOrder | None:
    """Day first or month first, if some dates fit only that order and none fits only the other.

    `texts` is a query for a column `text`.
    """
    found = f"SELECT list(DISTINCT regexp_extract(text, '{YEAR_LAST}', 1)) FROM ({texts}) WHERE text ~ '{YEAR_LAST}.*'"
    days = f"SELECT {_words('text')} AS day FROM unnest(({found})) AS days(text)"
    # 24-03-15 proves nothing while every day could also start with its year.
    day_first, month_first, maybe_year_first, same = db.execute(rf"""
        SELECT bool_or(mdy ISNULL), bool_or(dmy ISNULL), bool_and(coalesce(ymd <= now()::DATE + 1, false)),
            bool_and(dmy IS NOT DISTINCT FROM mdy)
        FROM (SELECT try_strptime(day, {ORDERED_DAYS["dmy"]}) AS dmy, try_strptime(day, {ORDERED_DAYS["mdy"]}) AS mdy,
            if(regexp_full_match(day, '\d\d \d\d \d\d'), try_strptime(day, '%y %m %d'), NULL) AS ymd FROM ({days}))
        WHERE coalesce(dmy, mdy) NOTNULL""").fetchall()[0]
    if maybe_year_first or (day_first == month_first and not same):
        return None
    return "mdy" if month_first else "dmy"


def _words(day: str) -> str:
    for pattern, replacement in TO_WORDS:
        day = f"regexp_replace({day}, '{pattern}', '{replacement}', 'g')"
    return f"trim({day})"


def _unix_ms(text: str) -> str:
    """Each unit's times since 1990 lie far from those of the next, so a number's size tells its unit."""
    number = f"TRY_CAST({text} AS DOUBLE)"
    return f"""CASE WHEN {number} < {MILLISECONDS_FROM} THEN {number} * 1000 WHEN {number} <= {LATEST_MS} THEN {number}
        WHEN {number} <= {LATEST_MS} * 1000 THEN {number} / 1e3 ELSE {number} / 1e6 END"""


def _utc_ms(moment: str) -> str:
    # By way of float seconds, so that half a millisecond rounds as it does over HTTP.
    return f"epoch_us({moment}) / 1e6 * 1000"
