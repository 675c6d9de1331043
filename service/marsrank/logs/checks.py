"""Whether what was read makes sense: the same checks for `validate`, `train` and `import`."""

from collections.abc import Sequence

from marsrank.errors import MarsrankError
from marsrank.events import REJECTED
from marsrank.logs.names import standard
from marsrank.logs.options import FeatureKinds, ReadOptions
from marsrank.logs.rejections import CHOSEN
from marsrank.logs.sql import Database, identifier, literal, scalar
from marsrank.logs.summary import Summary, counted, listed, pasteable, shown
from marsrank.logs.vectors import usual_length
from marsrank.ranker.spelling import feature_name

# NA is not among them: it is Namibia, and somebody's initials.
WORDS_FOR_NOTHING = [
    *("null", "(null)", "<null>", "\\n", "none", "(none)", "nil", "nan", "NaN", "<na>", "n/a", "#n/a", "undefined"),
    *("unknown", "anonymous", "guest", "(not set)", "-", "-1", "00000000-0000-0000-0000-000000000000"),
]
WORDS = ", ".join(literal(spelled) for word in WORDS_FOR_NOTHING for spelled in {word, word.upper(), word.title()})
IDS_FROM = {"events": "events WHERE true", "items": "item_sources WHERE listed NOTNULL"}
TRUST = "If the ids are right as they are, give --trust-ids"


def check_ids(db: Database, summary: Summary, options: ReadOptions) -> None:
    """Stops at ids that no request would find, and counts the log's items that the items file has."""
    if not options.trust_ids:
        _refuse_float_ids(db, summary, options)
        _refuse_words_for_nothing(db, summary, options)
    if summary.items:
        used, matched = db.execute("""SELECT count(*), count(listed)
            FROM (SELECT DISTINCT item_id FROM events) LEFT JOIN item_sources USING (item_id)""").fetchall()[0]
        summary.matches = f"The items file has {matched:,} of the log's {counted(used, 'item')}"
        if not matched and not options.trust_ids:
            raise MarsrankError(_unmatched(db, summary, summary.items, options))


def _refuse_float_ids(db: Database, summary: Summary, options: ReadOptions) -> None:
    sides = [("events", "--select", options.select, summary, ["user_id", "item_id"])]
    if summary.items:
        sides.append(("items", "--items-select", options.items_select, summary.items, ["item_id"]))
    found, fixes = [], []
    for table, option, query, account, names in sides:
        changes = {}
        for name in names:
            ids = f"FROM {IDS_FROM[table]} AND {name} NOT IN ({WORDS})"
            if example := _example_if_all_match(db, name, ids, r"\d(\.\d+)?[eE]\+\d+"):
                raise MarsrankError(
                    f"every {name} of the {table} is a rounded number such as {example}, as a spreadsheet saves long"
                    f" ids. Their last digits are lost, so export the column again as text. {TRUST}"
                )
            if example := _example_if_all_match(db, name, ids, r"-?\d+\.0+"):
                found.append(f"{name} of the {table}, such as {example}")
                changes[account.columns[name]] = "split_part({}::VARCHAR, '.', 1)"
        if changes:
            fixes.append(replacing_option(option, query, changes))
    if found:
        raise MarsrankError(
            f"every {', and every '.join(found)}, ends in .0, as pandas saves whole numbers when a cell is empty."
            f" No request would find these ids. Cut the ending off with {' '.join(fixes)}. {TRUST}"
        )


def _example_if_all_match(db: Database, name: str, rows: str, pattern: str) -> str | None:
    has_other = scalar(db, f"SELECT EXISTS ({rows} AND NOT regexp_full_match({name}, '{pattern}'))")
    return None if has_other else scalar(db, f"SELECT min({name}) {rows}")


def _refuse_words_for_nothing(db: Database, summary: Summary, options: ReadOptions) -> None:
    found, tests = [], [f"({options.where})"] if options.where else []
    for name in ("user_id", "item_id"):
        is_word = f"{name} IN ({WORDS})"
        # A word is suspect if it has 1% of the rows, and three times as many as the other ids have on average.
        frequent = db.execute(f"""SELECT {name}, count(*) FROM events WHERE {is_word}
            GROUP BY 1 HAVING count(*) >= greatest(5, {summary.kept} / 100) ORDER BY 2 DESC, 1""").fetchall()
        average = f"SELECT count(*) / greatest(count(DISTINCT {name}), 1) FROM events WHERE NOT ({is_word})"
        outsize = [(word, rows) for word, rows in frequent if rows > 3 * scalar(db, average)]
        found += [f"the {name} {shown(word)} has {rows:,} of the {summary.kept:,} rows" for word, rows in outsize]
        tests += [f"{name} <> {literal(word)}" for word, _ in outsize]
    if found:
        raise MarsrankError(
            f"{', and '.join(found)}: that is an export's word for nothing, not an id."
            f" Leave them out with --where {pasteable(' AND '.join(tests))}. {TRUST}"
        )


def _unmatched(db: Database, events: Summary, items: Summary, options: ReadOptions) -> str:
    ids = {table: f"SELECT DISTINCT item_id FROM {rows}" for table, rows in IDS_FROM.items()}
    of_events, of_items = (shown(scalar(db, f"SELECT min(item_id) FROM ({query})")) for query in ids.values())
    message = f"the items file matches no event: the events have ids such as {of_events}, and the items {of_items}."
    sides = {"events": ("--select", options.select, events), "items": ("--items-select", options.items_select, items)}
    # A fix is offered only if it makes some ids match.
    for short, padded in (("events", "items"), ("items", "events")):
        width = scalar(db, f"SELECT max(length(item_id)) FROM ({ids[padded]})")
        pad = f"lpad({{}}::VARCHAR, {width}, '0')"
        restored = f"SELECT {pad.format('item_id')} FROM ({ids[short]}) WHERE length(item_id) < {width}"
        if scalar(db, f"SELECT EXISTS ({restored} INTERSECT {ids[padded]})"):
            option, query, account = sides[short]
            fix = replacing_option(option, query, {account.columns["item_id"]: pad})
            return f"{message} The {short} have lost their leading zeros: put them back with {fix}. {TRUST}"
    by_attribute = f"""SELECT key FROM items, json_each(listed) WHERE (value ->> '$') IN ({ids["events"]})
        GROUP BY key HAVING 2 * count(DISTINCT value) > (SELECT count(*) FROM ({ids["events"]})) ORDER BY key LIMIT 1"""
    for (name,) in db.execute(by_attribute).fetchall():
        fix = pasteable(f"item_id={items.columns[standard(name)]}")
        return f"{message} Another of its columns has the events' ids: give --item-column {fix}. {TRUST}"
    return f"{message} Give the items file of this log, or respell its ids with --items-select. {TRUST}"


def replacing_option(option: str, query: str | None, changes: dict[str, str]) -> str:
    """The option with a query that changes some columns, around the query that it had."""
    names = {name: name if name.isidentifier() else identifier(name) for name in changes}
    replaced = ", ".join(f"{change.format(names[name])} AS {names[name]}" for name, change in changes.items())
    source = f"({query.strip().rstrip(';')})" if query else "rows"
    return f"{option} {pasteable(f'SELECT * REPLACE ({replaced}) FROM {source}')}"


def _refuse_two_lengths(db: Database, name: str, key: str) -> None:
    """By the usual length in each table, since a stray vector in the store must not stop a retraining."""
    of_events = usual_length(db, f"SELECT {identifier(f'f:{name}')} AS text FROM events")
    of_items = usual_length(db, f"SELECT attributes ->> {key} AS text FROM items")
    if of_events and of_items and of_events != of_items:
        raise MarsrankError(
            f"the vector {name!r} has {of_events:,} numbers in the events and {of_items:,} in the items;"
            " make all with one embedding model, or drop the events' column with --select"
        )


def check_trainable(db: Database, positive_actions: Sequence[str], features: FeatureKinds) -> None:
    """Everything for which training refuses a log that could be read."""
    actions = [row[0] for row in db.execute(f"SELECT DISTINCT action FROM events WHERE {CHOSEN} ORDER BY 1").fetchall()]
    if not actions:
        raise MarsrankError("every row has label 0 or is a rejection: training needs rows that were chosen")
    for action in positive_actions:
        if action not in actions:
            if scalar(db, f"SELECT EXISTS (FROM events WHERE action = {literal(action)} AND label = {REJECTED})"):
                raise MarsrankError(
                    f"{shown(action)} is a positive action, but its rows are rejections; if it is a negative action"
                    " only by default, leave it out of --negative-actions"
                )
            known = f"the log's actions are {listed(filter(None, actions))}"
            cause = known if any(actions) else "the log has no actions; map their column with --column action=NAME"
            raise MarsrankError(f"--positive-actions names {shown(action)}, but {cause}")
    for name, kind in features.items():
        key = literal("/" + feature_name(name).replace("~", "~0").replace("/", "~1"))
        in_events = f"FROM events WHERE {identifier(f'f:{name}')} NOTNULL"
        if not scalar(db, f"SELECT EXISTS ({in_events}) OR EXISTS (FROM items WHERE json_exists(attributes, {key}))"):
            raise MarsrankError(f"the feature {name!r} is declared, but no row has a value for it")
        if kind == "vector":
            _refuse_two_lengths(db, name, key)
    wanted = f"action IN ({', '.join(map(literal, positive_actions))})" if positive_actions else "true"
    teaches = f"label = 0 OR ({CHOSEN} AND {wanted})"
    # Where every customer orders once, the items that are chosen again still teach what to show a new one.
    if not any(_comes_again(db, name, teaches) for name in ("user_id", "item_id")):
        raise MarsrankError("the log is too short to learn from: no user and no item comes again at a later time")


def _comes_again(db: Database, name: str, teaches: str) -> bool:
    firsts = f"(SELECT {name}, min(timestamp_ms) AS first_ms FROM events WHERE {CHOSEN} GROUP BY 1)"
    later = f"FROM events JOIN {firsts} USING ({name}) WHERE timestamp_ms > first_ms AND ({teaches})"
    return bool(scalar(db, f"SELECT EXISTS ({later})"))
