"""Turns what redis-py raises into a cause that an operator can act on."""

from redis import exceptions

from marsrank.store.errors import StoreError, Unreachable
from marsrank.store.redis.url import RedisUrl

_PASSING = (exceptions.ClusterDownError, exceptions.TryAgainError, exceptions.AskError, exceptions.MovedError)


def explain(error: Exception, url: RedisUrl) -> StoreError:
    if isinstance(error, StoreError):
        return error
    text = str(error).partition(" script: ")[0]
    for login in url.login, url.sentinel_login:
        if password := login.options["password"]:
            text = text.replace(password, "***")
    store = f"the store {url.description}"
    if isinstance(error, exceptions.AuthenticationError):
        return StoreError(f"{store} refused the login: bad password or user name, or none given")
    if isinstance(error, exceptions.NoPermissionError) or "can't run this command" in text or "can't access" in text:
        return StoreError(f"{store} denies its ACL user a permission: {text}")
    if isinstance(error, exceptions.OutOfMemoryError) or "OOM command" in text:
        return StoreError(f"{store} is out of memory and refuses writes")
    if "MISCONF" in text:
        return StoreError(f"{store} cannot save its data (disk full?) and refuses writes")
    if isinstance(error, exceptions.ReadOnlyError):
        return (Unreachable if url.topology else StoreError)(f"{store} is a read-only replica")
    if isinstance(error, (exceptions.MovedError, exceptions.ClusterCrossSlotError)) and url.topology != "cluster":
        return StoreError(f"{store} is a cluster node; use redis+cluster://")
    if isinstance(error, exceptions.TimeoutError):
        return Unreachable(f"{store} timed out")
    if isinstance(error, _PASSING) or not isinstance(error, exceptions.ResponseError):
        return Unreachable(f"{store} is down: {text}")
    return StoreError(f"{store} refused a command: {text}")
