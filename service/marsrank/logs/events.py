"""Fills the table `events`."""

from dataclasses import replace
from pathlib import Path

from marsrank.deletions import drop_deleted
from marsrank.errors import MarsrankError
from marsrank.events import CLOCK_SLACK_MS, now_ms
from marsrank.logs.expressions import compile_expression
from marsrank.logs.names import VALUE, Layout, standard
from marsrank.logs.options import FeatureKinds, ReadOptions
from marsrank.logs.rejections import mark_rejections
from marsrank.logs.rows import FILTERED, Check, CheckedRows, SourceGroup
from marsrank.logs.source import Source
from marsrank.logs.sql import Database, as_flag, as_label, as_number, identifier
from marsrank.logs.summary import Fault, Summary
from marsrank.logs.times import UNSETTLED, TimeReader, proven_order
from marsrank.logs.values import ValueReader
from marsrank.logs.vectors import vector_checks, vector_text

COLUMNS = {
    "user_id": "VARCHAR",
    "item_id": "VARCHAR",
    "timestamp_ms": "BIGINT",
    "action": "VARCHAR",
    "label": "TINYINT",
    "request_id": "VARCHAR",
    "position": "INTEGER",
    VALUE: "DOUBLE",
    "category": "VARCHAR",  # dropped once `read_items` has copied it to the items
}
NOT_COMPUTED_FIX = "is a cell empty, or no number? Rule that out first, as in --where 'x IS NOT NULL AND x > 0'"
NO_POSITION = Fault(
    "position",
    "is not a whole number from 0 up",
    "if the column means something else, rename it with --column placement=position",
)


def read_events(db: Database, sources: list[Source], options: ReadOptions, features: FeatureKinds) -> Summary:
    negative_actions = options.rejecting_actions()
    times = TimeReader(options.timezone, options.time_format, options.date_order, now_ms() + CLOCK_SLACK_MS)
    times.check_options(db)
    declared = {
        identifier(f"f:{name}"): "DOUBLE" if kind == "numeric" else "VARCHAR" for name, kind in features.items()
    }
    rows = CheckedRows(db, "events", COLUMNS | declared, sources, Layout.of_events(options))
    texts = " UNION ALL ".join(f"SELECT {one.text('timestamp')} AS text FROM {one.relation}" for one in rows.groups)
    if texts and not (times.order or times.time_format):
        times = replace(times, order=proven_order(db, texts))
    amounts = ValueReader(rows.groups, options, features)
    for group in rows.groups:
        values, checks = _values_and_checks(db, group, options, features, times)
        checks += vector_checks(db, group, rows.groups, features)
        values[VALUE], last_checks = amounts.read(group)
        rows.insert(group, values, checks + last_checks, f"{times.ms(group.text('timestamp'))} AS ms")
    # This is an error even with --skip-bad-rows, which would drop every date that can be read in two ways.
    if unsettled := rows.bad_rows(f"verdict = {rows.code(UNSETTLED)}"):
        raise MarsrankError(str(unsettled[0]))
    passed_over = amounts.settle(rows)
    summary = rows.keep_good()
    summary.value_passed_over = passed_over
    if summary.kept and times.timezone != "UTC" and not times.has_local_times(db, texts):
        summary.warnings.append(
            f"--timezone {times.timezone} moves no event, since every time is a unix time or names its own zone."
            " If the export wrote local times as unix times, turn them into dates with --select and make_timestamp"
        )
    if options.deletions:
        summary.deleted = drop_deleted(db, Path(options.deletions))
        summary.kept -= summary.deleted
    summary.rejections = mark_rejections(db, negative_actions)
    return summary


def _values_and_checks(
    db: Database, group: SourceGroup, options: ReadOptions, features: FeatureKinds, times: TimeReader
) -> tuple[dict[str, str], list[Check]]:
    values = {name: group.text(name) for name in ("user_id", "item_id", "request_id", "category")}
    values |= {"timestamp_ms": times.valid("ms"), "action": f"coalesce({group.text('action')}, '')"}
    checks = []
    if options.where:
        keep, cells = compile_expression(db, "--where", options.where, group, times, as_flag)
        not_computed = Fault("--where", "does not come to true or false", NOT_COMPUTED_FIX)
        checks += [Check(f"{keep} = 0", FILTERED), Check(f"{keep} IS NULL", not_computed, cells)]
    checks += [*group.id_checks("user_id"), *group.id_checks("item_id")]
    checks += [*group.id_checks("action", required=False), *group.id_checks("request_id", required=False)]
    time = group.text("timestamp")
    checks.append(Check(f"{time} IS NULL", Fault("timestamp", "is empty")))
    checks += [Check(fails, fault, time) for fails, fault in times.faults(time, "ms")]

    if options.label:
        values["label"], cells = compile_expression(db, "--label", options.label, group, times, as_label)
        not_computed = Fault("--label", "does not come to true or false, or to 1, 0 or -1", NOT_COMPUTED_FIX)
        checks.append(Check(f"{values['label']} IS NULL", not_computed, cells))
    else:
        text = group.text("label")
        values["label"] = as_label(text)
        for given, example in ((as_number(text), "'label >= 4'"), (text, "\"label = 'click'\"")):
            fault = Fault("label", "is not 1, 0 or -1", f"derive one with --label, such as {example}")
            checks.append(Check(f"{given} NOTNULL AND {as_label(text)} IS NULL", fault, text))

    if "position" not in map(standard, features):
        text = group.text("position")
        values["position"] = rf"if(regexp_full_match({text}, ' *\d{{1,9}}(\.0*)? *'), {text}::INTEGER, NULL)"
        checks.append(Check(f"{text} NOTNULL AND {values['position']} IS NULL", NO_POSITION, text))

    for name, kind in features.items():
        text = vector_text(group.column(name)) if kind == "vector" else group.text(name)
        values[identifier(f"f:{name}")] = as_number(text) if kind == "numeric" else text
    return values, checks + [group.number_check(name) for name, kind in features.items() if kind == "numeric"]
