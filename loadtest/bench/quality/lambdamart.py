"""LightGBM's LambdaMART over live counts and links: what a good team builds by hand."""

from collections.abc import Iterator

import lightgbm
import numpy as np
from scipy import sparse

from loadtest.bench.quality.live import HISTORY, TREND_HALF_LIVES_DAYS, LiveCounts, history_weights
from loadtest.bench.quality.protocol import TOP, Answers, Request, Split, best

EACH_SOURCE, NEGATIVES = 150, 80
EXAMPLES, NEWEST_SHARE = 50_000, 0.3
SETTINGS = {
    "objective": "lambdarank",
    "metric": "ndcg",
    "eval_at": [TOP],
    "learning_rate": 0.07,
    "num_leaves": 31,
    "min_data_in_leaf": 200,
    "feature_fraction": 0.7,
    "lambda_l2": 10,
    "num_threads": 1,
    "seed": 0,
    "verbose": -1,
}


class Featuriser:
    def __init__(self, split: Split) -> None:
        self.split, self.live = split, LiveCounts(split)
        codes: dict[str, int] = {}
        cells = [(item, codes.setdefault(c, len(codes))) for item, own in enumerate(split.categories) for c in own]
        shares = [1 / len(split.categories[item]) for item, _ in cells]
        where = tuple(np.array(cells, int).reshape(-1, 2).T)
        self.categories = sparse.csr_array((shares, where), shape=(len(split.item_ids), len(codes) + 1))
        self.category_rows = self.categories.toarray()

    def shortlist(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        """The candidates, and their inputs."""
        split, live = self.split, self.live
        live.advance(request.known, request.at_s)
        events = split.past(request)[::-1]
        had, ages_s = split.item[events], request.at_s - split.time_s[events]
        past, weights = had[:HISTORY], history_weights(ages_s[:HISTORY])

        allowed = split.allowed(request)
        near = live.near(past, weights)
        recently_near = live.near(past, weights[:1], recent=True)
        follows = live.follows(past[:3], weights[:2, :3])
        closest = best(near[0], allowed & (near[0] > 0), TOP)
        second_hop = live.near(closest, near[:1, closest])
        shares = weights[[0, -1]] / weights[[0, -1]].sum(axis=1, keepdims=True)
        category = (self.categories @ (shares @ self.category_rows[past]).T).T
        times_had = np.bincount(had, minlength=len(allowed))
        trending = live.trend[TREND_HALF_LIVES_DAYS.index(14.0)]
        sources = (near[0], recently_near[0], times_had, trending, category[0] * trending)
        items = np.unique(np.concatenate([best(one, allowed & (one > 0), EACH_SOURCE) for one in sources]))

        last_had = np.full((2, len(allowed)), np.nan)
        last_had[:, had[::-1]] = ages_s[::-1], np.arange(len(had))[::-1]
        links = np.vstack([part[:, items] for part in (near, recently_near, follows, second_hop)])
        of_user = np.array([len(had), ages_s[0], ages_s[-1], (times_had > 0).sum() / len(had)])
        inputs = [
            links,
            links[[0, 1, 6]] / (links[[0, 1, 6]].max(axis=1, keepdims=True) + 1e-12),
            category[:, items],
            times_had[items],
            last_had[:, items],
            live.trend[:, items] / (live.trend.sum(axis=1, keepdims=True) + 1),
            live.counts[items],
            request.at_s - live.first_s[items],
            request.at_s - live.last_s[items],
            np.repeat(of_user[:, None], len(items), axis=1),
        ]
        return items, np.vstack(inputs).T.astype(np.float32)


def training_requests(split: Split, random: np.random.Generator) -> list[Request]:
    events = np.arange(int(split.trained * (1 - NEWEST_SHARE)), split.trained)
    first_s = np.array([split.time_s[own[0]] for own in split.events_of_user])
    events = events[split.time_s[events] > first_s[split.user[events]]]
    events = np.sort(random.permutation(events)[:EXAMPLES])
    known = np.searchsorted(split.time_s, split.time_s[events])
    return list(map(Request, split.user[events], split.time_s[events], split.item[events], known))


def train(featuriser: Featuriser) -> lightgbm.Booster:
    """Each positive that the shortlist holds is ranked among negatives from it. The newest tenth stops training."""
    random, groups = np.random.default_rng(0), []
    for request in training_requests(featuriser.split, random):
        items, inputs = featuriser.shortlist(request)
        if (chosen := items == request.positive).any():
            negatives = random.permutation(np.flatnonzero(~chosen))[:NEGATIVES]
            rows = random.permutation(np.append(negatives, np.flatnonzero(chosen)))
            groups.append((inputs[rows], chosen[rows]))

    def dataset(part: list[tuple[np.ndarray, np.ndarray]]) -> lightgbm.Dataset:
        inputs, labels = zip(*part, strict=True)
        return lightgbm.Dataset(np.concatenate(inputs), np.concatenate(labels), group=list(map(len, labels)))

    older, newer = groups[: len(groups) * 9 // 10], groups[len(groups) * 9 // 10 :]
    stop = lightgbm.early_stopping(40, verbose=False)
    return lightgbm.train(SETTINGS, dataset(older), 500, valid_sets=[dataset(newer)], callbacks=[stop])


def rankers(split: Split) -> Iterator[tuple[str, Answers]]:
    featuriser = Featuriser(split)
    model = train(featuriser)

    def answer(request: Request) -> np.ndarray:
        items, inputs = featuriser.shortlist(request)
        return items[np.argsort(-model.predict(inputs, num_threads=1), kind="stable")[:TOP]]

    yield "LambdaMART", map(answer, split.requests)
