"""Teaches the sequence model to predict each user's next item."""

import math
import sys
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from marsrank.arrays import Ints
from marsrank_train.data.dataset import Dataset
from marsrank_train.training.optimisers import Optimiser
from marsrank_train.training.sequence_model import SequenceModel
from marsrank_train.training.trainer import Setting, Trainer

# A small log gets smaller batches and a large one larger, so that an epoch has a useful number of steps.
BATCH_SIZES = ((4_000_000, 1024), (60_000, 512), (20_000, 256), (5_000, 128), (0, 64))
# Examples are sorted by length within pools of this many batches, so that little of a batch is padding.
POOL_BATCHES = 16
# A match is about a cosine, and this turns it into a logit.
SHARPNESS = 8.0
# Early stopping ranks this many choices, each among the most popular items, and looks this far down the list.
STOPPING_EXAMPLES, RANKED_FOR_EACH_NEGATIVE, STOPPING_DEPTH = 3000, 8, 50
# The items of a basket share one history, so an epoch takes on average at most this many examples of each.
MOST_OF_A_BASKET = 8
# An epoch of a larger log is as long as that of a log with this many examples, so that a run's time has a bound.
MOST_EXAMPLES = 1_500_000
PULL_TO_START = 0.003
LEAST_GAIN = 0.0005


class NextItem:
    """A softmax over the choice and many negatives, which a batch shares. They are drawn by the square root of their
    popularity, and the logits are corrected for that."""

    def __init__(self, model: SequenceModel, dataset: Dataset, setting: Setting) -> None:
        self._model, self._dataset, self._setting, self._config = model, dataset, setting, setting.config
        self._random = np.random.default_rng(setting.config.seed)
        self._batch_size = self._config.batch_size or next(s for n, s in BATCH_SIZES if len(dataset.targets) >= n)
        self._negatives = min(self._config.negatives, *(one.backbone.most_negatives for one in model.networks.values()))
        events = dataset.timeline.events
        baskets = 1 + np.count_nonzero(np.diff(events.time_ms) | np.diff(events.user))
        # Of the examples, in one epoch.
        self._share = min(1.0, MOST_OF_A_BASKET * baskets / len(events), MOST_EXAMPLES / max(len(dataset.targets), 1))

    def most_examples(self, from_ms: int, until_ms: int, passes: int) -> int:
        """What `fit` takes if it never stops early, or from a later time on, what `catch_up` takes."""
        count = math.ceil(len(self._dataset.targets_between(from_ms, until_ms)) * self._share)
        most = (self._config.max_steps or sys.maxsize) * self._batch_size
        return min(3 * count * passes, most) if from_ms else min(count, most) * passes

    def fit(self, until_ms: int, checked_until_ms: int) -> int:
        """Learns from all before a time, until the choices just after it show no gain. Gives the best epoch."""
        self._learn_of_items(until_ms)
        examples, later = self._dataset.targets_between(0, until_ms), self._later(until_ms, checked_until_ms)
        if not len(examples):
            return 0
        count = math.ceil(len(examples) * self._share)
        trainer = self._trainer(count)
        return trainer.until_no_gain(
            f"Training {' and '.join(self._model.networks)}",
            lambda: self._batches(self._draw(examples, count)),
            partial(self._top_of_list, later),
            self._config.epochs,
            LEAST_GAIN,
        )

    def catch_up(self, from_ms: int, until_ms: int, passes: int) -> None:
        """Goes on to learn from a later period, mixed with twice as many older examples."""
        self._learn_of_items(until_ms)
        new, known = self._dataset.targets_between(from_ms, until_ms), self._dataset.targets_between(0, until_ms)
        if count := math.ceil(len(new) * self._share):
            mixed = (np.concatenate([self._draw(new, count), self._draw(known, 2 * count)]) for _ in range(passes))
            batches = [batch for examples in mixed for batch in self._batches(examples)]
            self._trainer(3 * count * passes).go_through("Learning from a later period", batches)

    def _learn_of_items(self, until_ms: int) -> None:
        events = self._dataset.timeline.events
        counts = np.bincount(events.item[events.time_ms < until_ms] + 1, minlength=len(self._dataset.first_ms))
        self._model.known.copy_(torch.as_tensor(counts > 0))
        rates = np.sqrt(counts) / np.sqrt(counts).sum()
        self._cumulative, self._log_rates = np.cumsum(rates), np.log(np.maximum(rates, 1e-30)).astype(np.float32)

    def _trainer(self, examples: int) -> Trainer:
        # Given per epoch, so that an embedding meets the same pull between two of its events in a log of any size.
        decay = min(self._config.embedding_decay * self._batch_size / len(self._dataset.targets), 0.02)
        steps = math.ceil(examples / self._batch_size)
        optimiser = Optimiser(self._model, self._config.learning_rate, steps, self._model.items.ids, decay)
        return Trainer(self._model, self._loss, optimiser, self._setting, "sequence")

    def _draw(self, examples: Ints, count: int) -> Ints:
        """`examples` come oldest first. The newest is drawn e^recency times as often as the oldest."""
        places, recency = (np.arange(count) + self._random.random()) / count, self._config.recency
        if recency:
            places = np.log1p(places * np.expm1(recency)) / recency
        return examples.take((places * len(examples)).astype(np.int32), mode="clip")

    def _batches(self, examples: Ints) -> list[Ints]:
        self._random.shuffle(examples)
        batches: list[Ints] = []
        for start in range(0, len(examples), self._batch_size * POOL_BATCHES):
            pool = examples[start : start + self._batch_size * POOL_BATCHES]
            pool = pool[np.argsort(self._dataset.history_lengths(self._dataset.timeline.events, pool), kind="stable")]
            pairs = np.array_split(pool, math.ceil(len(pool) / self._batch_size / 2))
            # Two steps run at once, and neither waits for the other if their histories are of like length.
            for number in self._random.permutation(len(pairs)):
                batches += [part for part in np.array_split(pairs[number], 2) if len(part)]
        return batches

    def _loss(self, examples: Ints, random: np.random.Generator) -> Tensor:
        model, config, events = self._model, self._config, self._dataset.timeline.events
        jitter = random.random(len(examples)) * config.jitter_days if config.t_now == "last_event" else None
        histories, chosen = (
            self._dataset.histories(events, examples, days_after_last_event=jitter),
            events.item[examples] + 1,
        )
        lots = (np.arange(self._negatives) + random.random(self._negatives)) / self._negatives
        # An item that is drawn several times is scored once, and weighs that much more.
        drawn, times = np.unique(self._cumulative.searchsorted(lots * self._cumulative[-1]), return_counts=True)
        read = histories.rows[:, : model.model_events]
        past, own, others = model.vectors(self._dataset, read, chosen[:, None], drawn, id_dropout=config.id_dropout)
        offsets = np.log(times, dtype=np.float32) - self._log_rates[drawn]
        of_own, of_others = model.tensors({"own": -self._log_rates[chosen, None], "others": offsets}).values()

        losses = []
        for name, reading in model.read(histories, past).items():
            network = model.networks[name]
            logit = torch.add(of_own, network.match(reading, own).values, alpha=SHARPNESS)
            logits = torch.add(of_others, network.match(reading, others).values, alpha=SHARPNESS)
            losses.append(-functional.log_softmax(torch.cat([logit, logits], dim=1), dim=1)[:, 0].mean())
            if network.mars and reading.decay:
                losses.append(PULL_TO_START * network.mars.distance_from_start(reading.decay))
                losses.append(-config.mars.diversity * network.mars.diversity(reading.decay.rates[:64]))
        return torch.stack(losses).sum()

    def _later(self, from_ms: int, until_ms: int) -> Ints:
        later = self._dataset.targets_between(from_ms, until_ms)
        later = later[self._dataset.first_ms[self._dataset.timeline.events.item[later] + 1] < from_ms]
        return self._random.choice(later, min(len(later), STOPPING_EXAMPLES), replace=False)

    def _top_of_list(self, examples: Ints) -> float:
        """NDCG of the choices, among the items that are most likely to outrank them."""
        model, events, gains = self._model, self._dataset.timeline.events, []
        count = min(RANKED_FOR_EACH_NEGATIVE * self._negatives, int(model.known.sum()))
        popular = np.argsort(-self._log_rates, kind="stable")[:count]
        [others] = model.vectors(self._dataset, popular)
        for start in range(0, len(examples), self._batch_size // 2 + 1):
            part = examples[start : start + self._batch_size // 2 + 1]
            histories = self._dataset.histories(events, part)
            past, own = model.vectors(
                self._dataset, histories.rows[:, : model.model_events], events.item[part, None] + 1
            )
            for name, reading in model.read(histories, past).items():
                match = model.networks[name].match
                ahead = (match(reading, others).values > match(reading, own).values + 1e-6).sum(dim=1)
                gains.append((ahead < STOPPING_DEPTH) / torch.log2(ahead + 2.0))
        return torch.cat(gains).mean().item() if gains else 0.0
