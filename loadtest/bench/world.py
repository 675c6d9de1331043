"""A shop to measure on: its files, models that are barely trained on it, and requests. Weights do not affect speed."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from loadtest.bench.logs import USERS_OF_A_LENGTH, write_events, write_items
from loadtest.bench.servers import CURRENT, Release
from loadtest.client import encode

ITEMS = 10_000
LENGTHS = (8, 25, 50)
# History × candidates.
Size = tuple[int, int]
SIZES: tuple[Size, ...] = ((8, 20), (8, 100), (25, 250), (50, 500), (50, 5000))

VALIDATED_EVENTS = 1000
TRAINING = "max_steps = 1\nfinal_epochs = 0\n"


def size_name(size: Size) -> str:
    return f"{size[0]}×{size[1]}"


@dataclass(frozen=True)
class World:
    """What a folder already holds is not made again."""

    folder: Path
    events: Path  # for the store
    training_events: Path
    items: Path
    validation_share: float = 0.01

    @classmethod
    def generated(cls, folder: Path, items: int = ITEMS) -> Self:
        """The store's log is long enough to fill the links of the popular items, whose cost grows with that. The
        training log is little more than one event for each item."""
        folder /= f"{items}-items"
        folder.mkdir(exist_ok=True)
        stored, trained = 500_000 + 2 * items, items + 3 * VALIDATED_EVENTS
        return cls(
            folder,
            write_events(folder / "events.csv", stored, stored // 15, items, LENGTHS),
            write_events(folder / "training.csv", trained, trained // 15, items),
            write_items(folder / "items.csv", items, described=True),
            validation_share=VALIDATED_EVENTS / trained,
        )

    @classmethod
    def of_split(cls, folder: Path, split: Path) -> Self:
        (folder / split.name).mkdir(exist_ok=True)
        return cls(folder / split.name, split / "train.csv.gz", split / "train.csv.gz", split / "items.csv.gz")

    def models(self, release: Release = CURRENT, model: str | None = None) -> Path:
        """With one model on both warm routes, or the defaults."""
        out = self.folder / f"{release.name}-{model or 'default'}"
        if not (out / "active.json").exists():
            settings = TRAINING + f"validation_share = {self.validation_share}\n"
            if model:
                settings += f'sparse_model = "{model}"\ndense_model = "{model}"\n'
            (config := self.folder / "config.toml").write_text(settings)
            release.run("train", self.training_events, "--items", self.items, "--out", out, "--config", config)
        return out

    def load(self, store: str, release: Release = CURRENT, namespace: str = "marsrank") -> None:
        release.run("import", self.events, "--items", self.items, "--store", store, "--namespace", namespace)


def bodies(length: int, candidates: int, items: int = ITEMS, **fields: object) -> list[dict[str, Any]]:
    """Of users with so many events, each with candidates of its own from the whole catalogue."""
    chance, count = random.Random(candidates), min(USERS_OF_A_LENGTH, 500_000 // max(candidates, 1))
    made = [{"user_id": f"h{length}-{user}", **fields} for user in range(count)]
    for body in made if candidates else ():
        body["items"] = [f"i{number:07}" for number in chance.sample(range(items), candidates)]
    return made


def requests(length: int, candidates: int, path: str = "/v1/score", **fields: Any) -> list[bytes]:
    return [encode(path, body) for body in bodies(length, candidates, **fields)]
