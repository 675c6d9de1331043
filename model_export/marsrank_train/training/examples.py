"""The heads' examples. The log is replayed into a catalogue, so each has the signals that serving would have had."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch

from marsrank.arrays import Floats, Ints
from marsrank.evaluation.replay import Replay
from marsrank.evaluation.timeline import TimelineRows
from marsrank.ranker.catalog.activity import Activity
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.trend import FIRST_RATES, RATES, Trend
from marsrank.ranker.model.features import Encoded
from marsrank.ranker.model.featuriser import feature_inputs
from marsrank.ranker.model.model import Inputs
from marsrank.ranker.model.signal_table import Family, ListedSignals
from marsrank.ranker.model.signals.inputs import Past
from marsrank.ranker.model.signals.live import Signals
from marsrank_train.data.dataset import Dataset, Histories
from marsrank_train.data.fitting import with_traffic
from marsrank_train.data.negatives import MATCHES, NEGATIVES, Negatives
from marsrank_train.models.head import FALLBACK, HAS_EMBEDDING, MATCH
from marsrank_train.training.sequence_model import SequenceModel
from marsrank_train.training.trainer import Setting

# The most examples from one period. A head has few weights, and gains little from more.
MOST_CHOICES, MOST_COLD_CHOICES, MOST_CLICKS = 25_000, 6000, 100_000
MOST_CALIBRATING = 20_000  # labelled rows, where they only calibrate a ranking of choices
# At a log's start every user looks new and no item has counts, which would teach that counts say little for new users.
WARM_UP_SHARE = 0.15
AT_ONCE = 512
MATCHED_ITEMS = 16_000
TRAFFIC_MOMENTS = 200
# Where new users are few, the fallback also learns from returning users with their histories removed. Their `length`
# signal is set to this in place of 0, so that it can tell the two apart.
LEAST_COLD_CHOICES, RETURNING_LENGTH = 500, 0.1


@dataclass
class Examples:
    places: Ints  # [E], in the table that they came from
    rows: Ints  # [E, N], of the candidates; the choice comes first
    log_rates: Floats  # [E, N], at which the candidates were drawn
    signals: dict[str, Floats]  # float16 [E, N, S], by network
    request: Inputs

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        def join(tables: list[Inputs]) -> Inputs:
            return {name: np.concatenate([table.pop(name) for table in tables]) for name in list(tables[0])}

        arrays = (np.concatenate([getattr(part, name) for part in parts]) for name in ("places", "rows", "log_rates"))
        return cls(*arrays, join([part.signals for part in parts]), join([part.request for part in parts]))  # type: ignore[call-arg, arg-type]


@dataclass
class _Job:
    """Examples of one kind in a stretch of the log, which are filled in as the replay reaches them."""

    examples: Examples
    times_ms: Ints
    pasts: dict[str, Past]
    matches: Ints | None  # None if the candidates are given


class ExampleMaker:
    def __init__(self, dataset: Dataset, periods: list[tuple[int, int]], setting: Setting, most: int | None) -> None:
        """Also fits the featuriser to the periods' traffic. `most` limits each kind of choice in a period."""
        self._most_warm, self._most_cold = (min(usual, most or usual) for usual in (MOST_CHOICES, MOST_COLD_CHOICES))
        timeline, seed, self._setting, self.catalog = dataset.timeline, setting.config.seed, setting, Catalog()
        dataset.featuriser = with_traffic(dataset.featuriser, _totals(dataset, periods[0][0]))
        self.catalog.add(timeline.item_ids)  # so that rows are the dataset's
        self._dataset, self._replay, self._random = dataset, Replay(timeline, self.catalog), np.random.default_rng(seed)
        blank = np.zeros((1, 2, RATES), np.float32), np.zeros(1, np.int32)
        self._signals = Signals(dataset.featuriser, self.catalog, *blank, lambda: dataset.item_features)
        self._negatives = Negatives(timeline, dataset.first_ms, self.catalog, seed)
        self._made: dict[str, list[Examples]] = {"warm": [], "cold": [], "clicks": []}
        self._chosen = {period: self._choose(*period) for period in [(0, periods[0][0]), *periods]}
        self.count = sum(len(places) for chosen in self._chosen.values() for places in chosen.values())

    @torch.no_grad()
    def add_period(self, model: SequenceModel, start_ms: int, stop_ms: int) -> None:
        """The model has learned the log's start, so its matches there are too good to be true, and are left out."""
        chosen, is_seen = self._chosen[start_ms, stop_ms], not start_ms
        times_ms = {kind: self._table(kind).time_ms[places] for kind, places in chosen.items()}
        popular = self._popular(model)
        edges = np.unique(np.sort(np.concatenate([[start_ms], *times_ms.values()]))[::AT_ONCE]).tolist()

        @torch.no_grad()
        def with_model(filled: dict[str, _Job], span: tuple[int, int]) -> dict[str, _Job]:
            """Finishes the span before the one that is being replayed, and starts the one after it."""
            for kind, job in filled.items():
                self._made[kind].append(self._finish(model, kind, job.examples, is_seen))
            parts = {kind: chosen[kind][slice(*times_ms[kind].searchsorted(span))] for kind in chosen}
            return {kind: self._start(model, kind, places, popular) for kind, places in parts.items() if len(places)}

        filled: dict[str, _Job] = {}
        started: dict[str, _Job] = {}
        for span in pairwise([*edges, stop_ms, stop_ms, stop_ms]):  # the empty spans see the last one through
            filled, started = self._setting.pairs.run(
                partial(self._fill_all, started), partial(with_model, filled, span)
            )

    def made(self) -> dict[str, Examples]:
        """The examples of each kind, oldest first: warm choices, cold choices and clicks."""
        return {kind: Examples.joined(parts or [self._no_examples()]) for kind, parts in self._made.items()}

    def final_trend(self) -> Floats:
        """Choices, skips and first choices at the end of the log: [rows, 3, RATES]."""
        self._replay.advance()
        trend, skips, newest_ms = self.catalog.trend, self.catalog.skips, self._dataset.timeline.newest_ms
        firsts = np.zeros_like(trend.counts)
        firsts[:, FIRST_RATES] = trend.first_choices
        tables = (trend, trend.counts), (skips, skips.counts), (trend, firsts)
        return np.stack([(own[: one.size] * one.left(newest_ms)).astype(np.float32) for one, own in tables], axis=1)

    def _no_examples(self) -> Examples:
        signals: Inputs = {FALLBACK: np.zeros((0, 1, self._signals.width - MATCH), np.float16)}
        request: Inputs = {"user_signals": np.zeros((0, len(self._dataset.featuriser.user_signals)), np.float32)}
        return Examples(np.zeros(0, int), np.zeros((0, 1), np.int32), np.zeros((0, 1), np.float32), signals, request)

    def _table(self, kind: str) -> TimelineRows:
        shown = self._dataset.timeline.impressions
        return shown.rows if kind == "clicks" and shown else self._dataset.timeline.events

    def _choose(self, start_ms: int, stop_ms: int) -> dict[str, Ints]:
        dataset, events, is_seen = self._dataset, self._dataset.timeline.events, not start_ms

        def some(places: Ints, most: int) -> Ints:
            return self._random.choice(places, most, replace=False) if len(places) > most else places

        def within(table: TimelineRows) -> Ints:
            return np.flatnonzero((table.time_ms >= start_ms) & (table.time_ms < stop_ms))

        chosen = {}
        if dataset.featuriser.reads_skips:
            shown = self._table("clicks")
            rows = within(shown)
            rows = rows[shown.time_ms[rows] >= np.quantile(shown.time_ms, WARM_UP_SHARE, method="lower")]
            chosen["clicks"] = some(rows, MOST_CLICKS * (1 + is_seen))
        elif dataset.has_enough_labels and not is_seen:
            chosen["clicks"] = some(within(self._table("clicks")), MOST_CALIBRATING)
        # An item's first event is left out: the log does not show which other items were on offer with no events yet.
        places = within(events)
        places = places[dataset.timeline.targets[places]]
        places = places[dataset.first_ms[events.item[places] + 1] < events.time_ms[places]]
        is_warm = dataset.history_lengths(events, places) > 0
        warm, cold = places[is_warm], places[~is_warm]
        if is_seen:
            chosen["cold"] = cold[np.argsort(events.time_ms[cold], kind="stable")[-self._most_cold :]]
        else:
            chosen["warm"] = some(warm, self._most_warm // (4 if dataset.featuriser.reads_skips else 1))
            returning = some(warm, max(0, LEAST_COLD_CHOICES - len(cold)))
            chosen["cold"] = np.concatenate([some(cold, self._most_cold), returning])
        return {kind: own[np.argsort(self._table(kind).time_ms[own], kind="stable")] for kind, own in chosen.items()}

    def _popular(self, model: SequenceModel) -> tuple[Ints, torch.Tensor]:
        """The items among which hard negatives are looked for by their match, and their vectors."""
        existing = np.flatnonzero(model.known.cpu().numpy())
        counts = np.bincount(self._dataset.timeline.events.item + 1)[existing]
        rows = existing[np.argsort(-counts, kind="stable")[:MATCHED_ITEMS]].astype(np.int32)
        return rows, model.vectors(self._dataset, rows)[0]

    def _start(self, model: SequenceModel, kind: str, places: Ints, popular: tuple[Ints, torch.Tensor]) -> _Job:
        table, count = self._table(kind), 1 if kind == "clicks" else 1 + NEGATIVES
        histories = self._dataset.histories(table, places, with_skips=True)
        matches: Ints | None = None
        if kind == "cold":
            histories = _without_events(histories, self._dataset.featuriser.user_signals)
            matches = np.zeros((len(places), 1), np.int32)
            weights: dict[str, Floats] = {FALLBACK: np.zeros((len(places), 1, 2), np.float32)}
        else:
            readings = model.read(histories, *model.vectors(self._dataset, histories.rows[:, : model.model_events]))
            weights = {name: reading.link_weights().cpu().numpy() for name, reading in readings.items()}
            if kind == "warm":
                products = next(iter(readings.values())).interest.vector[:, 0] @ popular[1].T
                matches = popular[0][products.topk(min(MATCHES, len(popular[0]))).indices.cpu().numpy()]
        rows = np.repeat(table.item[places, None] + 1, count, axis=1)
        signals: Inputs = {name: np.zeros((*rows.shape, self._signals.width - MATCH), np.float32) for name in weights}
        examples = Examples(places, rows, np.zeros(rows.shape, np.float32), signals, histories.request)
        pasts = {
            name: Past(*histories[:3], own, histories.skipped_rows, table.time_ms[places])
            for name, own in weights.items()
        }
        return _Job(examples, table.time_ms[places], pasts, matches)

    def _fill_all(self, jobs: dict[str, _Job]) -> dict[str, _Job]:
        for at_ms, job, own in _in_order_of_time(list(jobs.values())):
            self._replay.advance(at_ms)
            self._fill(job, own, at_ms)
        self._setting.progress.advance("Replaying the log", "replay", sum(len(job.times_ms) for job in jobs.values()))
        return jobs

    def _fill(self, job: _Job, own: slice, at_ms: int) -> None:
        examples = job.examples
        for number, (name, whole) in enumerate(job.pasts.items()):
            past = Past._make([array[own] for array in whole])
            if job.matches is not None and not number:
                chosen = examples.rows[own, 0].copy()
                examples.rows[own], examples.log_rates[own] = self._negatives.draw(
                    at_ms, chosen, past, job.matches[own]
                )
            examples.signals[name][own] = self._signals.of(past, examples.rows[own], self._signals.width - MATCH)

    def _finish(self, model: SequenceModel, kind: str, examples: Examples, is_seen: bool) -> Examples:
        """Adds what the candidates' vectors say, now that the candidates are drawn."""
        dataset, rows = self._dataset, examples.rows
        features = model.tensors(feature_inputs("item", dataset.features_of(rows)))
        embeddings = model.known[torch.as_tensor(rows).long()].float()[..., None] * (not is_seen)
        for signals in examples.signals.values():
            signals[..., HAS_EMBEDDING:] = model.items.facts(embeddings, features).cpu().numpy()
        if kind != "cold" and not is_seen:
            histories = dataset.histories(self._table(kind), examples.places)
            events, candidates = model.vectors(dataset, histories.rows[:, : model.model_events], rows)
            for name, reading in model.read(histories, events).items():
                examples.signals[name][..., MATCH] = (
                    model.networks[name].match(reading, candidates).values.cpu().numpy()
                )
        examples.signals = {name: signals.astype(np.float16) for name, signals in examples.signals.items()}
        return examples


def candidate_features(dataset: Dataset, table: TimelineRows, examples: Examples) -> tuple[Encoded, Ints]:
    """A table of the candidates' features, and each one's place in it.

    Where the log's rows give values, such as a price, a drawn candidate has those of its item's newest row by then.
    """
    if not any(feature.name in table.features for feature in dataset.featuriser.item.features):
        return dataset.item_features, examples.rows
    sources = np.repeat(examples.places[:, None], examples.rows.shape[1], axis=1)
    if sources.shape[1] > 1:
        moments, moment_of_row = np.unique(table.time_ms, return_inverse=True)
        keys = (table.item + 1).astype(np.int64) * len(moments) + moment_of_row
        order = np.argsort(keys, kind="stable")
        wanted = examples.rows.astype(np.int64) * len(moments) + moment_of_row[examples.places, None]
        is_drawn = examples.rows != examples.rows[:, :1]
        sources[is_drawn] = order[keys[order].searchsorted(wanted[is_drawn], "right") - 1]
    distinct, places = np.unique(sources, return_inverse=True)
    return dataset.features_in(table, distinct), places.reshape(sources.shape)


def _without_events(histories: Histories, listed: ListedSignals) -> Histories:
    signals = histories.request["user_signals"]
    signals[:, listed.places(Family.HISTORY)] = 0
    signals[:, listed.names.index("length")] = RETURNING_LENGTH * (histories.rows[:, 0] != 0)
    return histories._replace(rows=np.zeros_like(histories.rows))


def _in_order_of_time(jobs: list[_Job]) -> Iterator[tuple[int, _Job, slice]]:
    steps = []
    for number, job in enumerate(jobs):
        moments, starts = np.unique(job.times_ms, return_index=True)
        spans = pairwise([*starts.tolist(), len(job.times_ms)])
        steps += [(at_ms, number, *span) for at_ms, span in zip(moments.tolist(), spans, strict=True)]
    for at_ms, number, start, stop in sorted(steps):
        yield at_ms, jobs[number], slice(start, stop)


def _totals(dataset: Dataset, from_ms: int) -> Floats:
    """The trend's totals at moments that are spread evenly over the events from a time on."""
    events, trend = dataset.timeline.events, Trend()
    activity = Activity.of_log(dataset.timeline.item_ids, events.user, events.item, events.time_ms)
    first = int(np.count_nonzero(events.time_ms < from_ms))
    rows, totals = np.zeros(len(activity.item_ids), np.int32), []
    for start, stop in pairwise([0, *np.linspace(first, len(events), TRAFFIC_MOMENTS).astype(int).tolist()]):
        trend.count(activity.part(start, stop), rows)
        totals.append(trend.totals * trend.left())
    return np.array(totals)
