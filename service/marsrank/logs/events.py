"""Fills the table `events`."""

from functools import partial
from pathlib import Path

from marsrank.errors import MarsrankError
from marsrank.events import CLOCK_SLACK_MS, now_ms
from marsrank.logs.expressions import Expression
from marsrank.logs.header import DELIMITERS
from marsrank.logs.names import Layout
from marsrank.logs.options import DateOrder, FeatureKinds, ReadOptions
from marsrank.logs.rare_times import proven_order, rare_ms, split_times
from marsrank.logs.rows import FILTERED, Check, File, Rows, Selection
from marsrank.logs.sql import Database, as_flag, as_number, identifier, scalar
from marsrank.logs.summary import Fault, Summary
from marsrank.logs.times import Times

COLUMNS = {
    "user_id": "VARCHAR",
    "item_id": "VARCHAR",
    "timestamp_ms": "BIGINT",
    "action": "VARCHAR",
    "label": "TINYINT",
    "request_id": "VARCHAR",
    "category": "VARCHAR",  # until the items have taken it
    "time_text": "VARCHAR",  # of rows whose time needs a second look
}
NOT_COMPUTED = "does not come to true or false"
NOT_COMPUTED_FIX = "is a cell empty, or no number? Rule that out first, as in --where 'x IS NOT NULL AND x > 0'"
AMBIGUOUS_DAY = Fault(
    "timestamp",
    "is in an order of day, month and year that the log's dates do not settle",
    "give --date-order dmy, --date-order mdy or --time-format",
)


def read_events(db: Database, folder: Path, paths: list[Path], options: ReadOptions, features: FeatureKinds) -> Summary:
    times = Times(options.timezone, options.time_format, now_ms() + CLOCK_SLACK_MS)
    times.check_options(db)
    declared = {_feature(name): "DOUBLE" if kind == "numeric" else "VARCHAR" for name, kind in features.items()}
    rows = Rows(db, folder, "events", COLUMNS | declared)
    layout = Layout(("user_id", "item_id", "timestamp"), options.column, options.columns, "--columns")
    delimiters = [options.delimiter] if options.delimiter else DELIMITERS
    for path in paths:
        rows.load(path, layout, options.encoding, delimiters, partial(_select, db, options, features, times))
    if scalar(db, "SELECT count(*) FROM events WHERE time_text NOTNULL AND verdict ISNULL"):
        _read_rare_times(rows, times, options.date_order)
    db.execute("ALTER TABLE events DROP COLUMN time_text")
    return rows.keep_good()


def _feature(name: str) -> str:
    return identifier(f"f:{name}")


def _select(db: Database, options: ReadOptions, features: FeatureKinds, times: Times, file: File) -> Selection:
    checks = file.shape_checks()
    if options.where:
        where = Expression(db, "--where", options.where, file, times)
        checks += [
            Check(f"{where.flag} = 0", FILTERED),
            Check(f"{where.flag} IS NULL", Fault("--where", NOT_COMPUTED, NOT_COMPUTED_FIX), where.inputs),
        ]
    time = file.text("timestamp")
    checks += [*file.id_checks("user_id"), *file.id_checks("item_id")]
    checks += [*file.id_checks("action", required=False), *file.id_checks("request_id", required=False)]
    checks.append(Check(f"{time} IS NULL", Fault("timestamp", "is empty")))

    if options.label:
        derived = Expression(db, "--label", options.label, file, times)
        label = derived.flag
        checks.append(Check(f"{label} IS NULL", Fault("--label", NOT_COMPUTED, NOT_COMPUTED_FIX), derived.inputs))
    else:
        text = file.text("label")
        label = as_flag(text)
        fault = Fault("label", "is not 0 or 1", "derive one with --label, such as 'label >= 4'")
        checks.append(Check(f"{text} NOTNULL AND {label} IS NULL", fault, text))

    values = {name: file.text(name) for name in ("user_id", "item_id", "request_id", "category")}
    values |= {"action": f"coalesce({file.text('action')}, '')", "label": label}
    values |= {
        "timestamp_ms": times.valid("usual_ms"),
        "time_text": f"if({times.valid('usual_ms')} ISNULL, {time}, NULL)",
    }
    for name, kind in features.items():
        values[_feature(name)] = as_number(file.text(name)) if kind == "numeric" else file.text(name)
    checks += [file.number_check(name) for name, kind in features.items() if kind == "numeric"]
    return Selection(values, checks, {"usual_ms": times.usual_ms(time)})


def _read_rare_times(rows: Rows, times: Times, order: DateOrder | None) -> None:
    split_times(rows.db, "events")
    order = order or proven_order(rows.db)
    pending = "split JOIN days USING (day_text) WHERE verdict ISNULL"
    if order is None and not times.time_format:
        verdict = rows.verdict([Check("true", AMBIGUOUS_DAY)])
        unsettled = f"""SELECT file, ordinality, {verdict}, time_text
            FROM {pending} AND (dmy IS DISTINCT FROM mdy OR dmy <> ymd)"""
        if ambiguous := rows.bad_rows(unsettled):
            raise MarsrankError(str(ambiguous[0]))
    checks = [Check(fails, fault) for fails, fault in times.faults("ms")]
    if order and not times.time_format:
        other_order = Fault("timestamp", f"is no date in the order {order}", "check --date-order")
        checks.insert(0, Check("other_order", other_order))
    # Inserting and deleting works out of core; updating does not.
    rows.db.execute(f"""
        DELETE FROM events WHERE time_text NOTNULL AND verdict ISNULL;
        INSERT INTO events BY NAME
        SELECT * EXCLUDE (part, day_text, ms, other_order) REPLACE (
            {times.valid("ms")} AS timestamp_ms, {rows.verdict(checks)} AS verdict, NULL AS time_text,
            if({times.valid("ms")} ISNULL, time_text, NULL) AS bad_value)
        FROM (SELECT split.*, {rare_ms(times, order or "dmy")} AS ms,
                {order or "dmy"} ISNULL AND coalesce(dmy, mdy) NOTNULL AS other_order
            FROM {pending});
        DROP TABLE split; DROP TABLE days""")
