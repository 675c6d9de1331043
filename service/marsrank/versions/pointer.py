"""A folder of model versions, and the pointer that says which of them serve."""

import fcntl
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from marsrank.errors import MarsrankError, describe
from marsrank.files import replacing

POINTER = "active.json"


class Pointer(BaseModel):
    active: str
    previous: list[str] = []  # what was active before, the latest last
    canary: str | None = None
    canary_share: float = Field(0.0, ge=0, le=1)
    shadow: str | None = None

    @property
    def serving(self) -> list[str]:
        return [version for version in (self.active, self.canary, self.shadow) if version]

    def promote(self, version: str) -> None:
        if version != self.active:
            self.previous.append(self.active)
        self.active = version
        self.relieve(version)

    def relieve(self, version: str | None) -> None:
        """A version has one role at a time."""
        if self.canary == version:
            self.canary, self.canary_share = None, 0.0
        if self.shadow == version:
            self.shadow = None


class Versions:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def names(self) -> list[str]:
        """Oldest first."""
        found = [path.name for path in self.folder.glob("v*") if re.fullmatch(r"v[0-9]+", path.name)]
        return sorted(found, key=lambda name: int(name[1:]))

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
        with self._locked():
            pointer = Pointer(active=first) if first and not (self.folder / POINTER).exists() else self.pointer()
            yield pointer
            with replacing(self.folder / POINTER) as partial:
                partial.write_text(pointer.model_dump_json(indent=1), encoding="utf-8")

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

    def add(self, staged: Path) -> str:
        with self._locked():
            names = self.names()
            version = f"v{int(names[-1][1:]) + 1 if names else 1}"
            staged.rename(self.folder / version)
        with self.editing(first=version):
            return version

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with (self.folder / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _empty(self) -> MarsrankError:
        return MarsrankError(f"{self.folder} holds no model; `marsrank train EVENTS --out {self.folder}` makes one")
