"""The versions that this worker serves, kept in step with the models folder's pointer."""

import asyncio
import hashlib
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from marsrank.monitoring.monitor import Monitor
from marsrank.monitoring.version_monitor import VersionMonitor
from marsrank.ranker.ranker import CoreRanker
from marsrank.server.settings import Settings
from marsrank.store.catalog.follower import Follower
from marsrank.store.store import Store
from marsrank.versions.bundle import verify_files
from marsrank.versions.card import ModelCard
from marsrank.versions.copies import SharedCopies, digest_of
from marsrank.versions.loading import Version, open_version
from marsrank.versions.pointer import Pointer, Versions

POLL_S = 0.5
LONGEST_RETRY_POLLS = 16
# Between the steps of a load. A request needs several turns of the event loop, and should not wait a step for each.
PAUSE_S = 0.001

log = logging.getLogger("marsrank")


@dataclass(frozen=True)
class Serving:
    name: str
    digest: str
    card: ModelCard
    ranker: CoreRanker
    monitor: VersionMonitor
    version: Version


@dataclass(frozen=True)
class FolderState:
    """What the models folder asks for. A version whose files have been replaced is a new version."""

    pointer: Pointer
    digests: dict[str, str]


def verify_pointer(folder: Path) -> str:
    """Checks the files of every version that would serve, and returns the active one's name."""
    versions = Versions(folder)
    pointer = versions.pointer()
    for version in pointer.serving:
        verify_files(versions.path(version))
    return pointer.active


class LoadedVersions:
    active: Serving

    def __init__(self, settings: Settings, copies: SharedCopies, store: Store, monitor: Monitor) -> None:
        self._versions, self._dense_from = Versions(settings.models), settings.dense_from
        self._copies, self._store, self._monitor = copies, store, monitor
        self._state: FolderState | None = None
        self._turn = asyncio.Lock()
        self._loaded: dict[str, Serving] = {}
        self.canary: Serving | None = None
        self.canary_share = 0.0
        self.shadow: Serving | None = None
        self.refusal: str | None = None

    def choose(self, user_id: str | None) -> Serving:
        """A user's lot depends on the id and the canary alone, so it is the same on every worker and replica."""
        if self.canary and user_id is not None:
            lot = hashlib.blake2b(f"{self.canary.name}/{user_id}".encode(), digest_size=4).digest()
            if int.from_bytes(lot) < self.canary_share * 2**32:
                return self.canary
        return self.active

    async def start(self) -> None:
        self._follower = self._store.replica.follower
        await self._adopt(self._read_state())
        self._store.replica.on_load = self._move_to

    async def follow(self) -> None:
        tried: FolderState | None = None
        polls = 0  # since the folder first asked for what could not be served
        while True:
            await asyncio.sleep(POLL_S)
            polls += 1
            try:
                state = await asyncio.to_thread(self._read_state)
                if state != tried:
                    tried, polls = state, 1
                if state != self._state:
                    # A refused version may still be on its way to this machine, so it is tried again, ever less often.
                    if polls.bit_count() > 1 and polls % LONGEST_RETRY_POLLS:
                        continue
                    async with self._turn:
                        await self._adopt(state)
                self.refusal, polls = None, 0
            except Exception as error:  # whatever is wrong with the new version, the old one must go on
                # A fault that is gone by the next poll was a copy in progress.
                if polls > 1 and self.refusal != str(error):
                    self.refusal = str(error)
                    log.error("%s stays active: %s", self.active.name, error)

    async def _move_to(self, follower: Follower) -> None:
        """Gives each version a ranker on a new catalogue."""
        async with self._turn:
            moved = {
                name: replace(one, ranker=await self._ranker(one.version, follower))
                for name, one in self._loaded.items()
            }
            for one in self._loaded.values():
                one.ranker.close()
            self._follower = follower
            self._switch(cast(FolderState, self._state), moved)

    def _read_state(self) -> FolderState:
        pointer = self._versions.pointer()
        return FolderState(pointer, {name: digest_of(self._versions.path(name)) for name in pointer.serving})

    async def _adopt(self, state: FolderState) -> None:
        """All of the pointer's versions take over at once, or none does. Requests in flight keep theirs."""
        opened = {(one.name, one.digest): one for one in self._loaded.values()}
        try:
            for name, digest in state.digests.items():
                if (name, digest) not in opened:
                    opened[name, digest] = await self._load(name, digest)
            self._switch(state, {name: opened[name, digest] for name, digest in state.digests.items()})
        finally:
            for one in opened.values():
                if self._loaded.get(one.name) is not one:
                    one.ranker.close()
                    one.monitor.flush()
            await asyncio.to_thread(self._copies.keep_only, [one.digest for one in self._loaded.values()])

    def _switch(self, state: FolderState, loaded: dict[str, Serving]) -> None:
        pointer = state.pointer
        self.active, self.shadow = loaded[pointer.active], loaded.get(pointer.shadow or "")
        self.canary, self.canary_share = loaded.get(pointer.canary or ""), pointer.canary_share
        if self._state and _described(state) != _described(self._state):
            log.info("now serving %s", _described(state))
        self._state, self._loaded = state, loaded

    async def _load(self, name: str, digest: str) -> Serving:
        version = await asyncio.to_thread(self._open, name, digest)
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
            for _ in ranker.warm_up():
                await asyncio.sleep(PAUSE_S if self._loaded else 0)
        except BaseException:
            ranker.close()
            raise
        return ranker

    def _open(self, name: str, digest: str) -> Version:
        with self._copies.of(self._versions.path(name), digest) as copy:
            return open_version(copy)


def _described(state: FolderState) -> str:
    pointer = state.pointer
    roles = {
        "active": pointer.active,
        f"canary for {pointer.canary_share:.1%}": pointer.canary,
        "shadow": pointer.shadow,
    }
    return ", ".join(f"{name} ({state.digests[name]}) as {role}" for role, name in roles.items() if name)
