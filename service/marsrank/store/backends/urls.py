"""From a store URL to its backend."""

from pathlib import Path

from marsrank.errors import MarsrankError
from marsrank.store.backends.backend import Backend
from marsrank.store.backends.redis.backend import RedisBackend
from marsrank.store.backends.redis.url import SCHEMES, parse
from marsrank.store.backends.sqlite import SqliteBackend


def backend_for(url: str, deadline_ms: float) -> Backend:
    scheme, _, rest = url.partition("://")
    if scheme.lower() in SCHEMES:
        return RedisBackend(parse(url), deadline_ms)
    if scheme.lower() != "sqlite":
        raise MarsrankError(
            "the store URL must start with redis://, rediss://, redis+cluster://, redis+sentinel:// or sqlite:///"
        )
    if not rest.startswith("/") or rest in ("/", "/:memory:"):
        raise MarsrankError("the store URL must name a file, as in sqlite:///marsrank.db or sqlite:////srv/marsrank.db")
    return SqliteBackend(Path(rest[1:]).expanduser(), deadline_ms)
