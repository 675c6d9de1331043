"""An experiment's results, as the terminal and the report both give them."""

import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

from marsrank.evaluation.sample import tier_group
from marsrank.evaluation.tables import INTERVALS, TextTable, figure, warnings_of
from marsrank.evaluation.verdicts import status_of
from marsrank.ranker.routes import TIERS
from marsrank.versions.quality import ALL, NDCG, WARM
from marsrank_train.config import TrainConfig
from marsrank_train.experiment.plan import Variant
from marsrank_train.experiment.runs import Run, lead, mean_gain
from marsrank_train.experiment.settings import settings_file, toml_lines
from marsrank_train.models.backbones import MARS_SUFFIX

BEST, LEVEL, WORSE, UNTOLD = "best", "not clearly worse", "clearly worse", "too few rows"


@dataclass(frozen=True)
class Results:
    variants: list[Variant]
    runs: dict[str, list[Run]]  # by variant, in the order of the seeds
    config: TrainConfig  # what `train` would use, given the same options
    settings_path: Path

    @cached_property
    def first(self) -> Run:
        return self.runs[self.variants[0].name][0]

    @cached_property
    def seeds(self) -> int:
        return len(self.runs[self.best])

    @cached_property
    def warnings(self) -> list[str]:
        luck = "With one seed, the intervals leave out the luck of training. Add seeds before you trust a small lead."
        subject = f"Even the best variant, {self.best},"
        if 0 < len(self._refused) < self.seeds:
            subject = f"With {len(self._refused)} of {self.seeds} seeds, even the best variant, {self.best},"
        quality = (self._refused or self.runs[self.best])[0].quality
        return warnings_of(quality, subject) + [luck] * (self.seeds == 1)

    @cached_property
    def _refused(self) -> list[Run]:
        return [run for run in self.runs[self.best] if run.quality.refusal]

    @cached_property
    def group(self) -> str:
        """Variants differ in how they read a history, so users with none say nothing about them."""
        return WARM if WARM in self.first.gains else ALL

    @cached_property
    def best(self) -> str:
        return max(self.runs, key=self._gain)

    @cached_property
    def best_settings(self) -> list[str]:
        return settings_file(next(one for one in self.variants if one.name == self.best).config(self.config))

    @cached_property
    def standings(self) -> dict[str, str]:
        """Beside the best of all, by the rule of the verdicts. The conclusion and every table read this."""
        rows = self.first.gains[self.group].rows
        words = {"worse": WORSE, "too_little": UNTOLD}
        return {
            name: words.get(status_of(sum(rows), len(rows), lead(runs, self.runs[self.best], self.group)), LEVEL)
            for name, runs in self.runs.items()
        } | {self.best: BEST}

    def conclusion(self) -> list[str]:
        text = f"The best variant is {self.best}, with {self.first.measure} {figure(abs(self._gain(self.best)))}"
        text += ", but a plain list beats it." if len(self._refused) == self.seeds else "."
        if UNTOLD in self.standings.values():
            text += " There are too few rows to tell it from the others."
        elif level := [name for name, standing in self.standings.items() if standing == LEVEL]:
            text += f" These are {LEVEL}: {', '.join(level)}."
        elif WORSE in self.standings.values():
            text += f" Every other variant is {WORSE}."
        if unchanged := next((one.name for one in self.variants if one.config(self.config) == self.config), None):
            text += f" With no change, `train` gives {unchanged}."
        option = f"--config {shlex.quote(str(self.settings_path))}"
        return [
            text,
            f"To train {self.best}, give `marsrank train` the same log and `{option}`, in place of any --model."
            f" That file holds: {', '.join(self.best_settings)}",
        ]

    def tables(self) -> list[TextTable]:
        studies = dict.fromkeys(variant.study for variant in self.variants)
        return [*map(self._study, studies), *([self._mars()] if self.with_and_without_mars() else [])]

    def with_and_without_mars(self) -> dict[str, tuple[list[Run], list[Run]]]:
        return {
            name: (self.runs[name + MARS_SUFFIX], runs)
            for name, runs in self.runs.items()
            if name + MARS_SUFFIX in self.runs
        }

    def _gain(self, name: str) -> float:
        return mean_gain(self.runs[name], self.group)

    def _study(self, study: str) -> TextTable:
        variants, rows = [variant for variant in self.variants if variant.study == study], []
        for variant in sorted(variants, key=lambda variant: -self._gain(variant.name)):
            name, runs = variant.name, self.runs[variant.name]
            against = "-" if name == self.best else str(lead(runs, self.runs[self.best], self.group))
            figures = [figure(abs(self._gain(name))), against, self.standings[name], *self._others(runs).values()]
            rows.append([name, *figures, ", ".join([variant.model, *toml_lines(variant.changes)])])
        leads = [f"lead over {self.best}", "standing"]
        header = ["variant", self.first.measure, *leads, *self._others([self.first]), "settings"]
        seeds = "One seed" if self.seeds == 1 else f"Means over {self.seeds} seeds"
        note = f"{seeds}, for the group “{self.group}”. {INTERVALS}"
        return TextTable(f"Study: {study}", note, header, rows)

    def _others(self, runs: list[Run]) -> dict[str, str]:
        if self.first.measure == NDCG:
            top = [row.model for run in runs for row in run.quality.top if row.group == self.group]
            coverage = fmean(one.coverage for one in top)
            return {"hit rate": _mean([one.hit_rate for one in top]), "coverage": f"{coverage:.1%}"}
        clicks = [row.model for run in runs for row in run.quality.clicks if row.group == self.group]
        return {"slate NDCG": _mean([one.slate_ndcg for one in clicks]), "AUC": _mean([one.auc for one in clicks])}

    def _mars(self) -> TextTable:
        pairs = self.with_and_without_mars()
        groups = [group for group in (self.group, *map(tier_group, TIERS[1:])) if group in self.first.gains]
        rows = [[group, *(str(lead(*pair, group)) for pair in pairs.values())] for group in groups]
        note = f"The lead in {self.first.measure} of each backbone with MARS over the same without. {INTERVALS}"
        return TextTable("What MARS adds", note, ["group", *pairs], rows)


def _mean(values: list[float | None]) -> str:
    known = [value for value in values if value is not None]
    return figure(fmean(known) if known else None)
