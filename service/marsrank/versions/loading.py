"""Opens a model folder of any format, and builds a ranker from it."""

import filecmp
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import orjson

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
    item_ids: list[str]  # the training log's
    model: Callable[[Catalog, Ints], Model]  # takes the catalogue rows of `item_ids`

    def ranker(self, catalog: Catalog, rows: Ints, dense_from: int | None = None) -> CoreRanker:
        """`rows` is what `catalog.add(item_ids)` gave."""
        model = self.model(catalog, rows)
        model.dense_from = dense_from or model.dense_from
        return CoreRanker(model, catalog)


def open_version(folder: Path) -> Version:
    is_format_1, card = verify_files(folder) == 1, read_card(folder)
    model = _open_format_1(folder) if is_format_1 else _open_graph_model(folder, card)
    return Version(folder.name, card, read_ids(folder / bundle.ITEM_IDS), model)


def load_ranker(folder: Path, catalog: Catalog | None = None, dense_from: int | None = None) -> CoreRanker:
    """A ranker that is ready to answer. With no catalogue, it knows only what the training log held."""
    version, catalog = open_version(folder), Catalog() if catalog is None else catalog
    ranker = version.ranker(catalog, catalog.add(version.item_ids), dense_from)
    for _ in ranker.warm_up():
        pass
    return ranker


def read_ids(path: Path) -> list[str]:
    """Parses a JSON array of texts in pieces, since one long call would keep the interpreter from other threads."""
    ids: list[str] = []
    for piece in _SOME_JSON_TEXTS.finditer(path.read_bytes()):
        ids += orjson.loads(b"[%b]" % piece[0].removesuffix(b","))
    return ids


def _open_graph_model(folder: Path, card: ModelCard) -> Callable[[Catalog, Ints], Model]:
    items = bundle.read_items(folder)
    trained = Trained(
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
    return partial(GraphModel, trained)


def _open_format_1(folder: Path) -> Callable[[Catalog, Ints], Model]:
    card = format1.Format1Card.model_validate_json((folder / "model.json").read_bytes())
    embeddings, tokens, numbers, trend = (
        bundle.read_item_array(folder, name) for name in ("index", "tokens", "numbers", "trend")
    )
    trained = format1.TrainedItems(embeddings, Encoded(tokens, numbers), trend, trend[:, :RATES].sum(axis=0))
    graphs = {route: Graph(folder / f"{route}.onnx") for route in ROUTES}
    return partial(format1.Format1Model, folder.name, card, trained, graphs)
