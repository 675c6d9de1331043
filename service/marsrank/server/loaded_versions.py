"""The versions and shelves that this worker serves, kept in step with the models folder."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

from marsrank.errors import MarsrankError
from marsrank.monitoring.monitor import Monitor
from marsrank.monitoring.version_monitor import VersionMonitor
from marsrank.ranker.ranker import CoreRanker
from marsrank.ranker.requests.query import Query
from marsrank.server.settings import Settings
from marsrank.store.catalog.follower import Follower
from marsrank.store.catalog.replica import return_free_memory
from marsrank.store.store import Store
from marsrank.versions.bundle import verify_files
from marsrank.versions.card import ModelCard
from marsrank.versions.copies import SharedCopies, digest_of
from marsrank.versions.loading import Version, open_version
from marsrank.versions.pointer import POINTER, Pointer, Versions
from marsrank.versions.shelves import SHELVES, Shelves, assign, read_shelves, shelves_text, split_key_of

POLL_S = 0.5
LONGEST_RETRY_POLLS = 16
# Between the steps of a load. A request needs several turns of the event loop, and should not wait a step for each.
PAUSE_S = 0.001

log = logging.getLogger("marsrank")
Content = TypeVar("Content", Pointer, Shelves)


@dataclass(frozen=True)
class Serving:
    name: str
    digest: str
    card: ModelCard
    ranker: CoreRanker
    monitor: VersionMonitor
    version: Version


@dataclass(frozen=True)
class Asked(Generic[Content]):
    """What a file of the models folder asks for. A version whose files have been replaced is a new version."""

    content: Content
    digests: dict[str, str]


def verify_folder(folder: Path) -> str:
    """Checks the shelves and the files of every version that would serve, and returns the active one's name."""
    versions = Versions(folder)
    pointer = versions.pointer()
    for version in {*pointer.serving, *read_shelves(folder, versions.names()).versions}:
        verify_files(versions.path(version))
    return pointer.active


class LoadedVersions:
    """The pointer and the shelves are followed apart, so that a fault in one does not hold up the other."""

    active: Serving
    canary: Serving | None
    canary_share: float
    shadow: Serving | None
    shelves: Shelves
    of_arms: dict[str, Serving]
    reads_skips: bool

    def __init__(self, settings: Settings, copies: SharedCopies, store: Store, monitor: Monitor) -> None:
        self._versions, self._dense_from = Versions(settings.models), settings.dense_from
        self._copies, self._store, self._monitor = copies, store, monitor
        self._turn = asyncio.Lock()
        self._loaded: dict[tuple[str, str], Serving] = {}  # by name and digest
        self._opened_ahead: dict[tuple[str, str], Version] = {}
        self._parsed: tuple[object, Shelves | MarsrankError] = None, Shelves()
        self.refusals: dict[str, str] = {}  # by file

    def choose(self, query: Query) -> Serving:
        """The canary or the active version. It notes the choice in the query."""
        if not self.canary or query.plain or (split_key := split_key_of(query)) is None:
            return self.active
        shares = 1 - self.canary_share, self.canary_share
        assignment = assign("", (self.active.name, self.canary.name), shares, split_key)
        if not query.degraded:
            query.assignments += (assignment,)
        return self.canary if assignment.arm == self.canary.name else self.active

    async def open_ahead(self) -> None:
        """Copies and checks the first versions' files, which needs no catalogue. `start` reports any fault."""
        with suppress(MarsrankError, OSError):
            for key in self._read_pointer().digests.items():
                self._opened_ahead[key] = await asyncio.to_thread(self._open, *key)

    async def start(self) -> None:
        self._follower = self._store.replica.follower
        self._shelves_text = shelves_text(self._versions.folder)
        await self._adopt(self._read_pointer(), self._read_shelves())
        self._store.replica.on_load = self._move_to
        self._opened_ahead.clear()
        return_free_memory()

    async def follow(self) -> None:
        await asyncio.gather(
            self._follow(POINTER, self._read_pointer, self._pointer, lambda new: self._adopt(new, self._shelves)),
            self._follow(SHELVES, self._read_shelves, self._shelves, lambda new: self._adopt(self._pointer, new)),
        )

    async def _follow(
        self,
        file: str,
        read: Callable[[], Asked[Content]],
        in_force: Asked[Content],
        adopt: Callable[[Asked[Content]], Awaitable[None]],
    ) -> None:
        tried: Asked[Content] | None = None
        polls = 0  # since the file first asked for what could not be served
        while True:
            await asyncio.sleep(POLL_S)
            polls += 1
            try:
                asked = await asyncio.to_thread(read)
                if asked != tried:
                    tried, polls = asked, 1
                if asked != in_force:
                    # A refused version may still be on its way to this machine, so it is tried again, ever less often.
                    if polls.bit_count() > 1 and polls % LONGEST_RETRY_POLLS:
                        continue
                    async with self._turn:
                        await adopt(asked)
                    in_force = asked
                    log.info("now serving %s", _described(asked))
                self.refusals.pop(file, None)
                polls = 0
            except Exception as error:  # whatever is wrong with the new file, the old one must go on
                # A fault that is gone by the next poll was a copy in progress.
                if polls > 1 and self.refusals.get(file) != str(error):
                    self.refusals[file] = str(error)
                    kept = f"{self.active.name} stays active" if file == POINTER else "the shelves stay as they were"
                    log.error("%s: %s", kept, error)

    async def _move_to(self, follower: Follower) -> None:
        """Gives each version a ranker on a new catalogue."""
        async with self._turn:
            moved = {
                key: replace(one, ranker=await self._ranker(one.version, follower)) for key, one in self._loaded.items()
            }
            for one in self._loaded.values():
                one.ranker.close()
            self._follower = follower
            self._switch(self._pointer, self._shelves, moved)

    def _read_pointer(self) -> Asked[Pointer]:
        pointer = self._versions.pointer()
        return Asked(pointer, self._digests(pointer.serving))

    def _read_shelves(self) -> Asked[Shelves]:
        # Half of a file is often valid TOML, so a text counts once two polls have seen it.
        before, self._shelves_text = self._shelves_text, shelves_text(self._versions.folder)
        if before == self._shelves_text and (key := (before, self._versions.names())) != self._parsed[0]:
            try:
                self._parsed = key, read_shelves(self._versions.folder, key[1], before)
            except MarsrankError as error:
                self._parsed = key, error
        if isinstance(shelves := self._parsed[1], MarsrankError):
            raise shelves.with_traceback(None)
        return Asked(shelves, self._digests(shelves.versions))

    def _digests(self, names: Iterable[str]) -> dict[str, str]:
        return {name: digest_of(self._versions.path(name)) for name in names}

    async def _adopt(self, pointer: Asked[Pointer], shelves: Asked[Shelves]) -> None:
        """All of the versions take over at once, or none does. Requests in flight keep theirs."""
        opened, needed = dict(self._loaded), [*pointer.digests.items(), *shelves.digests.items()]
        try:
            for key in needed:
                if key not in opened:
                    opened[key] = await self._load(*key)
            self._switch(pointer, shelves, {key: opened[key] for key in needed})
        finally:
            for key in opened.keys() - self._loaded.keys():
                opened[key].ranker.close()
                opened[key].monitor.flush()
            await asyncio.to_thread(self._copies.keep_only, [one.digest for one in self._loaded.values()])

    def _switch(self, pointer: Asked[Pointer], shelves: Asked[Shelves], loaded: dict[tuple[str, str], Serving]) -> None:
        roles, named = pointer.content, {name: loaded[name, digest] for name, digest in pointer.digests.items()}
        self.active, self.shadow = named[roles.active], named.get(roles.shadow or "")
        self.canary, self.canary_share = named.get(roles.canary or ""), roles.canary_share
        self.shelves, self.of_arms = shelves.content, {key[0]: loaded[key] for key in shelves.digests.items()}
        self.reads_skips = any(one.ranker.model.reads_skips for one in named.values())
        self._pointer, self._shelves, self._loaded = pointer, shelves, loaded

    async def _load(self, name: str, digest: str) -> Serving:
        version = self._opened_ahead.get((name, digest)) or await asyncio.to_thread(self._open, name, digest)
        ranker = await self._ranker(version, self._follower)
        return Serving(
            name, digest, version.card, ranker, self._monitor.for_version(name, digest, version.card), version
        )

    async def _ranker(self, version: Version, follower: Follower) -> CoreRanker:
        rows = await follower.add_model_items(version.item_ids)
        # A model's constructor makes passes over all items, and reads nothing of the catalogue but its size.
        model = await asyncio.to_thread(version.model, follower.catalog, rows)
        model.dense_from = self._dense_from or model.dense_from
        ranker = CoreRanker(model, follower.catalog)
        try:
            for _ in version.warm_up(ranker, is_alone=not self._loaded):
                await asyncio.sleep(PAUSE_S if self._loaded else 0)
        except BaseException:
            ranker.close()
            raise
        return ranker

    def _open(self, name: str, digest: str) -> Version:
        with self._copies.of(self._versions.path(name), digest) as copy:
            return open_version(copy, is_verified=True)


def _described(asked: Asked[Content]) -> str:
    if not isinstance(pointer := asked.content, Pointer):
        return f"the shelves {list(pointer.arms)}"
    roles = {
        "active": pointer.active,
        f"canary for {pointer.canary_share:.1%}": pointer.canary,
        "shadow": pointer.shadow,
    }
    return ", ".join(f"{name} ({asked.digests[name]}) as {role}" for role, name in roles.items() if name)
