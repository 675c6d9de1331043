"""Times in SQL: the usual spellings, read as `parse_time_ms` reads them."""

import zoneinfo
from dataclasses import dataclass

import duckdb

from marsrank.errors import MarsrankError
from marsrank.events import AHEAD, EARLIEST_MS, LATEST_MS, MILLISECONDS_FROM, TOO_EARLY, TOO_LARGE
from marsrank.logs.sql import Database, cause_of, literal
from marsrank.logs.summary import Fault

ISO_DAY = r"\d{4}-\d\d-\d\d"
ISO_CLOCK = r"[T ]([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,9})?"
OTHER_SPELLING = "give its spelling with --time-format, such as %Y%m%d"


@dataclass(frozen=True)
class Times:
    """Methods take and return SQL. Milliseconds are DOUBLE until their range is checked, and NULL if unreadable."""

    timezone: str
    time_format: str | None
    latest_ms: int

    def check_options(self, db: Database) -> None:
        try:
            zoneinfo.ZoneInfo(self.timezone)
            db.execute("SELECT " + self.local_ms("TIMESTAMP '2024-01-01'"))
        except (KeyError, ValueError, OSError, duckdb.Error):
            raise MarsrankError(f"--timezone: {self.timezone!r} is unknown; give a name like Europe/Paris") from None
        try:
            db.execute("SELECT " + self.usual_ms("'0'"))
        except duckdb.Error as error:
            raise MarsrankError(f"--time-format: {cause_of(error)}") from None

    def usual_ms(self, text: str) -> str:
        if self.time_format:
            moment = f"try_strptime({text}, {literal(self.time_format)})"
            return utc_ms(moment) if "%z" in self.time_format.lower() else self.local_ms(moment)
        clock = f"TRY_CAST({text} AS TIMESTAMP)"
        return f"""CASE WHEN NOT contains({text}, '-') AND TRY_CAST({text} AS DOUBLE) IS NOT NULL THEN {unix_ms(text)}
            WHEN regexp_full_match({text}, '{ISO_DAY}({ISO_CLOCK})?') THEN {self.local_ms(clock)}
            WHEN regexp_full_match({text}, '{ISO_DAY}{ISO_CLOCK}(Z|[+-]00:00)') THEN {utc_ms(clock)}
            WHEN regexp_full_match({text}, '{ISO_DAY}{ISO_CLOCK}[+-][01]\\d:[0-5]\\d')
                THEN {utc_ms(f"TRY_CAST({text} AS TIMESTAMPTZ)")} END"""

    def local_ms(self, clock: str) -> str:
        return utc_ms(clock if self.timezone == "UTC" else f"timezone({literal(self.timezone)}, {clock})")

    def valid(self, ms: str) -> str:
        return f"CASE WHEN {ms} BETWEEN {EARLIEST_MS} AND {self.latest_ms} THEN {ms}::BIGINT END"

    def faults(self, ms: str) -> list[tuple[str, Fault]]:
        unreadable = Fault("timestamp", "is not unix seconds, unix milliseconds or a date", OTHER_SPELLING)
        if self.time_format:
            unreadable = Fault("timestamp", f"does not fit --time-format {self.time_format!r}")
        cause, _, fix = TOO_EARLY.partition("; ")
        return [
            (f"{ms} IS NULL OR isnan({ms})", unreadable),
            (f"{ms} < {EARLIEST_MS}", Fault("timestamp", cause, f"{fix}, or {OTHER_SPELLING}")),
            (f"{ms} > {LATEST_MS}", Fault("timestamp", TOO_LARGE, "divide it down to milliseconds")),
            (f"{ms} > {self.latest_ms}", Fault("timestamp", AHEAD, "check --timezone, --time-format and the clock")),
        ]


def unix_ms(text: str) -> str:
    number = f"TRY_CAST({text} AS DOUBLE)"
    return f"{number} * if({number} < {MILLISECONDS_FROM}, 1000, 1)"


def utc_ms(moment: str) -> str:
    # By way of float seconds, so that half a millisecond rounds as it does over HTTP.
    return f"epoch_us({moment}) / 1e6 * 1000"
