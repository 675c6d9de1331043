"""A folder of model versions, and the pointer that says which of them serve."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from marsrank.errors import MarsrankError, describe
from marsrank.files import locked, replacing

POINTER = "active.json"
LOCK = ".lock"


class Pointer(BaseModel):
    active: str
    previous: list[str] = []  # what was active before, the latest last
    canary: str | None = None
    canary_share: float = Field(0.0, ge=0, le=1)
    shadow: str | None = None
    last_number: int = 0  # the highest that a version has had, so that a deleted one's name is never used again

    @property
    def serving(self) -> list[str]:
        return [version for version in (self.active, self.canary, self.shadow) if version]

    def promote(self, version: str) -> None:
        if version != self.active:
            self.previous.append(self.active)
        self.active = version
        self.end_trial(version)

    def end_trial(self, version: str | None) -> None:
        """Takes the role of canary or shadow from a version."""
        if self.canary == version:
            self.canary, self.canary_share = None, 0.0
        if self.shadow == version:
            self.shadow = None


class Versions:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def names(self) -> list[str]:
        """Oldest first."""
        found = [path.name for path in self.folder.glob("v*") if _number(path.name)]
        return sorted(found, key=_number)

    def path(self, version: str) -> Path:
        """The folder of a version, of `latest` or of `active`."""
        names = self.names()
        if not names:
            raise self._empty()
        if version == "active":
            version = self.pointer().active
        if version != "latest" and version not in names:
            raise MarsrankError(f"{self.folder} has no version {version!r}; it has {', '.join(names)}")
        return self.folder / (names[-1] if version == "latest" else version)

    def pointer(self) -> Pointer:
        path = self.folder / POINTER
        try:
            return Pointer.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise MarsrankError(f"{path} is damaged ({describe(error)}); delete it, then promote a version") from None
        except OSError as error:
            if not self.names():
                raise self._empty() from None
            raise MarsrankError(f"cannot read {path}: {error.strerror}; `marsrank models promote` writes it") from None

    @contextmanager
    def editing(self, first: str | None = None) -> Iterator[Pointer]:
        """Swaps in the changed pointer at the end of the block. With no pointer yet, `first` becomes active."""
        if not self.names():
            raise self._empty()
        with locked(self.folder / LOCK):
            pointer = self._pointer_or_new(first)
            yield pointer
            self._write(pointer)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """A hidden folder in which to build a version for `add`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=".staging-", dir=self.folder))
        folder.chmod(0o755)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def add(self, staged: Path, complete: Callable[[str], None] | None = None) -> str:
        """Gives a staged version the next number. It becomes active only if it is the folder's only one.

        `complete` is told the name while the folder is still hidden, for the files that give it.
        """
        with locked(self.folder / LOCK):
            try:
                pointer = self.pointer()
            except MarsrankError:  # the version must not be lost to a missing or damaged pointer
                pointer = None
            version = f"v{self._last_number(pointer) + 1}"
            if complete:
                complete(version)
            staged.rename(self.folder / version)
            pointer = self._pointer_or_new(version)
            if self.names() == [version]:
                pointer.active = version
            self._write(pointer)
        return version

    def _pointer_or_new(self, first: str | None) -> Pointer:
        return Pointer(active=first) if first and not (self.folder / POINTER).exists() else self.pointer()

    def _last_number(self, pointer: Pointer | None) -> int:
        named = [*pointer.serving, *pointer.previous] if pointer else []
        return max([pointer.last_number if pointer else 0, *map(_number, [*self.names(), *named])])

    def _write(self, pointer: Pointer) -> None:
        pointer.last_number = self._last_number(pointer)
        for removed in set(pointer.serving) - set(self.names()):
            pointer.end_trial(removed)
        with replacing(self.folder / POINTER) as partial:
            partial.write_text(pointer.model_dump_json(indent=1), encoding="utf-8")

    def _empty(self) -> MarsrankError:
        return MarsrankError(f"{self.folder} holds no model; `marsrank train EVENTS --out {self.folder}` makes one")


def _number(name: str) -> int:
    """0 for a name that is not a version's."""
    return int(name[1:]) if re.fullmatch(r"v[0-9]+", name) else 0
