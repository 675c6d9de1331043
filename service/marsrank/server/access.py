"""Who may call /v1."""

import hmac
import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import Scope

from marsrank.ranker.messages import Request
from marsrank.server.replies import RefusalError
from marsrank.server.settings import Settings

# A read-only key scores, and sees the model and its drift. Histories are personal, so it cannot list them.
READ_ONLY_PATHS = ("/v1/score", "/v1/rank", "/v1/model", "/v1/drift")


class Guard:
    def __init__(self, settings: Settings) -> None:
        self._key, self._read_key = (
            key.get_secret_value().encode() if key else None for key in (settings.api_key, settings.read_key)
        )
        self._names = frozenset({"localhost", *settings.allowed_hosts.lower().replace(",", " ").split()})

    def check(self, scope: Scope, headers: dict[bytes, bytes]) -> bool:
        """Refuses the caller, or returns whether it is read-only."""
        if self._key or self._read_key:
            return self._check_key(scope["path"], headers.get(b"authorization", b""))
        # With no key, the danger is a web page in a browser on this machine.
        host = headers.get(b"host", b"localhost")
        if not _is_allowed(host, self._names):
            raise RefusalError(
                403, "with no API key, this must be localhost, an IP address or in --allowed-hosts", "Host"
            )
        if b"origin" in headers and headers[b"origin"].partition(b"://")[2] != host:
            raise RefusalError(403, "with no API key, pages from other origins cannot call the service", "Origin")
        return False

    def _check_key(self, path: str, authorization: bytes) -> bool:
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() == b"bearer":
            if self._key and hmac.compare_digest(key.strip(), self._key):
                return False
            if self._read_key and hmac.compare_digest(key.strip(), self._read_key):
                if path in READ_ONLY_PATHS:
                    return True
                raise RefusalError(
                    403, f"this key is read-only: it opens {', '.join(READ_ONLY_PATHS)}", "Authorization"
                )
        raise RefusalError(401, "send `Bearer KEY` with the service's API key", "Authorization")


def check_read_only(request: object) -> None:
    if isinstance(request, Request) and request.explain and request.history is None:
        raise RefusalError(403, "lists the user's stored events, which a read-only key may not see", "explain")


@lru_cache(maxsize=64)
def _is_allowed(host: bytes, names: frozenset[str]) -> bool:
    """Any other name could be an attacker's, pointed at this machine after the page has loaded."""
    try:
        name = urlsplit("//" + host.decode()).hostname or ""
        return name in names or name.endswith(".localhost") or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
