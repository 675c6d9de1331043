"""A model version: an immutable folder, with a manifest of its format and checksums."""

import hashlib
import mmap
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from marsrank.arrays import Flags, Floats, Ints
from marsrank.errors import MarsrankError
from marsrank.ranker.model.signal_table import SIGNALS
from marsrank.ranker.routes import ROUTES, Route
from marsrank.versions import format2
from marsrank.versions.card import ModelCard

FORMAT = 3
MANIFEST = "manifest.json"
REPORT = "report.html"
ITEM_GRAPH, ITEM_IDS, ITEM_INDEX = "items.onnx", "item_ids.json", "items.usearch"


class ItemArrays(NamedTuple):
    """The training log's items. Row 0 of each array is an item that is not among them, and `ids[i]` has row i + 1."""

    embeddings: Floats
    known: Flags
    tokens: Ints
    numbers: Floats
    trend: Floats
    indexed: Ints  # the row of each key in ITEM_INDEX, if there is one
    age_ms: Ints  # since its first event, just after the end of the log; 0 if it has none


def head_path(folder: Path, route: Route) -> Path:
    return folder / f"{route}.onnx"


def user_graph_path(folder: Path, route: Route) -> Path:
    return folder / f"{route}.user.onnx"


def write_items(folder: Path, ids: list[str], arrays: ItemArrays) -> None:
    (folder / ITEM_IDS).write_bytes(orjson.dumps(ids))
    for name, array in arrays._asdict().items():
        np.save(folder / f"item_{name}.npy", array, allow_pickle=False)


def read_item_array(folder: Path, name: str) -> NDArray[Any]:
    """Mapped, so that workers share the pages."""
    return np.asarray(np.load(folder / f"item_{name}.npy", mmap_mode="r"))


def release_pages(array: Any) -> None:
    """Of an array from `read_items`. They leave this process's memory, and come back if they are read again."""
    if array.base is not None:
        array.base.base.madvise(mmap.MADV_DONTNEED)


def read_items(folder: Path) -> ItemArrays:
    arrays = {name: read_item_array(folder, name) for name in ItemArrays._fields[:-1]}
    has_ages = (folder / "item_age_ms.npy").exists()  # format 2 has none
    age_ms = read_item_array(folder, "age_ms") if has_ages else np.zeros(len(arrays["known"]), np.int64)
    return ItemArrays(**arrays, age_ms=age_ms)


def write_card(folder: Path, card: ModelCard) -> None:
    """Completes a folder that holds all other files."""
    (folder / "model.json").write_text(card.model_dump_json(indent=1), encoding="utf-8")
    checksums = {path.name: _sha256(path) for path in sorted(folder.iterdir()) if path.name not in (REPORT, MANIFEST)}
    manifest = {"format": FORMAT, "resolution_ms": card.featuriser.resolution_ms, "sha256": checksums}
    (folder / MANIFEST).write_bytes(orjson.dumps(manifest, option=orjson.OPT_INDENT_2))
    for path in folder.iterdir():
        path.chmod(0o644)
        with path.open("rb") as file:
            os.fsync(file.fileno())


def read_card(folder: Path) -> ModelCard:
    folder_format = verify_files(folder, ["model.json"])
    card = ModelCard.model_validate_json((folder / "model.json").read_bytes())
    if folder_format == 2:
        card.featuriser.signals = format2.signals(card.featuriser.reads_skips)
    if unknown := [name for name in card.featuriser.signals if name not in SIGNALS]:
        raise MarsrankError(
            f"{folder} reads signals that this marsrank cannot compute ({', '.join(unknown)}): "
            "upgrade it, or train the version again with this release"
        )
    return card


def verify_files(folder: Path, names: list[str] | None = None) -> int:
    """Checks some files, or all, against the manifest. Returns the folder's format."""
    try:
        manifest = orjson.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] not in range(1, FORMAT + 1):
            raise MarsrankError(
                f"{folder} has model format {manifest['format']}, and this marsrank reads up to {FORMAT}: upgrade it"
            )
        for name in names or sorted({*manifest["sha256"], *(head_path(folder, route).name for route in ROUTES)}):
            if _sha256(folder / name) != manifest["sha256"][name]:
                raise MarsrankError(f"{folder / name} is damaged: it does not match its checksum in {MANIFEST}")
        return int(manifest["format"])
    except OSError as error:
        raise MarsrankError(f"cannot read {error.filename}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise MarsrankError(f"{folder / MANIFEST} is not a marsrank manifest ({error!r})") from None


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
