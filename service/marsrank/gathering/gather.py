"""Reads all that is known of users and items, and says what each source gave and which features are lacking."""

import asyncio
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from marsrank.deletions import read_deletions
from marsrank.errors import MarsrankError
from marsrank.gathering.joining import JOIN_ITEMS, add_feature_columns, add_rows, create_empty_log, stage_journal
from marsrank.gathering.owners import HashedOwners, give_to_owners, read_hashed_owners
from marsrank.gathering.stored import load_items, load_users
from marsrank.journal.format import journal_files
from marsrank.logs.files import STANDARD_INPUT
from marsrank.logs.names import standard
from marsrank.logs.options import FeatureKinds, ReadOptions
from marsrank.logs.reader import open_log
from marsrank.logs.sql import Database, connect, identifier, literal, scalar
from marsrank.logs.summary import counted
from marsrank.ranker.spelling import feature_name
from marsrank.store.everyone import Everyone
from marsrank.store.settings import StoreSettings


@dataclass(frozen=True)
class Sources:
    store: StoreSettings
    journal: Path | None
    events: Path | None
    items: Path | None
    options: ReadOptions


@dataclass(frozen=True)
class Gathered:
    db: Database  # with the tables `events` and `items` of an open log
    account: list[str]  # a line for each source
    warnings: list[str]

    def share_with(self, feature: str) -> float:
        """The share of the rows that have a value for a declared feature, of their own or by their item."""
        key = literal("/" + feature_name(feature).replace("~", "~0").replace("/", "~1"))
        given = f"{identifier(f'f:{feature}')} NOTNULL OR coalesce(json_exists(attributes, {key}), false)"
        return float(scalar(self.db, f"SELECT avg(({given})::INTEGER) FROM events LEFT JOIN items USING (item_id)"))


@contextmanager
def gather(sources: Sources, features: FeatureKinds, with_labels: bool) -> Iterator[Gathered]:
    """`with_labels` is for a model of clicks, which also learns from the showings that the store has kept."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="marsrank-")))
        journal, account, warnings = _written_journal(sources.journal), list[str](), list[str]()
        if sources.events:
            events = _rereadable(sources.events, scratch)
            given = _features_in(events, sources, features)
            log = stack.enter_context(open_log(events, sources.items, sources.options, given))
            db = log.db
            account.append(str(log.summary))
        else:
            create_empty_log(db := stack.enter_context(connect(scratch)))
        add_feature_columns(db, features)

        owners, damaged = asyncio.run(_read_store(db, scratch, sources, journal, with_labels))
        if sources.events and (deleted := give_to_owners(db, "events", owners)):
            account.append(f"Left out {counted(deleted, 'row')} of the log, whose users were deleted")
        [(stored, users)] = db.sql("SELECT count(*), count(DISTINCT user_id) FROM stored").fetchall()
        db.execute(JOIN_ITEMS)
        if journal:
            stage_journal(db, scratch, journal, owners, sources.options, features)
            # A served history has no labels, so it yields to the store, whose showings would else lack their clicks.
            posted, new, served = (add_rows(db, table) for table in ("posted", "stored", "served"))
            account.append(f"The journal {journal} adds {counted(posted + served, 'row')}")
        else:
            new = add_rows(db, "stored")
            if sources.journal:
                warnings.append(f"{sources.journal} holds no journal yet.")
        account.append(f"The store has {counted(stored, 'row')} of {counted(users, 'user')}, and adds {new:,}")
        if damaged:
            warnings.append(f"The store has a damaged record for {counted(damaged, 'user')}, which is left out.")
        if not stored:
            empty = f"holds no event in the namespace {sources.store.namespace}"
            if not sources.events:
                raise MarsrankError(f"the store {empty}: check --store and --namespace, or give a log")
            warnings.append(f"The store {empty}. If the service has another, the log may still hold deleted users.")
        yield Gathered(db, account, warnings)


def _written_journal(folder: Path | None) -> Path | None:
    """A service that has had no request has made the folder, and no file."""
    if folder and not folder.is_dir():
        raise MarsrankError(f"there is no folder {folder}; `marsrank serve --journal {folder}` writes a journal there")
    return folder if folder and journal_files(folder) else None


def _rereadable(events: Path, scratch: Path) -> Path:
    if events != STANDARD_INPUT:
        return events
    with (copy := scratch / "standard input").open("wb") as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
    return copy


def _features_in(events: Path, sources: Sources, features: FeatureKinds) -> FeatureKinds:
    """The reader refuses a log that lacks a declared feature, but here the store or the journal may have it."""
    if not features:
        return features
    with open_log(events, sources.items, sources.options) as log:
        columns = log.summary.columns | (log.summary.items.columns if log.summary.items else {})
    return {name: kind for name, kind in features.items() if standard(name) in columns}


async def _read_store(
    db: Database, scratch: Path, sources: Sources, journal: Path | None, with_labels: bool
) -> tuple[HashedOwners, int]:
    async with sources.store.open_store() as store:
        everyone = await Everyone.of(store)
        saved = read_deletions(Path(sources.options.deletions)) if sources.options.deletions else {}
        owners = await read_hashed_owners(store, everyone, journal, saved)
        damaged = await load_users(db, scratch, everyone, owners.deleted_until, with_labels)
        await store.refresh()
        load_items(db, scratch, store.catalog.items)
    return owners, damaged
