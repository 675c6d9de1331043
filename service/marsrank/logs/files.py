"""Finds a user's files and copies each to a plain name: unzipped and, if it is text, in UTF-8 with Unix line ends."""

import gzip
import io
import shutil
import zlib
from pathlib import Path

from marsrank.errors import MarsrankError

CHUNK = 1 << 20


def list_files(path: Path, without: Path | None = None) -> list[Path]:
    if not path.exists():
        raise MarsrankError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [path]
    other = without.resolve() if without else None
    files = [
        file
        for file in sorted(path.rglob("*"))
        # Spark and Hadoop leave _SUCCESS and .crc files beside their output.
        if not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
        and not file.is_dir()
        and other not in (file.resolve(), *file.resolve().parents)
    ]
    if not files:
        raise MarsrankError(f"{path}: the folder holds no files to read")
    return files


def stage(path: Path, stem: Path, encoding: str) -> Path:
    """Returns `stem` with the suffix .parquet or .txt. DuckDB would read the user's own name as a glob."""
    try:
        with path.open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            start = stream.peek(8)
            if start.startswith(b"PK\x03\x04"):
                raise MarsrankError(f"{path}: is a zip archive or a workbook; unpack it, or save it as CSV")
            if not start.startswith((b"PAR1\x15", b"PAR1PAR1")):
                return _copy_text(io.TextIOWrapper(stream, encoding), stem.with_suffix(".txt"))
            staged = stem.with_suffix(".parquet")
            if stream is raw and path.is_file():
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
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise MarsrankError(f"{path}: the gzip data is damaged or cut off ({error})") from None
    except OSError as error:
        raise MarsrankError(f"{path}: {error.strerror or error}") from None


def _copy_text(text: io.TextIOBase, staged: Path) -> Path:
    with text, staged.open("w", encoding="utf-8", newline="\n") as copy:
        last = text.read(CHUNK).removeprefix("\ufeff")
        while chunk := text.read(CHUNK):
            copy.write(last)
            last = chunk
        copy.write(last if last.endswith("\n") or not last else last + "\n")
    return staged


def count_lines(staged: Path) -> int:
    with staged.open("rb") as file:
        return sum(chunk.count(b"\n") for chunk in iter(lambda: file.read(CHUNK), b""))
