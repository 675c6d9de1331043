"""What an experiment keeps of each run, and how two variants' runs are compared."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from pydantic import BaseModel

from marsrank.evaluation.assessment import Assessment, Findings
from marsrank.evaluation.correlation import HeatMap
from marsrank.evaluation.metrics import paired, paired_totals
from marsrank.versions.quality import Difference, Quality


class Gains(BaseModel):
    """One group's results, for each user in it. Every run of an experiment has the same users, in the same order."""

    totals: list[float]  # of NDCG, or of log loss negated
    rows: list[int]

    @property
    def mean(self) -> float:
        return sum(self.totals) / sum(self.rows)


class Run(BaseModel):
    measure: str
    gains: dict[str, Gains]
    quality: Quality
    findings: Findings
    heat_maps: list[HeatMap]

    @classmethod
    def of(cls, assessment: Assessment, heat_maps: list[HeatMap]) -> "Run":
        measure, results = assessment.measurement.deciding()
        by_row, gains = results.gains(0), {}
        for group, flags in results.groups.items():
            _, user, rows = np.unique(results.users[flags], return_inverse=True, return_counts=True)
            gains[group] = Gains(totals=np.bincount(user, by_row[flags]).tolist(), rows=rows.tolist())
        return cls(
            measure=measure, gains=gains, quality=assessment.quality, findings=assessment.findings, heat_maps=heat_maps
        )


def mean_gain(runs: Sequence[Run], group: str) -> float:
    return fmean(run.gains[group].mean for run in runs)


def lead(runs: Sequence[Run], rivals: Sequence[Run], group: str) -> Difference:
    """Pairs runs by seed and rows by user. The interval covers which users were drawn, and the luck of training."""
    ours, theirs = (np.array([run.gains[group].totals for run in side]) for side in (runs, rivals))
    rows = np.array(runs[0].gains[group].rows)
    of_users = paired_totals((ours - theirs).mean(axis=0), rows)
    of_seeds = paired((ours - theirs).sum(axis=1) / rows.sum(), np.arange(len(runs)))
    margin = None if of_users.margin is None else float(np.hypot(of_users.margin, of_seeds.margin or 0))
    return Difference(mean=of_users.mean, margin=margin)
