"""Training and ranking inside a Python program, with no server."""

import dataclasses
import logging
import os
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from importlib.util import find_spec
from itertools import islice, repeat
from pathlib import Path
from typing import Any, Self, Unpack

import msgspec

from marsrank.errors import MarsrankError
from marsrank.evaluation.replay import Replay
from marsrank.evaluation.tables import warnings_of
from marsrank.evaluation.timeline import Timeline, load_timeline
from marsrank.events import now_ms
from marsrank.logs.options import LogInput, ReadOptions
from marsrank.logs.reader import open_log
from marsrank.questions import Id, ListFields, Questions, to_json
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.ranker import CoreRanker
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.messages import Kind, ListRequest, RankAnswer, ScoreAnswer, bad_request
from marsrank.ranker.requests.query import MESSAGES, Query, decoder_of, set_history, to_query
from marsrank.ranker.result import request_ids_for, to_answer
from marsrank.ranker.routes import STORED_EVENTS
from marsrank.store.reader import StoreReader
from marsrank.versions.bundle import MANIFEST, read_card
from marsrank.versions.copies import private_copy
from marsrank.versions.loading import load_ranker
from marsrank.versions.pointer import Versions
from marsrank.versions.shelves import Shelves, read_shelves

# The server's limits protect its other callers. Here the only limit is what a row number can hold.
MOST_ENTRIES = 2**31 - 1
USERS_AT_ONCE = 256

Folder = str | os.PathLike[str]
_DECODERS = {kind: decoder_of(kind) for kind in MESSAGES}


def train(
    events: LogInput,
    items: LogInput | None = None,
    out: Folder = "models",
    config: Folder | None = None,
    **settings: Any,
) -> str | None:
    """Trains on a log, adds a version to the folder `out`, and returns its name. The first version becomes active.

    `events` and `items` are paths, or pandas, Polars or Arrow tables. `settings` are those of a `config` file, such as
    `epochs`, and the options that say how to read a log, such as `column`. Under torchrun, only the first process
    writes a version, and the others return None.
    """
    require_train_extra()
    from marsrank_train import pipeline
    from marsrank_train.config import load_config

    options = _take_read_options(settings)
    settings["positive_actions"] = list(options.positive_actions) or None
    training = load_config(None if config is None else Path(config)).changed(**settings)
    version = pipeline.train(events, items, Path(out), training, options)
    if version and (quality := read_card(Path(out, version)).quality):
        for warning in warnings_of(quality):
            logging.getLogger("marsrank_train").warning("Warning about %s: %s", version, warning)
    return version


def require_train_extra() -> None:
    if missing := [name for name in ("torch", "onnx", "jinja2") if not find_spec(name)]:
        raise MarsrankError(
            f"this needs {missing[0]}: install marsrank with its train extra, as in pip install '.[train]'"
        )


class Ranker(Questions[ScoreAnswer, RankAnswer]):
    """Answers as a service would that has imported the same log. Threads may share one, and take turns."""

    def __init__(
        self,
        ranker: CoreRanker,
        timeline: Timeline | None,
        max_events: int,
        negative_actions: frozenset[str],
        store: StoreReader | None,
        versions: Versions,
        load: Callable[[Path], CoreRanker],
    ) -> None:
        self._ranker, self._timeline, self._max_events = ranker, timeline, max_events
        self._negative_actions, self._store = negative_actions, store
        self._versions, self._load, self._of_arms = versions, load, {ranker.model.version: ranker}
        self._lock = threading.Lock()

    @classmethod
    def load(
        cls,
        models: Folder = "models",
        events: LogInput | None = None,
        items: LogInput | None = None,
        *,
        version: str = "active",
        dense_from: int | None = None,
        max_events: int = STORED_EVENTS,
        _store: StoreReader | None = None,
        **read_options: Any,
    ) -> Self:
        """Opens a folder of versions, or one version's own folder.

        `events` gives the users' histories, the trend and the links, and `items` the attributes. Each is a path, or a
        pandas, Polars or Arrow table. With no events, every user is new unless a call brings its own `history`.
        """
        options = _take_read_options(read_options)
        if read_options:
            known = ", ".join(field.name for field in dataclasses.fields(ReadOptions))
            raise MarsrankError(f"{next(iter(read_options))!r} is no option for reading a log; these are: {known}")
        if events is None and items is not None:
            raise MarsrankError("`items` needs `events` beside it")
        if max_events < 1 or (dense_from is not None and dense_from < 1):
            raise MarsrankError("`max_events` and `dense_from` must be 1 or more")
        folder = Path(models) if Path(models, MANIFEST).exists() else Versions(Path(models)).path(version)
        catalog, timeline = _store.catalog() if _store else Catalog(), None
        if events is not None:
            with open_log(events, items, options) as log:
                timeline = load_timeline(log.db, {}, with_user_ids=True)
            replay = Replay(timeline, catalog, only_gaps=bool(_store))
            # A store that has imported the log must not count it twice. Repeats count in part, hence a quarter.
            if catalog.trend.totals[-1] > len(timeline.events) / 4:
                replay.describe()
            else:
                replay.advance()

        def load(path: Path) -> CoreRanker:
            with private_copy(path) as copy:
                return load_ranker(copy, catalog, dense_from)

        return cls(
            load(folder), timeline, max_events, options.rejecting_actions(), _store, Versions(Path(models)), load
        )

    @cached_property
    def shelves(self) -> Shelves:
        """The models folder's, as they were when first needed."""
        return read_shelves(self._versions.folder, self._versions.names())

    @property
    def model_version(self) -> str:
        return self._ranker.model.version

    @property
    def user_ids(self) -> list[str]:
        """The users of the log, in order."""
        if not (timeline := self._timeline):
            return []
        if not self._store:
            return list(timeline.user_ids)
        gone = enumerate(zip(timeline.user_ids, self._store.gone_until_ms(timeline.user_ids), strict=True))
        return [name for user, (name, ms) in gone if not ms or (timeline.history(user).times_ms > ms).any()]

    def recommend_many(
        self, user_ids: Iterable[Id], top_k: int | None = None, **fields: Unpack[ListFields]
    ) -> Iterator[RankAnswer]:
        """What `recommend` gives for each user, in order. Users share the model's runs, so it is quicker."""
        shared = msgspec.json.decode(to_json({"top_k": top_k, **fields}))
        remaining, started_ms = iter(user_ids), now_ms()
        while some := list(islice(remaining, USERS_AT_ONCE)):
            stored = self._store.histories(list(map(str, some))) if self._store else repeat(None)
            asked = zip(some, stored, strict=False)
            yield from self._answer(
                [self._query("recommend", shared | {"user_id": one}, started_ms, own) for one, own in asked]
            )

    def _ask(self, kind: Kind, fields: Mapping[str, Any]) -> Any:
        return self._answer([self._query(kind, fields, now_ms())])[0]

    def _query(
        self, kind: Kind, fields: Mapping[str, Any], at_ms: int, stored: tuple[History, int] | None = None
    ) -> tuple[Query, CoreRanker]:
        # Through the JSON that a client would send, so that every value means what it means over HTTP.
        try:
            request = _DECODERS[kind](to_json(fields))
        except msgspec.ValidationError as error:
            raise bad_request(error) from None
        limits = MOST_ENTRIES, MOST_ENTRIES, self._negative_actions
        query = to_query(request, at_ms, *limits)
        if self._timeline and request.history is None and query.user_id is not None:
            user = bisect_left(self._timeline.user_ids, query.user_id)
            if self._timeline.user_ids[user : user + 1] == [query.user_id]:
                history = self._timeline.history(user, None, self._max_events, with_earlier=kind != "score")
                set_history(query, request, history.joined(*stored, self._max_events) if stored else history)
        if not isinstance(request, ListRequest) or request.shelf is None:
            return query, self._ranker
        with self._lock:
            # All of the shelf's at once, so that a mailing's workers inherit them.
            for arm in self.shelves.arms_of(request.shelf):
                if arm.version and arm.version not in self._of_arms:
                    self._of_arms[arm.version] = self._load(self._versions.path(arm.version))
        placed, query = self.shelves.place(request, query, lambda filled: to_query(filled, at_ms, *limits))
        return query, self._of_arms[placed.arm.version] if placed.arm.version else self._ranker

    def _answer(self, asked: list[tuple[Query, CoreRanker]]) -> list[Any]:
        answers: dict[int, Any] = {}
        for ranker in {ranker for _, ranker in asked}:
            places = [place for place, (_, own) in enumerate(asked) if own is ranker]
            with self._lock:
                results = ranker.answer([asked[place][0] for place in places])
            own = map(to_answer, results, request_ids_for(results), repeat(ranker.model.version))
            answers.update(zip(places, own, strict=True))
        return [answers[place] for place in range(len(asked))]


def _take_read_options(settings: dict[str, Any]) -> ReadOptions:
    """Removes from `settings` those that say how to read a log."""
    given = {}
    for field in dataclasses.fields(ReadOptions):
        if (value := settings.pop(field.name, None)) is not None:
            if field.default == ():
                value = tuple(map(str.strip, value.split(",") if isinstance(value, str) else value))
            elif field.default_factory is dict and not isinstance(value, Mapping):
                raise MarsrankError(f"`{field.name}` must map our names to the log's, as in {{'item_id': 'sku'}}")
            given[field.name] = value
    return ReadOptions(**given)
