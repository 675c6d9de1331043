"""What a report shows of one model, as plain data: an experiment stores it between runs."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from marsrank.ranker.routes import TIERS
from marsrank.versions.card import TierMetrics
from marsrank_train.evaluation import correlation
from marsrank_train.evaluation.metrics import Scored, calibration_error, reliability
from marsrank_train.evaluation.summary import tier_of
from marsrank_train.evaluation.users import Decays
from marsrank_train.models.network import Network

RATE_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


class Calibration(BaseModel):
    name: str
    rows: int
    error: float
    scores: list[float]
    observed: list[float]

    @classmethod
    def of(cls, name: str, rows: Scored) -> "Calibration":
        bins = reliability(rows)
        scores, observed = [part["score"] for part in bins], [part["observed"] for part in bins]
        return cls(name=name, rows=len(rows), error=calibration_error(rows) or 0.0, scores=scores, observed=observed)


class DecayFindings(BaseModel):
    name: str
    rate_quantiles: list[list[float]]  # [K, RATE_LEVELS]
    mixing: list[float]  # [K], the mean over users
    mixing_by_tier: dict[str, list[float]]

    @classmethod
    def of(cls, name: str, users: Decays) -> "DecayFindings":
        tier = tier_of(users.history_length)
        return cls(
            name=name,
            rate_quantiles=np.quantile(users.rates, RATE_LEVELS, axis=0).T.tolist(),
            mixing=users.mixing.mean(axis=0).tolist(),
            mixing_by_tier={
                TIERS[number]: users.mixing[tier == number].mean(axis=0).tolist() for number in np.unique(tier)
            },
        )


class HeatMap(BaseModel):
    name: str
    categories: list[str]
    grid: list[list[float]]
    pearson: float | None = None  # with the data's own


class Findings(BaseModel):
    metrics: list[TierMetrics]
    calibration: list[Calibration]
    decays: list[DecayFindings]
    heat_maps: list[HeatMap]  # the data's own comes first


def heat_maps(pairs: correlation.Pairs | None, networks: Sequence[Network]) -> list[HeatMap]:
    if pairs is None:
        return []
    own = correlation.in_data(pairs)
    maps = [HeatMap(name="the data", categories=pairs.categories, grid=own.tolist())]
    for network in networks:
        if (grid := correlation.learned(network, pairs)) is not None:
            agreement = correlation.pearson(own, grid)
            maps.append(HeatMap(name=network.name, categories=pairs.categories, grid=grid.tolist(), pearson=agreement))
    return maps
