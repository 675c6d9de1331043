"""Fits the heads: to rank choices, and then, where the log has labels, to predict clicks."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from marsrank.arrays import Floats, Ints
from marsrank.evaluation.timeline import Impressions, TimelineRows
from marsrank.ranker.model.features import Encoded, FeatureGroup
from marsrank.ranker.model.featuriser import Featuriser, feature_inputs
from marsrank.ranker.model.signal_table import PERSONAL_FAMILIES, Family
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Dataset
from marsrank_train.models.head import FALLBACK, HAS_EMBEDDING, HAS_FEATURES, MATCH, ChoiceHead, ClickHead, Head, Range
from marsrank_train.models.layers import Tensors, kept
from marsrank_train.models.spec import ModelSpec
from marsrank_train.training.calibration import Calibrator, fit_calibrator
from marsrank_train.training.examples import MOST_CALIBRATING, Examples, candidate_features
from marsrank_train.training.optimisers import Optimiser
from marsrank_train.training.trainer import Setting, Trainer

LEARNING_RATE = 0.004
MOST_EPOCHS, FINAL_EPOCHS = 12, 2
LEAST_STEPS = 60
FEATURE_DROPOUT = NEW_SHARE = 0.03
UNREPORTED_SHARE = 0.05  # of users, who pose as having had nothing reported
# A softmax leaves each user's level free. This much of a pull makes a score's odds SCORE_GAIN times the item's chance.
LEVEL_PULL, SCORE_GAIN = 0.02, 10.0
WITHIN_REACH, LEAST_REACH = 30, 0.05
POSITIONS = 32
LEAST_CALIBRATING = 200
MEASURED_AT_ONCE = 512
MOST_LEVELLING = 8192  # examples, from which a head's level is set


def most_epochs(config: TrainConfig) -> int:
    return min(MOST_EPOCHS, 2 * config.epochs)


class Fitted(NamedTuple):
    head: Head
    calibrator: Calibrator
    gives_click_rates: bool


class HeadFit:
    """One head with its examples. `fit` stops short of the validation period, and `finish` goes on to learn from it."""

    head: Head
    batch_size, least_gain = 128, 0.001

    def __init__(self, name: str, dataset: Dataset, table: TimelineRows, examples: Examples, setting: Setting) -> None:
        self.name, self._setting, self.examples = name, setting, examples
        self._times_ms, self._random = table.time_ms[examples.places], np.random.default_rng(setting.config.seed)
        self._features, self._feature_places = candidate_features(dataset, table, examples)
        self._signals = torch.as_tensor(examples.signals.get(name, next(iter(examples.signals.values()))))
        self._usable: Ints = np.arange(len(examples.places))
        self._has_texts = any(feature.kind in ("text", "vector") for feature in dataset.featuriser.item.features)
        self._link_places = dataset.featuriser.candidate_signals.places(Family.LINKS)
        # First choices add nothing to a history, and a store that was upgraded lacks the older ones.
        self._unread_places = [] if name == FALLBACK else dataset.featuriser.candidate_signals.places(Family.NEWCOMERS)
        listed = dataset.featuriser.user_signals
        self._skip_places = [place for place in listed.places(Family.CLICKS) if "skip" in listed.names[place]]
        self._groups = {name: getattr(dataset.featuriser, name) for name in ("item", "user", "context")}
        self._trained = nn.ModuleList()

    def fit(self, validation_ms: int) -> None:
        self._trained.append(self.head).to(self._setting.team.device)
        older, newer = np.split(self._usable, [self._times_ms[self._usable].searchsorted(validation_ms)])
        if len(older):
            self._trainer(older).until_no_gain(
                f"Fitting the head of {self.name}",
                lambda: self._batches(older),
                lambda: self._quality(newer if len(newer) else older),
                most_epochs(self._setting.config),
                self.least_gain,
            )
        self._trained.eval()

    def finish(self) -> None:
        if len(self._usable):
            batches = [batch for _ in range(FINAL_EPOCHS) for batch in self._batches(self._usable)]
            self._trainer(self._usable).go_through(f"Fitting the head of {self.name} to all rows", batches)

    def fitted(self, lengths: range, from_ms: int, until_ms: int) -> Fitted:
        """Calibrated on the examples of one period whose histories have these lengths."""
        raise NotImplementedError

    def _losses(self, examples: Ints, logits: Tensor) -> Tensor:
        raise NotImplementedError

    def _ranges(self) -> tuple[Range, Range]:
        users = torch.as_tensor(self.examples.request["user_signals"][self._usable])
        signals = Range.of(self._signals.flatten(0, 1))
        signals.scale[self._unread_places] = 0
        return signals, Range.of(users)

    def logits(self, examples: Ints) -> Tensor:
        places, of_candidate = np.unique(self._feature_places[examples], return_inverse=True)
        features = Encoded(self._features.tokens[places], self._features.numbers[places])
        request = {name: values[examples] for name, values in self.examples.request.items()}
        inputs = {name: self._tensor(array) for name, array in (feature_inputs("item", features) | request).items()}
        if self.head.training:
            _drop_features(inputs, self._groups)
        if self.head.training and self._skip_places:
            users = inputs["user_signals"]
            users[:, self._skip_places] *= kept((len(users), 1), UNREPORTED_SHARE, users.device)
        signals = self._signals.index_select(0, torch.as_tensor(examples).long()).to(self._setting.team.device).float()
        if self.head.training and self._has_texts:
            _pose_as_new(signals, self._link_places)
        item_terms = self.head.item_terms(inputs).index_select(0, self._tensor(of_candidate.ravel()))
        logits: Tensor = self.head(signals, self.head.user_terms(inputs), item_terms.view(*signals.shape[:2], -1))
        return logits

    def _all_logits(self, examples: Ints) -> Tensor:
        @torch.no_grad()
        def of(half: Ints) -> list[Tensor]:
            return [self.logits(half[at : at + MEASURED_AT_ONCE]) for at in range(0, len(half), MEASURED_AT_ONCE)]

        first, second = self._setting.pairs.run(*(partial(of, half) for half in np.array_split(examples, 2)))
        return torch.cat(first + second)

    def _quality(self, examples: Ints) -> float:
        return -self._losses(examples, self._all_logits(examples)).mean().item()

    def between(self, from_ms: int, until_ms: int) -> Ints:
        return self._usable[slice(*self._times_ms[self._usable].searchsorted([from_ms, until_ms]))]

    def _batches(self, examples: Ints) -> list[Ints]:
        return np.array_split(self._random.permutation(examples), self._steps(examples))

    def _steps(self, examples: Ints) -> int:
        return max(math.ceil(len(examples) / self.batch_size), min(LEAST_STEPS, math.ceil(len(examples) / 16)))

    def _trainer(self, examples: Ints) -> Trainer:
        optimiser = Optimiser(self._trained, LEARNING_RATE, self._steps(examples))
        return Trainer(
            self._trained, lambda own, _: self._losses(own, self.logits(own)).mean(), optimiser, self._setting, "heads"
        )

    def _tensor(self, array: Floats | Ints) -> Tensor:
        return torch.as_tensor(array, device=self._setting.team.device)


class ChoiceFit(HeadFit):
    head: ChoiceHead

    def __init__(self, name: str, spec: ModelSpec, dataset: Dataset, examples: Examples, setting: Setting) -> None:
        super().__init__(name, dataset, dataset.timeline.events, examples, setting)
        self.head = ChoiceHead(spec, *self._ranges())
        nn.init.constant_(self.head.of_user.bias[-1:], math.log(SCORE_GAIN / spec.item_count))

    def fitted(self, lengths: range, from_ms: int, until_ms: int) -> Fitted:
        examples, shift = self.between(from_ms, until_ms)[-MOST_LEVELLING:], 0.0
        if len(examples):
            shift = -self._excess(self._corrected(examples, self._all_logits(examples))).mean().item()
        return Fitted(self.head, Calibrator(shift=shift), gives_click_rates=False)

    def _losses(self, examples: Ints, logits: Tensor) -> Tensor:
        corrected = self._corrected(examples, logits)
        excess = self._excess(corrected)
        losses = excess + math.log(SCORE_GAIN) - corrected[:, 0]
        # A choice that the head can bring near the top counts for more than one that is far beyond its reach.
        reach = 1 / (1 + self._ahead(examples, logits) / WITHIN_REACH) + LEAST_REACH
        return losses * reach / reach.mean() + LEVEL_PULL * excess.square()

    def _quality(self, examples: Ints) -> float:
        """Like NDCG@10, with a gain that fades in place of the cut, so that it moves smoothly between epochs."""
        ahead = self._ahead(examples, self._all_logits(examples))
        return (1 / torch.log2(2 + ahead) / (1 + (ahead / 20).square())).mean().log().item()

    def _ahead(self, examples: Ints, logits: Tensor) -> Tensor:
        """About how many items of the whole catalogue outrank each choice."""
        rows, counts = self.examples.rows[examples], np.exp(-self.examples.log_rates[examples])
        return ((logits >= logits[:, :1]) * self._tensor(counts * (rows != rows[:, :1]))).sum(dim=1)

    def _corrected(self, examples: Ints, logits: Tensor) -> Tensor:
        return logits - self._tensor(self.examples.log_rates[examples])

    def _excess(self, corrected: Tensor) -> Tensor:
        return corrected.logsumexp(dim=1) - math.log(SCORE_GAIN)


class LabelledFit(HeadFit):
    """Its examples are rows that were shown."""

    def __init__(self, name: str, dataset: Dataset, shown: Impressions, examples: Examples, setting: Setting) -> None:
        if name == FALLBACK:
            examples = _without_histories(examples, dataset.featuriser)
        super().__init__(name, dataset, shown.rows, examples, setting)
        self._labels, self._lengths = shown.label[examples.places], dataset.history_lengths(shown.rows, examples.places)
        if self.name != FALLBACK and self._lengths.any():
            self._usable = np.flatnonzero(self._lengths)

    def _calibrator(self, lengths: range, examples: Ints) -> Calibrator:
        """A route with few rows leans on the calibration of all."""
        if not len(examples):
            return Calibrator()
        logits, labels = self._all_logits(examples)[:, 0].cpu().numpy(), self._labels[examples]
        own = (self._lengths[examples] >= lengths.start) & (self._lengths[examples] < lengths.stop)
        return fit_calibrator(logits[own], labels[own], prior=fit_calibrator(logits, labels))


class CalibratedFit(LabelledFit):
    """A head for choices, whose scores are turned into click rates. That changes no list's order."""

    def __init__(
        self, choice: ChoiceFit, dataset: Dataset, shown: Impressions, examples: Examples, setting: Setting
    ) -> None:
        super().__init__(choice.name, dataset, shown, examples, setting)
        self._choice, self.head = choice, choice.head

    def finish(self) -> None:
        self._choice.finish()

    def fitted(self, lengths: range, from_ms: int, until_ms: int) -> Fitted:
        """Labels may cover only a part of the log, so the newest ones count, whatever their period."""
        examples = self.between(0, until_ms)[-MOST_CALIBRATING:]
        if len(examples) < LEAST_CALIBRATING:
            return self._choice.fitted(lengths, from_ms, until_ms)
        return Fitted(self.head, self._calibrator(lengths, examples), gives_click_rates=True)


class ClickFit(LabelledFit):
    """A row's position has an effect of its own, which is learned beside the head and left out of it."""

    batch_size, least_gain = 512, 0.0002

    def __init__(
        self,
        choice: ChoiceFit,
        spec: ModelSpec,
        dataset: Dataset,
        shown: Impressions,
        examples: Examples,
        setting: Setting,
    ) -> None:
        super().__init__(choice.name, dataset, shown, examples, setting)
        self._positions = np.clip(shown.position[examples.places] + 1, 0, POSITIONS)
        signals, users = self._ranges()
        # Most rows are older than the periods, and have no match. It reaches this head through the choice head alone.
        signals.scale[[MATCH, HAS_EMBEDDING]] = 0
        base_logit = math.log((self._labels.sum() + 1) / (len(self._labels) - self._labels.sum() + 1))
        self.head = ClickHead(spec, signals, users, choice.head).to(setting.team.device)
        with torch.no_grad():
            self.head.of_user.bias[-1] = base_logit - self._all_logits(self._usable[-MOST_LEVELLING:]).mean()
        self._of_position = nn.Embedding(POSITIONS + 1, 1, _weight=torch.zeros(POSITIONS + 1, 1))
        # The lack of a match has an effect of its own too. The head would take that step for a trend, and carry it on.
        self._lacks_match = (self._signals[:, 0, MATCH] == 0).long().numpy()
        self._of_no_match = nn.Embedding(2, 1, padding_idx=0, _weight=torch.zeros(2, 1))
        self._trained.extend([self._of_position, self._of_no_match])

    def fitted(self, lengths: range, from_ms: int, until_ms: int) -> Fitted:
        return Fitted(self.head, self._calibrator(lengths, self.between(from_ms, until_ms)), gives_click_rates=True)

    def _losses(self, examples: Ints, logits: Tensor) -> Tensor:
        beside = self._of_position(self._tensor(self._positions[examples]))
        beside = beside + self._of_no_match(self._tensor(self._lacks_match[examples]))
        logits = logits + 5 * beside  # so that one weight learns as quickly as the head's many weights do together
        labels = self._tensor(self._labels[examples]).float()
        return functional.binary_cross_entropy_with_logits(logits[:, 0], labels, reduction="none")


def _without_histories(examples: Examples, featuriser: Featuriser) -> Examples:
    """The fallback learns from returning users' rows too. It must see them as it will see a new user's."""
    users, signals = examples.request["user_signals"].copy(), next(iter(examples.signals.values())).copy()
    users[:, featuriser.user_signals.places(Family.HISTORY)] = 0
    signals[..., [*featuriser.candidate_signals.places(*PERSONAL_FAMILIES), MATCH]] = 0
    return replace(examples, signals={FALLBACK: signals}, request=examples.request | {"user_signals": users})


def _pose_as_new(signals: Tensor, link_places: list[int]) -> None:
    """Some candidates lose their links and pass for unknown, so that the head learns to rank an item by its words."""
    is_new = ~kept(signals.shape[:2], NEW_SHARE, signals.device) & (signals[..., HAS_FEATURES] > 0)
    stays = torch.ones(signals.shape[-1], device=signals.device)
    stays[[*link_places, HAS_EMBEDDING]] = 0
    signals[is_new] *= stays


def _drop_features(inputs: Tensors, groups: dict[str, FeatureGroup]) -> None:
    """Prepares a head for requests that lack some values. Tokens go one by one, and a feature's numbers together."""
    for name, group in groups.items():
        if (tokens := inputs.get(f"{name}_tokens")) is not None:
            inputs[f"{name}_tokens"] = tokens * kept(tokens.shape, FEATURE_DROPOUT, tokens.device)
        if (numbers := inputs.get(f"{name}_numbers")) is not None:
            slots = [feature.number_slots for feature in group.features if feature.number_slots]
            widths = torch.tensor(slots, device=numbers.device)
            flags = kept((*numbers.shape[:-1], len(slots)), FEATURE_DROPOUT, numbers.device)
            inputs[f"{name}_numbers"] = numbers * flags.repeat_interleave(widths, dim=-1)
