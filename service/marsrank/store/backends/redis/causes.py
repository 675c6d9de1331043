"""Turns what redis-py raises into a cause that an operator can act on."""

import re

from redis import exceptions

from marsrank.store.backends.redis.url import RedisUrl
from marsrank.store.errors import Busy, Forbidden, StoreError, Unreachable

_PASSING = (exceptions.ClusterDownError, exceptions.TryAgainError, exceptions.AskError)
# Sentinel's client, and scripts on Redis 6, hand on only the text of an error.
_BAD_LOGIN = re.compile("AuthenticationError|invalid username-password")
_BAD_TLS = re.compile(
    r"\[SSL: \w*(CERTIFICATE|UNKNOWN_CA|WRONG_VERSION|HANDSHAKE_FAILURE|PROTOCOL_VERSION)[^(']*('.*?')?"
)
_FORBIDDEN = re.compile("can't run this command|can't access|unknown command|unsupported command|not supported")


class Sharded(StoreError):
    """The server is part of a cluster."""


def explain(error: BaseException, url: RedisUrl) -> StoreError:
    if isinstance(error, exceptions.RedisClusterException):
        error = error.__cause__ or error
    text = str(error).partition(" script: ")[0]
    for login in url.login, url.sentinel_login:
        if password := login["password"]:
            text = text.replace(password, "***")
    store = f"the store {url.description}"
    if isinstance(error, exceptions.AuthenticationError) or _BAD_LOGIN.search(text):
        return StoreError(f"{store} refused the login: bad password or user name, or none given")
    if bad_tls := _BAD_TLS.search(text):
        return StoreError(f"{store} cannot be reached over TLS: {bad_tls[0].strip()}")
    if isinstance(error, exceptions.NoPermissionError) or _FORBIDDEN.search(text):
        return Forbidden(f"{store} denies its user a permission: {text}")
    if isinstance(error, exceptions.OutOfMemoryError) or "OOM command" in text:
        return StoreError(f"{store} is out of memory and refuses writes")
    if "MISCONF" in text:
        return StoreError(f"{store} cannot save its data (disk full?) and refuses writes")
    if isinstance(error, exceptions.ReadOnlyError) or "-READONLY" in text:
        return Busy(f"{store} is a read-only replica")
    if isinstance(error, (exceptions.MovedError, exceptions.ClusterCrossSlotError)) and url.topology != "cluster":
        scheme, _, rest = url.description.partition("://")
        return Sharded(f"{store} is a cluster node; use {scheme}+cluster://{rest.partition('/')[0]}")
    if "Cluster mode is not enabled" in text:
        return StoreError(f"{store} is no cluster, or denies its ACL user the permission cluster|slots")
    if text == f"No master found for {url.service!r}":
        return Unreachable(f"{store} is down: Sentinel knows no such primary")
    if isinstance(error, exceptions.TimeoutError):
        return Unreachable(f"{store} timed out")
    if isinstance(error, _PASSING) or text.startswith("UNBLOCKED") or not isinstance(error, exceptions.ResponseError):
        return Unreachable(f"{store} is down: {re.sub('<redis.*?>[)]>[)]> - ', '', text)}")
    return StoreError(f"{store} refused a command: {text}")
