"""Opens a model folder of any format, and builds a ranker from it."""

import filecmp
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import orjson
from numpy.typing import NDArray

from marsrank.arrays import Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.trend import RATES
from marsrank.ranker.model import format1
from marsrank.ranker.model.features import Encoded
from marsrank.ranker.model.graph_model import GraphModel, Trained
from marsrank.ranker.model.model import Model
from marsrank.ranker.model.neighbours import Index
from marsrank.ranker.ranker import CoreRanker
from marsrank.ranker.routes import ROUTES
from marsrank.versions import bundle
from marsrank.versions.bundle import read_card, verify_files
from marsrank.versions.card import ModelCard
from marsrank.versions.graph import Graph

_SOME_JSON_TEXTS = re.compile(rb'(?:"(?:[^"\\]++|\\.)*+",?){1,4096}')


@dataclass(frozen=True)
class Version:
    """A verified folder with all of its files open. Opening one touches no shared state, so a thread may do it."""

    name: str
    card: ModelCard
    ids_json: bytes  # of the training log's items; as texts they would take six times the memory
    model: Callable[[Catalog, Ints], Model]  # takes the catalogue rows of `item_ids`
    mapped: Sequence[NDArray[Any]] = ()  # arrays that a model reads whole as it starts, and then seldom

    @property
    def item_ids(self) -> Iterator[str]:
        """Parsed in pieces, since one long call would keep the interpreter from requests."""
        for piece in _SOME_JSON_TEXTS.finditer(self.ids_json):
            yield from orjson.loads(b"[%b]" % piece[0].removesuffix(b","))

    def ranker(self, catalog: Catalog, dense_from: int | None = None) -> CoreRanker:
        model = self.model(catalog, catalog.add(orjson.loads(self.ids_json)))
        model.dense_from = dense_from or model.dense_from
        return CoreRanker(model, catalog)

    def warm_up(self, ranker: CoreRanker, is_alone: bool = True) -> Iterator[None]:
        yield from ranker.warm_up(is_alone)
        for array in self.mapped:
            bundle.release_pages(array)


def open_version(folder: Path, is_verified: bool = False) -> Version:
    is_format_1, card = verify_files(folder, ["model.json"] if is_verified else None) == 1, read_card(folder)
    ids_json = (folder / bundle.ITEM_IDS).read_bytes()
    if is_format_1:
        return Version(folder.name, card, ids_json, _open_format_1(folder))
    trained = _open_trained(folder, card)
    mapped = trained.embeddings, trained.trend, trained.age_ms, *trained.features
    return Version(folder.name, card, ids_json, partial(GraphModel, trained), mapped)


def load_ranker(folder: Path, catalog: Catalog | None = None, dense_from: int | None = None) -> CoreRanker:
    """A ranker that is ready to answer. With no catalogue, it knows only what the training log held."""
    version = open_version(folder)
    ranker = version.ranker(Catalog() if catalog is None else catalog, dense_from)
    for _ in version.warm_up(ranker):
        pass
    return ranker


def _open_trained(folder: Path, card: ModelCard) -> Trained:
    items = bundle.read_items(folder)
    return Trained(
        version=folder.name,
        dense_from=card.dense_from,
        trained_until_ms=card.trained_until_ms,
        architectures={route: one.model for route, one in card.routes.items()},
        featuriser=card.featuriser,
        item_graph=Graph(folder / bundle.ITEM_GRAPH),
        user_graphs={route: Graph(bundle.user_graph_path(folder, route)) for route in ROUTES},
        heads={route: Graph(bundle.head_path(folder, route)) for route in ROUTES},
        embeddings=items.embeddings,
        known=items.known,
        features=Encoded(items.tokens, items.numbers),
        trend=items.trend,
        age_ms=items.age_ms,
        item_index=Index.restore(folder / bundle.ITEM_INDEX, view=True) if len(items.indexed) else None,
        indexed=items.indexed,
        has_one_warm_model=all(
            filecmp.cmp(path(folder, "sparse"), path(folder, "dense"), shallow=False)
            for path in (bundle.user_graph_path, bundle.head_path)
        ),
    )


def _open_format_1(folder: Path) -> Callable[[Catalog, Ints], Model]:
    card = format1.Format1Card.model_validate_json((folder / "model.json").read_bytes())
    embeddings, tokens, numbers, trend = (
        bundle.read_item_array(folder, name) for name in ("index", "tokens", "numbers", "trend")
    )
    trained = format1.TrainedItems(embeddings, Encoded(tokens, numbers), trend, trend[:, :RATES].sum(axis=0))
    graphs = {route: Graph(folder / f"{route}.onnx") for route in ROUTES}
    return partial(format1.Format1Model, folder.name, card, trained, graphs)
