"""Versions are opened from copies.

An open version's weights and arrays are mapped into memory, and the system kills a process whose mapped file is
overwritten. Nobody else writes to a copy, and a mapped file outlives its removal.
"""

import hashlib
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from marsrank.errors import MarsrankError
from marsrank.files import locked, make_private_folder
from marsrank.versions.bundle import MANIFEST, verify_files


def digest_of(version: Path) -> str:
    """Names a version by its content: the manifest holds every file's checksum."""
    try:
        return hashlib.sha256((version / MANIFEST).read_bytes()).hexdigest()[:16]
    except OSError as error:
        raise MarsrankError(f"cannot read {error.filename}: {error.strerror}") from None


@contextmanager
def private_copy(version: Path) -> Iterator[Path]:
    """A copy with the same name, which is removed at the end of the block."""
    with tempfile.TemporaryDirectory(prefix="marsrank-") as scratch:
        copy = Path(scratch, version.name)
        with _errors_name_the_original(version, copy):
            _copy(version, copy)
            yield copy


class SharedCopies:
    """One copy of each version for all workers of a service, so that they share its memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def of(self, version: Path, digest: str) -> Iterator[Path]:
        make_private_folder(self._folder)
        copy = self._folder / f"copy-{digest}" / version.name
        with locked(self._folder / "opening.lock", shared=True):
            with locked(self._folder / "copying.lock"):
                if not _is_whole(copy):
                    shutil.rmtree(copy, ignore_errors=True)
                    with _errors_name_the_original(version, copy):
                        _copy(version, copy)
                        verify_files(copy)
                if digest_of(copy) != digest:
                    shutil.rmtree(copy)
                    raise MarsrankError(f"{version} changed while it was read")
            with _errors_name_the_original(version, copy):
                yield copy

    def keep_only(self, digests: Collection[str]) -> None:
        """Does nothing while another worker opens a version: that worker calls this next."""
        with suppress(OSError), locked(self._folder / "opening.lock", wait=False):
            for copy in self._folder.glob("copy-*"):
                if copy.name.removeprefix("copy-") not in digests:
                    shutil.rmtree(copy)


def _is_whole(copy: Path) -> bool:
    try:
        verify_files(copy)
    except MarsrankError:
        return False
    return True


def _copy(version: Path, copy: Path) -> None:
    try:
        copy.mkdir(parents=True)
        for path in version.iterdir():
            if path.is_file():
                shutil.copyfile(path, copy / path.name)
    except OSError as error:
        raise MarsrankError(f"cannot copy {version} to {tempfile.gettempdir()}: {error.strerror}") from None


@contextmanager
def _errors_name_the_original(version: Path, copy: Path) -> Iterator[None]:
    try:
        yield
    except MarsrankError as error:
        raise MarsrankError(str(error).replace(str(copy), str(version))) from None
