"""Who may call /v1."""

import hmac
import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from marsrank.ranker.requests.messages import ListRequest, RankRequest, Request
from marsrank.ranker.requests.query import MESSAGES
from marsrank.server.errors import HTTPError
from marsrank.server.settings import Settings

# Histories are personal, so a read-only key cannot list them.
READ_ONLY_PATHS = (*(f"/v1/{kind}" for kind in MESSAGES), "/v1/model", "/v1/drift")


class Guard:
    def __init__(self, settings: Settings) -> None:
        self._key, self._read_key = (key.encode() if key else None for key in (settings.api_key, settings.read_key))
        self._names = frozenset({"localhost", *settings.allowed_hosts.lower().replace(",", " ").split()})

    def check(self, path: str, headers: dict[bytes, bytes]) -> bool:
        """Refuses the caller, or returns whether it is read-only."""
        if self._key or self._read_key:
            return self._check_key(path, headers.get(b"authorization", b""))
        # With no key, the danger is a web page in a browser on this machine.
        host = headers.get(b"host", b"localhost")
        if not _is_allowed(host, self._names):
            raise HTTPError(403, "with no API key, this must be localhost, an IP address or in --allowed-hosts", "Host")
        if b"origin" in headers and headers[b"origin"].partition(b"://")[2] != host:
            raise HTTPError(403, "with no API key, pages from other origins cannot call the service", "Origin")
        return False

    def _check_key(self, path: str, authorization: bytes) -> bool:
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() == b"bearer":
            if self._key and hmac.compare_digest(key.strip(), self._key):
                return False
            if self._read_key and hmac.compare_digest(key.strip(), self._read_key):
                if path in READ_ONLY_PATHS:
                    return True
                raise HTTPError(403, f"this key is read-only: it opens {', '.join(READ_ONLY_PATHS)}", "Authorization")
        raise HTTPError(401, "send `Bearer KEY` with the service's API key", "Authorization")


def check_read_only(request: object) -> None:
    """Refuses the fields that would spell out a stored history. A history that the caller sends is its own."""
    if not isinstance(request, Request) or request.history is not None or request.user_id is None:
        return
    for field in ("explain", "only_seen", "because") if isinstance(request, ListRequest) else ("explain",):
        if getattr(request, field):
            raise HTTPError(403, "lists the user's stored events, which a read-only key may not see", field)
    if request.at is not None:
        raise HTTPError(403, "tells when the user's stored events happened, which a read-only key may not see", "at")
    if isinstance(request, RankRequest) and request.fatigue:
        raise HTTPError(
            403, "tells which of these items the user was shown, which a read-only key may not see", "fatigue"
        )
    if isinstance(request, RankRequest) and request.exclude_seen:
        cause = "tells which of these items are in the user's stored events, which a read-only key may not see"
        raise HTTPError(403, cause, "exclude_seen")


@lru_cache(maxsize=64)
def _is_allowed(host: bytes, names: frozenset[str]) -> bool:
    """Any other name could be an attacker's, pointed at this machine after the page has loaded."""
    try:
        name = urlsplit("//" + host.decode()).hostname or ""
        return name in names or name.endswith(".localhost") or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
