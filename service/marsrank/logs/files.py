"""Finds a user's files, and copies each to a plain name: unpacked and, if it is text, in UTF-8 with Unix line ends."""

import bz2
import gzip
import io
import json
import lzma
import re
import shutil
import sys
import zlib
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from marsrank.errors import MarsrankError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd  # DuckDB's own zstd reader takes a file that is cut off for a whole one

STANDARD_INPUT = Path("-")
CHUNK = 1 << 20
# Formats are told by their first bytes, since names such as ratings.dat or part-00000 say nothing.
COMPRESSED: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
    rb"BZh\d": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
REFUSED = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a zip archive or a workbook; unpack it, or save it as CSV",
    rb"(?s).{257}ustar[\0 ]": "a tar archive; unpack it with `tar -xf`, and give the file or the folder that comes out",
    rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18|\xff\x06\0\0sNaPpY": "packed with 7-Zip, RAR, LZ4 or Snappy; unpack it",
    rb"ARROW1\0|FEA1|\xff\xff\xff\xff": "an Arrow (Feather) file; save it as Parquet, or pass the table in Python",
    rb"Obj\x01|ORC[^ -~]": "an Avro or ORC file; save it as Parquet",
    rb"(?s)SQLite format 3\0|.{8}DUCK[^ -~]": "a database; export its table as CSV or Parquet",
}
EXPORT_THE_TABLE = "export its current rows as plain Parquet with the engine that wrote it, and give that"


def list_files(path: Path, without: Path | None) -> list[Path]:
    if path != STANDARD_INPUT and not path.exists():
        raise MarsrankError(f"{path}: no such file or folder")
    if path == STANDARD_INPUT or not path.is_dir():
        return [path]
    other = without.resolve() if without else None
    files = [
        file
        for file in sorted(path.rglob("*"))
        # Spark and Hadoop leave _SUCCESS and .crc files beside their output.
        if not any(part.startswith((".", "_")) and "=" not in part for part in file.relative_to(path).parts)
        and not file.is_dir()
        and other not in (file.resolve(), *file.resolve().parents)
    ]
    # A lakehouse table keeps the files of its earlier versions, with the rows that were deleted since.
    for folder in {folder for file in files for folder in file.absolute().parents}:
        if (folder / ".hoodie").is_dir() or any((folder / "metadata").glob("*.metadata.json")):
            raise MarsrankError(f"{folder}: is an Iceberg or Hudi table, which keeps deleted rows; {EXPORT_THE_TABLE}")
        if (folder / "_delta_log").is_dir():
            live = _live_files(folder)
            files = [file for file in files if file.resolve() in live or folder not in file.absolute().parents]
    if not files:
        raise MarsrankError(f"{path}: the folder holds no files to read")
    return files


def _live_files(table: Path) -> set[Path]:
    """Replays the commits of a Delta table."""
    refusal = f"{table}: is a Delta table {{}}; {EXPORT_THE_TABLE}"
    commits = sorted((table / "_delta_log").glob("[0-9]" * 20 + ".json"))
    if not commits or int(commits[-1].stem) != len(commits) - 1:
        raise MarsrankError(refusal.replace("{}", "whose early commits are gone"))
    live: set[Path] = set()
    try:
        for action in (json.loads(line) for commit in commits for line in commit.read_bytes().splitlines() if line):
            mapping = action.get("metaData", {}).get("configuration", {}).get("delta.columnMapping.mode", "none")
            if mapping != "none" or action.get("add", {}).get("deletionVector"):
                raise MarsrankError(refusal.replace("{}", "with deletion vectors or mapped columns"))
            if file := action.get("add") or action.get("remove"):
                (live.add if "add" in action else live.discard)((table / unquote(file["path"])).resolve())
    except (ValueError, KeyError, AttributeError):
        raise MarsrankError(refusal.replace("{}", "with a damaged commit")) from None
    if absent := [file for file in live if not file.exists()]:
        raise MarsrankError(f"{table}: is a Delta table that lacks its file {min(absent)}; copy the whole table")
    return live


def partitions(path: Path) -> dict[str, str]:
    """The values of the `key=value` folders around a file, with "" for Hive's null."""
    pairs = [unquote(part).split("=", 1) for part in path.absolute().parent.parts if "=" in part[1:]]
    return {key: value.replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in pairs}


def stage(path: Path, stem: Path, encoding: str) -> Path:
    """Returns `stem` with the suffix .parquet or .txt. DuckDB would read the user's own name as a glob."""
    try:
        with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb") as file:
            raw: Any = io.BufferedReader(file)
            unpack = next((unpack for magic, unpack in COMPRESSED.items() if re.match(magic, raw.peek(8))), None)
            with io.BufferedReader(unpack(raw)) if unpack else raw as stream:
                start = stream.peek(512)
                if refused := [what for magic, what in REFUSED.items() if re.match(magic, start)]:
                    raise MarsrankError(f"{path}: is {refused[0]}")
                if not start.startswith((b"PAR1\x15", b"PAR1PAR1")):
                    return _copy_text(io.TextIOWrapper(stream, encoding), stem.with_suffix(".txt"))
                staged = stem.with_suffix(".parquet")
                if not unpack and path.is_file():
                    staged.symlink_to(path.resolve())
                else:
                    with staged.open("wb") as copy:
                        shutil.copyfileobj(stream, copy)
                return staged
    except UnicodeError:
        raise MarsrankError(
            f"{path}: is not {encoding} text; name its encoding with --encoding, such as cp1252 or utf-16"
        ) from None
    except LookupError:
        raise MarsrankError(f"--encoding: {encoding!r} is unknown; try utf-8, cp1252 or utf-16") from None
    except (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zstd.ZstdError) as error:
        raise MarsrankError(f"{path}: the compressed data is damaged or cut off ({error})") from None
    except OSError as error:
        raise MarsrankError(f"{path}: {error.strerror or error}") from None


def _copy_text(text: io.TextIOBase, staged: Path) -> Path:
    with text, staged.open("w", encoding="utf-8", newline="\n") as copy:
        last = text.read(CHUNK).removeprefix("\ufeff")
        if "\0" in last[:8]:  # UTF-16 with no byte-order mark, or no text at all
            raise UnicodeError
        while chunk := text.read(CHUNK):
            copy.write(last)
            last = chunk
        copy.write(last if last.endswith("\n") or not last else last + "\n")
    return staged


def count(staged: Path, byte: bytes) -> int:
    with staged.open("rb") as file:
        return sum(chunk.count(byte) for chunk in iter(lambda: file.read(CHUNK), b""))
