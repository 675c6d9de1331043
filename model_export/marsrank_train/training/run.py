"""A training run: the sequence model on the older part of a log, and the heads on periods that it has not yet seen."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import numpy as np
import torch

from marsrank.arrays import Floats, Ints
from marsrank.evaluation.correlation import POSITIONS, Learned
from marsrank.evaluation.timeline import Timeline
from marsrank.events import LATEST_MS
from marsrank.ranker.routes import Route, route_lengths
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Dataset
from marsrank_train.data.split import period_starts
from marsrank_train.models.head import FALLBACK
from marsrank_train.models.spec import ModelSpec
from marsrank_train.training.examples import ExampleMaker, Examples
from marsrank_train.training.heads import FINAL_EPOCHS, CalibratedFit, ChoiceFit, ClickFit, Fitted, HeadFit, most_epochs
from marsrank_train.training.next_item import NextItem
from marsrank_train.training.pairs import Pairs, prepare_thread
from marsrank_train.training.progress import shown_progress
from marsrank_train.training.sequence_model import SequenceModel
from marsrank_train.training.team import join_team
from marsrank_train.training.trainer import Setting

log = logging.getLogger("marsrank_train")


class TrainingRun:
    def __init__(self, timeline: Timeline, setting: Setting) -> None:
        self.config, self._setting = setting.config, setting
        self.names: dict[Route, str] = {"cold": FALLBACK, "sparse": self.config.sparse_model}
        self.names["dense"] = self.config.dense_model
        self.dataset = Dataset(timeline, self.config)
        self._starts_ms = period_starts(timeline, self.config, self.dataset.featuriser.reads_skips)
        self.validation_ms = self._starts_ms[-1]
        self.spec = ModelSpec(self.config, self.dataset.featuriser, len(timeline.item_ids), self.dataset.ages_days)
        networks = dict.fromkeys((self.config.sparse_model, self.config.dense_model))
        self.model = SequenceModel(networks, self.spec).to(setting.team.device).eval()
        self._next_item = NextItem(self.model, self.dataset, setting)
        self.heads: dict[str, HeadFit] = {}
        self.epochs = 0
        self.trend: Floats  # at the end of the log

    def fit(self) -> dict[Route, Fitted]:
        """Learns from all that is before the validation period."""
        periods = list(pairwise([*self._starts_ms, LATEST_MS]))
        progress, config = self._setting.progress, self.config
        # A run whose epochs are cut short needs no more examples than its heads' epochs take.
        most = config.max_steps and math.ceil(config.max_steps * ChoiceFit.batch_size / max(len(periods) - 1, 1))
        maker = ExampleMaker(self.dataset, periods, self._setting, most)
        examples = maker.count
        later = sum(self._next_item.most_examples(*period, config.final_epochs) for period in periods)
        progress.expect("sequence", self._next_item.most_examples(0, periods[0][0], config.epochs) + later)
        progress.expect("replay", examples)
        progress.expect("heads", examples * (most_epochs(config) + FINAL_EPOCHS))

        self.epochs = self._next_item.fit(*periods[0])
        progress.expect("sequence", later)
        if len(self.dataset.targets):
            log.info("Trained %s: best after epoch %d", " and ".join(self.model.networks), self.epochs)
        made = self._replay(maker, periods)
        del maker  # its catalogue is large
        self._fit_heads(made)
        progress.expect("heads", examples * FINAL_EPOCHS)
        return self._fitted(self._starts_ms[0] if len(periods) < 3 else periods[-2][0], self.validation_ms)

    def finish(self) -> dict[Route, Fitted]:
        """The newest events say the most about tomorrow, so what serves goes on to learn from them too."""
        self._next_item.catch_up(self.validation_ms, LATEST_MS, self.config.final_epochs)
        for head in self.heads.values():
            head.finish()
        return self._fitted(self.validation_ms, LATEST_MS)

    def learned_correlations(self) -> dict[str, Learned]:
        @torch.no_grad()
        def learned(name: str, events: Ints, items: Ints) -> Floats:
            histories = self.dataset.histories(self.dataset.timeline.events, events)
            rows = histories.rows[:, : self.model.model_events], items[:, None] + 1
            past, candidates = self.model.vectors(self.dataset, *rows)
            history = self.model.read(histories, past)[name].history
            values = self.model.networks[name].backbone.correlation(history, candidates).cpu().numpy()
            return np.pad(values, ((0, 0), (0, POSITIONS)))[:, :POSITIONS]

        return {name: partial(learned, name) for name in self.model.networks}

    def _replay(self, maker: ExampleMaker, periods: list[tuple[int, int]]) -> dict[str, Examples]:
        """Each period is scored as serving would score it: by a model that has learned from all before it."""
        maker.add_period(self.model, 0, periods[0][0])
        for start_ms, stop_ms in periods:
            maker.add_period(self.model, start_ms, stop_ms)
            if start_ms < self.validation_ms:
                self._next_item.catch_up(start_ms, stop_ms, max(1, self.config.final_epochs))
        self.trend = maker.final_trend()
        return maker.made()

    def _fit_heads(self, made: dict[str, Examples]) -> None:
        shown = self.dataset.timeline.impressions
        for name in dict.fromkeys(self.names.values()):
            choice = ChoiceFit(
                name, self.spec, self.dataset, made["cold" if name == FALLBACK else "warm"], self._setting
            )
            choice.fit(self.validation_ms)
            self.heads[name] = choice
            if shown and self.dataset.featuriser.reads_skips:
                self.heads[name] = ClickFit(choice, self.spec, self.dataset, shown, made["clicks"], self._setting)
                self.heads[name].fit(self.validation_ms)
            elif shown and self.dataset.has_enough_labels:
                self.heads[name] = CalibratedFit(choice, self.dataset, shown, made["clicks"], self._setting)

    def _fitted(self, from_ms: int, until_ms: int) -> dict[Route, Fitted]:
        """The routes' heads, calibrated on one period."""
        return {
            route: self.heads[name].fitted(route_lengths(route, self.config.dense_from), from_ms, until_ms)
            for route, name in self.names.items()
        }


@contextmanager
def training_setting(config: TrainConfig) -> Iterator[Setting]:
    threads = torch.get_num_threads()
    with join_team(config.device) as team, torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        prepare_thread()
        try:
            with shown_progress(team.rank == 0) as progress, Pairs() as pairs:
                yield Setting(config, team, pairs, progress)
        finally:
            torch.set_flush_denormal(False)
            torch.set_num_threads(threads)
