"""Training and ranking inside a Python program, with no server."""

import dataclasses
import logging
import os
import pickle
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from itertools import islice, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

import msgspec

from marsrank.errors import MarsrankError
from marsrank.evaluation.replay import Replay
from marsrank.evaluation.tables import warnings_of
from marsrank.evaluation.timeline import Timeline, load_timeline
from marsrank.events import now_ms
from marsrank.forking import lock_across_forks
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
from marsrank.versions.bundle import MANIFEST, read_card
from marsrank.versions.carried import CarriedVersion
from marsrank.versions.pointer import Versions
from marsrank.versions.shelves import Shelves, read_shelves

if TYPE_CHECKING:  # it loads redis, which only a mailing needs
    from marsrank.store.reader import StoreReader

# The server's limits protect its other callers. Here the only limit is what a row number can hold.
MOST_ENTRIES = 2**31 - 1
USERS_AT_ONCE = 256
MOST_UNPICKLED = 2

Folder = str | os.PathLike[str]
_DECODERS = {kind: decoder_of(kind) for kind in MESSAGES}
_UNPICKLED: dict[bytes, "Ranker"] = {}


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


@dataclasses.dataclass
class _Source:
    """All that a ranker is made from, and all that a pickle of one holds."""

    version: CarriedVersion
    timeline: Timeline | None
    max_events: int
    dense_from: int | None
    negative_actions: frozenset[str]
    store: "StoreReader | None"
    versions: Versions
    shelves: Shelves | None = None
    of_arms: dict[str, CarriedVersion] = dataclasses.field(default_factory=dict)
    token: bytes = dataclasses.field(default_factory=lambda: os.urandom(16))

    def catalog(self) -> Catalog:
        catalog = self.store.catalog() if self.store else Catalog()
        if self.timeline:
            replay = Replay(self.timeline, catalog, only_gaps=bool(self.store))
            # A store that has imported the log must not count it twice. Repeats count in part, hence a quarter.
            if catalog.trend.totals[-1] > len(self.timeline.events) / 4:
                replay.describe()
            else:
                replay.advance()
        return catalog

    def read_shelves(self) -> Shelves:
        if self.shelves is None:
            self.shelves = read_shelves(self.versions.folder, self.versions.names())
        return self.shelves

    def of_arm(self, name: str) -> CarriedVersion:
        if name not in self.of_arms:
            self.of_arms[name] = CarriedVersion.read(self.versions.path(name))
        return self.of_arms[name]


class Ranker(Questions[ScoreAnswer, RankAnswer]):
    """Answers as a service would that has imported the same log. Threads may share one, and take turns. It may be
    inherited by a fork, or pickled."""

    def __init__(self, source: _Source) -> None:
        self._source, self._timeline, self._store = source, source.timeline, source.store
        self._lock = lock_across_forks()
        with self._lock:  # a fork must not catch a kernel as it is compiled, either
            self._ranker = source.version.ranker(source.catalog(), source.dense_from)
        self._of_arms = {self.model_version: self._ranker}

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            with suppress(MarsrankError):  # the copy says so, if it is ever asked for a shelf
                for name in self._source.read_shelves().versions - {self.model_version}:
                    self._source.of_arm(name)
            return _unpickled, (self._source.token, pickle.dumps(self._source, pickle.HIGHEST_PROTOCOL))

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
        _store: "StoreReader | None" = None,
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
        carried, timeline = CarriedVersion.read(folder), None
        if events is not None:
            with open_log(events, items, options) as log:
                timeline = load_timeline(log.db, {}, with_user_ids=True)
        versions = Versions(Path(models))
        return cls(_Source(carried, timeline, max_events, dense_from, options.rejecting_actions(), _store, versions))

    @property
    def shelves(self) -> Shelves:
        """The models folder's, as they were when first needed."""
        return self._source.read_shelves()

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
        limits = MOST_ENTRIES, MOST_ENTRIES, self._source.negative_actions
        query = to_query(request, at_ms, *limits)
        if self._timeline and request.history is None and query.user_id is not None:
            user = bisect_left(self._timeline.user_ids, query.user_id)
            if self._timeline.user_ids[user : user + 1] == [query.user_id]:
                most = self._source.max_events
                history = self._timeline.history(user, None, most, with_earlier=kind != "score")
                set_history(query, request, history.joined(*stored, most) if stored else history)
        if not isinstance(request, ListRequest) or request.shelf is None:
            return query, self._ranker
        with self._lock:
            # All of the shelf's at once, so that a mailing's workers inherit them.
            for arm in self.shelves.arms_of(request.shelf):
                if arm.version and arm.version not in self._of_arms:
                    carried = self._source.of_arm(arm.version)
                    self._of_arms[arm.version] = carried.ranker(self._ranker.catalog, self._source.dense_from)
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


def _unpickled(token: bytes, source: bytes) -> Ranker:
    """A pool sends the ranker again with every task, so a process keeps the last few that it has built."""
    ranker = _UNPICKLED[token] = _UNPICKLED.get(token) or Ranker(pickle.loads(source))
    for old in list(_UNPICKLED)[:-MOST_UNPICKLED]:
        _UNPICKLED.pop(old, None)
    return ranker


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
