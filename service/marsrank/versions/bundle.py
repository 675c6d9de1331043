"""A model version: an immutable folder, with a manifest of its format and checksums."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

from marsrank.arrays import Floats, Ints
from marsrank.errors import MarsrankError
from marsrank.ranker.features import Encoded
from marsrank.ranker.routes import ROUTES, Route
from marsrank.versions.card import ModelCard

FORMAT = 1
MANIFEST = "manifest.json"
REPORT = "report.html"
ITEM_ARRAYS = ("item_index", "item_tokens", "item_numbers", "item_trend")


@dataclass(frozen=True)
class Items:
    """The training log's items. Row 0 of each array is an item that is not among them; `ids[i]` has row i + 1."""

    ids: list[str]
    index: Ints  # its embedding, or 0 if training never saw it chosen or shown
    features: Encoded
    trend: Floats  # its state at the end of the log


@dataclass(frozen=True)
class Bundle:
    folder: Path
    card: ModelCard
    items: Items

    @property
    def version(self) -> str:
        return self.folder.name


def graph_path(folder: Path, route: Route) -> Path:
    return folder / f"{route}.onnx"


def write_bundle(folder: Path, card: ModelCard, items: Items) -> None:
    """Completes a folder that already holds the graphs."""
    (folder / "model.json").write_text(card.model_dump_json(indent=1), encoding="utf-8")
    (folder / "item_ids.json").write_bytes(orjson.dumps(items.ids))
    for name, array in zip(ITEM_ARRAYS, (items.index, *items.features, items.trend), strict=True):
        np.save(folder / f"{name}.npy", array, allow_pickle=False)
    checksums = {path.name: _sha256(path) for path in sorted(folder.iterdir()) if path.name != REPORT}
    manifest = {"format": FORMAT, "resolution_ms": card.featuriser.resolution_ms, "sha256": checksums}
    (folder / MANIFEST).write_bytes(orjson.dumps(manifest, option=orjson.OPT_INDENT_2))
    for path in folder.iterdir():
        path.chmod(0o644)
        with path.open("rb") as file:
            os.fsync(file.fileno())


def read_card(folder: Path) -> ModelCard:
    verify_files(folder, ["model.json"])
    return ModelCard.model_validate_json((folder / "model.json").read_bytes())


def read_bundle(folder: Path) -> Bundle:
    verify_files(folder)
    # Mapped, so that workers share the pages.
    index, tokens, numbers, trend = (np.asarray(np.load(folder / f"{n}.npy", mmap_mode="r")) for n in ITEM_ARRAYS)
    ids = orjson.loads((folder / "item_ids.json").read_bytes())
    return Bundle(folder, read_card(folder), Items(ids, index, Encoded(tokens, numbers), trend))


def verify_files(folder: Path, names: list[str] | None = None) -> None:
    try:
        manifest = orjson.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] != FORMAT:
            raise MarsrankError(
                f"{folder} has model format {manifest['format']}, and this marsrank reads format {FORMAT}: upgrade it"
            )
        for name in names or sorted({*manifest["sha256"], *(graph_path(folder, route).name for route in ROUTES)}):
            if _sha256(folder / name) != manifest["sha256"][name]:
                raise MarsrankError(f"{folder / name} is damaged: it does not match its checksum in {MANIFEST}")
    except OSError as error:
        raise MarsrankError(f"cannot read {error.filename}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise MarsrankError(f"{folder / MANIFEST} is not a marsrank manifest ({error!r})") from None


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
