"""Read, change, compare-and-set, and again where another writer came first."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic

from marsrank.store.backends.backend import Backend, Write
from marsrank.store.errors import Conflict, StoreError, Unreachable
from marsrank.store.stamps import Value, decode, encode, new_stamp, stamp_of

Prepare = Callable[[list[bytes]], Awaitable[list[Write]]]
_REPEAT_FOR_S = 1.5


async def try_update(backend: Backend, keys: list[bytes], prepare: Prepare) -> dict[bytes, StoreError]:
    """`prepare` reads some of the keys and gives their writes. Returns the keys that failed."""
    failures: dict[bytes, StoreError] = {}
    while keys and (writes := await prepare(keys)):
        failed = await _commit(backend, writes)
        failures |= {key: cause for key, cause in failed.items() if not isinstance(cause, Conflict)}
        if keys := [key for key in failed if key not in failures]:
            await asyncio.sleep(random.random() * 0.002)
    return failures


async def update(backend: Backend, keys: list[bytes], prepare: Prepare) -> None:
    for failure in (await try_update(backend, keys, prepare)).values():
        raise failure


async def edit(
    backend: Backend, keys: list[bytes], kind: type[Value], change: Callable[[bytes, Value], object]
) -> None:
    """Changes values that never expire, in place. An absent one starts as `kind()`."""

    async def prepare(keys: list[bytes]) -> list[Write]:
        writes = []
        for key, stored in zip(keys, await backend.read(keys), strict=True):
            value = decode(stored, kind, key.decode()) if stored else kind()
            change(key, value)
            writes.append(Write(key, stamp_of(stored), new_stamp() + encode(value)))
        return writes

    await update(backend, keys, prepare)


async def put(backend: Backend, writes: Sequence[Write]) -> bool:
    """False if a key did not hold the stamp that was expected."""
    failures = (await _commit(backend, writes)).values()
    for failure in failures:
        if not isinstance(failure, Conflict):
            raise failure
    return not failures


async def _commit(backend: Backend, writes: Sequence[Write]) -> dict[bytes, StoreError]:
    """Repeats the writes that were not confirmed, so that a replica's death or a failover costs only a pause."""
    give_up_at, failures = monotonic() + _REPEAT_FOR_S, await backend.commit(writes)
    while failures and monotonic() < give_up_at:
        if not (unsure := [write for write in writes if isinstance(failures.get(write.key), Unreachable)]):
            break
        await asyncio.sleep(0.1)
        failures = {key: cause for key, cause in failures.items() if not isinstance(cause, Unreachable)}
        failures |= await backend.commit(unsure)
    return failures
