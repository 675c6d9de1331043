"""A generated shop of 10,000 items, models trained on it, and users whose histories have exact lengths."""

import random
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from loadtest.bench.measuring import ON_SERVER_CORE
from loadtest.client import encode
from marsrank.ranker.routes import ROUTES
from marsrank.versions.pointer import Versions
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Dataset
from marsrank_train.generated.shop import GeneratedLog
from marsrank_train.models.network import FALLBACK, Network
from marsrank_train.pipeline import write_version
from marsrank_train.training.team import join_team
from marsrank_train.training.workshop import TrainingRun
from tests.running import RunningService, marsrank
from tests.shops import DAY, generate, timeline_of

ITEMS = 10_000
USERS = 1000
SIZES = ((8, 20), (8, 100), (50, 100), (50, 500))


def size_name(size: tuple[int, int]) -> str:
    return f"{size[0]}×{size[1]}"


@dataclass
class World:
    folder: Path
    lengths: Iterable[int] = (8, 50)

    def __post_init__(self) -> None:
        now, chance = int(time.time()), random.Random(0)
        self.shop = generate(until=now, users=3000, items=ITEMS)
        self.histories = {
            f"h{length}-{user}": sorted(
                (now - chance.randrange(60 * DAY), f"i{chance.randrange(ITEMS)}") for _ in range(length)
            )
            for length in self.lengths
            for user in range(USERS)
        }

    def train(self, name: str | None = None) -> tuple[Path, Network]:
        """One model on both routes, or the defaults. Returns the models folder and the sparse route's network."""
        config = TrainConfig(epochs=1, final_epochs=1).changed(sparse_model=name, dense_model=name)
        if name:
            # With one route there is one calibrator, as in the peers' one graph.
            config = config.changed(dense_from=1000)
        versions = Versions(self.folder / (name or "default"))
        with join_team("cpu") as team, versions.staging() as staged:
            workshop = TrainingRun(Dataset(timeline_of(self.shop, config), config), config, team)
            fits = dict(
                workshop.fit([(model, config) for model in (FALLBACK, config.sparse_model, config.dense_model)])
            )
            write_version(staged, workshop, {route: fits[number] for number, route in enumerate(ROUTES)}, config)
            versions.add(staged)
        return versions.folder, fits[1].final

    def load(self, store: str) -> None:
        rows = [
            {"user_id": user, "item_id": item, "timestamp": at}
            for user, past in self.histories.items()
            for at, item in past
        ]
        events, items = GeneratedLog(self.shop.events + rows, self.shop.items).write(self.folder)
        marsrank("import", events, "--items", items, store=store)


def serve(models: Path, store: str, **settings: object) -> RunningService:
    return RunningService(prefix=ON_SERVER_CORE, models=models, store=store, **settings)


def bodies(
    length: int, candidates: int, count: int = 1000, items: int = ITEMS, **fields: object
) -> list[dict[str, object]]:
    chance = random.Random(candidates)
    return [
        {
            "user_id": f"h{length}-{user % USERS}",
            "items": [f"i{n}" for n in chance.sample(range(items), candidates)],
            **fields,
        }
        for user in range(count)
    ]


def requests(length: int, candidates: int, path: str = "/v1/score", count: int = 1000, **fields: object) -> list[bytes]:
    return [encode(path, body) for body in bodies(length, candidates, count, **fields)]
