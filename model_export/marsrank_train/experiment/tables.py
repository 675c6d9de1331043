"""An experiment's results, as the terminal and the report both give them."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from marsrank.evaluation.sample import tier_group
from marsrank.evaluation.tables import INTERVALS, TextTable, figure
from marsrank.ranker.routes import TIERS
from marsrank.versions.quality import ALL, NDCG, WARM
from marsrank_train.experiment.plan import Variant
from marsrank_train.experiment.runs import Run, lead, mean_gain
from marsrank_train.models.backbones import MARS_SUFFIX


@dataclass(frozen=True)
class Results:
    variants: list[Variant]
    runs: dict[str, list[Run]]  # by variant, in the order of the seeds

    @cached_property
    def first(self) -> Run:
        return self.runs[self.variants[0].name][0]

    @cached_property
    def seeds(self) -> int:
        return len(self.runs[self.best])

    @cached_property
    def warnings(self) -> list[str]:
        luck = "With one seed, the intervals leave out the luck of training. Add seeds before you trust a small lead."
        return self.first.quality.warnings + [luck] * (self.seeds == 1)

    @cached_property
    def group(self) -> str:
        """Variants differ in how they read a history, so users with none say nothing about them."""
        return WARM if WARM in self.first.gains else ALL

    @cached_property
    def best(self) -> str:
        return self._best_of(list(self.runs))

    def conclusion(self) -> str:
        value = abs(mean_gain(self.runs[self.best], self.group))
        text = f"The best variant is {self.best}, with {self.first.measure} {figure(value)}."
        others = [name for name in self.runs if name != self.best]
        level = [name for name in others if not lead(self.runs[name], self.runs[self.best], self.group).clearly_below]
        if level:
            return f"{text} These are not clearly worse: {', '.join(level)}."
        return f"{text} Every other variant is clearly worse." if others else text

    def tables(self) -> list[TextTable]:
        studies = dict.fromkeys(variant.study for variant in self.variants)
        return [*map(self._study, studies), *([self._mars()] if self.with_and_without_mars() else [])]

    def with_and_without_mars(self) -> dict[str, tuple[list[Run], list[Run]]]:
        return {
            name: (self.runs[name + MARS_SUFFIX], runs)
            for name, runs in self.runs.items()
            if name + MARS_SUFFIX in self.runs
        }

    def _best_of(self, names: list[str]) -> str:
        return max(names, key=lambda name: mean_gain(self.runs[name], self.group))

    def _study(self, study: str) -> TextTable:
        names = [variant.name for variant in self.variants if variant.study == study]
        best, rows = self._best_of(names), []
        for name in sorted(names, key=lambda name: -mean_gain(self.runs[name], self.group)):
            runs = self.runs[name]
            against = "best" if name == best else str(lead(runs, self.runs[best], self.group))
            rows.append([name, figure(abs(mean_gain(runs, self.group))), against, *self._others(runs).values()])
        header = ["variant", self.first.measure, f"lead over {best}", *self._others([self.first])]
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
