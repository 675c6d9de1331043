"""The versions that this worker serves, kept in step with the models folder's pointer."""

import asyncio
import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from marsrank.monitoring.monitor import Monitor
from marsrank.monitoring.version_monitor import VersionMonitor
from marsrank.ranker.catalog import Catalog
from marsrank.ranker.ranker import Ranker
from marsrank.versions.bundle import verify_files
from marsrank.versions.loading import open_version
from marsrank.versions.pointer import Pointer, Versions

POLL_S = 0.5
RETRY_POLLS = 20
ITEMS_A_TURN = 20_000

log = logging.getLogger("marsrank")


@dataclass(frozen=True)
class Serving:
    ranker: Ranker
    monitor: VersionMonitor


def verify_pointer(folder: Path) -> str:
    """Checks the files of every version that would serve, and returns the active one's name."""
    versions = Versions(folder)
    pointer = versions.pointer()
    for version in pointer.serving:
        verify_files(versions.path(version))
    return pointer.active


class LoadedVersions:
    active: Serving

    def __init__(self, folder: Path, catalog: Catalog, monitor: Monitor, dense_from: int | None) -> None:
        self._versions, self._catalog, self._monitor, self._dense_from = Versions(folder), catalog, monitor, dense_from
        self._pointer: Pointer | None = None
        self.loaded: dict[str, Serving] = {}
        self.canary: Serving | None = None
        self.canary_share = 0.0
        self.shadow: Serving | None = None
        self.refusal: str | None = None

    def choose(self, user_id: str | None) -> Serving:
        """A user's lot depends on the id and the canary alone, so it is the same on every worker and replica."""
        if self.canary and user_id is not None:
            lot = hashlib.blake2b(f"{self.canary.ranker.model.version}/{user_id}".encode(), digest_size=4).digest()
            if int.from_bytes(lot) < self.canary_share * 2**32:
                return self.canary
        return self.active

    async def start(self) -> None:
        await self._adopt(self._versions.pointer())

    async def follow(self) -> None:
        refused: Pointer | None = None
        polls = 0
        while True:
            await asyncio.sleep(POLL_S)
            polls += 1
            pointer = None
            try:
                pointer = self._versions.pointer()
                # A refused version is tried again now and then: it may still have been on its way to this machine.
                if pointer == refused and polls % RETRY_POLLS:
                    continue
                if pointer != self._pointer:
                    await self._adopt(pointer)
                self.refusal = refused = None
            except Exception as error:  # whatever is wrong with the new version, the old one must go on
                if self.refusal != str(error):
                    log.error("%s stays active: %s", self.active.ranker.model.version, error)
                self.refusal, refused = str(error), pointer

    async def _adopt(self, pointer: Pointer) -> None:
        """All of the pointer's versions take over at once, or none does. Requests in flight keep theirs."""
        loaded = dict(self.loaded)
        try:
            for version in pointer.serving:
                if version not in loaded:
                    loaded[version] = await self._load(version)
            self.loaded = {version: loaded[version] for version in pointer.serving}
        finally:
            for version in loaded.keys() - self.loaded.keys():
                loaded[version].ranker.close()
                loaded[version].monitor.flush()
        self.active = self.loaded[pointer.active]
        self.canary, self.canary_share = self.loaded.get(pointer.canary or ""), pointer.canary_share
        self.shadow = self.loaded.get(pointer.shadow or "")
        if self._pointer:
            log.info("now serving %s", pointer.model_dump(exclude={"previous"}, exclude_defaults=True))
        self._pointer = pointer

    async def _load(self, version: str) -> Serving:
        opened = await asyncio.to_thread(open_version, self._versions.path(version))
        ids, rows = opened.item_ids, []
        for start in range(0, len(ids), ITEMS_A_TURN):
            rows.append(self._catalog.add(ids[start : start + ITEMS_A_TURN]))
            await asyncio.sleep(0)
        ranker = opened.ranker(self._catalog, np.concatenate(rows), self._dense_from)
        for _ in ranker.warm_up():
            await asyncio.sleep(0)
        return Serving(ranker, self._monitor.for_version(version, opened.card))
