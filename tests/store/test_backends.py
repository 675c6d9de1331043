"""What every backend must do, below the store."""

import asyncio

from marsrank.store.backends.backend import Write
from marsrank.store.backends.urls import backend_for
from marsrank.store.errors import Conflict
from marsrank.store.log import body_of
from marsrank.store.stamps import encode, new_stamp
from tests.store.samples import setting


async def test_a_scan_gives_the_live_keys_with_a_prefix(worker):
    backend, prefix = backend_for(worker.url, 2000), f"{worker.namespace}[a]*:".encode()
    keys = {prefix + b"%d" % number for number in range(1200)}
    others = [f"{worker.namespace}a:1".encode(), f"{worker.namespace}~".encode()]
    await backend.commit(setting([*keys, *others]))
    await backend.commit(setting([prefix + b"expired"], lifetime_ms=1))
    await asyncio.sleep(0.01)
    assert {key async for page in backend.scan(prefix) for key in page} == keys
    await backend.remove([*keys, *others])
    assert not [page async for page in backend.scan(prefix)]
    await backend.close()


async def test_a_caller_that_gives_up_leaves_nobody_a_foreign_value(worker):
    backend, keys = backend_for(worker.url, 2000), [f"{worker.namespace}:{number}".encode() for number in range(200)]
    await backend.commit([Write(key, b"", key) for key in keys])
    reads = []
    for key in keys:
        reads += asyncio.ensure_future(backend.read([key])), backend.read_for_scores([key])[0].values
        await asyncio.sleep(0)
        reads[-1 - len(reads) % 3 % 2].cancel()
    answers = await asyncio.gather(*reads, return_exceptions=True)
    for place, answer in enumerate(answers):
        assert isinstance(answer, asyncio.CancelledError) or answer == [keys[place // 2]]
    await backend.close()


async def test_a_change_and_a_companion_are_written_with_their_key_or_not_at_all(worker):
    backend = backend_for(worker.url, 2000)
    log, taken, free, *companions = (f"{worker.namespace}:{{a}}:{name}".encode() for name in "ltf12")
    await backend.commit(setting([taken]))
    writes = [
        Write(key, b"", new_stamp(), 0, log, encode(key), (companion, b"beside"))
        for key, companion in zip((taken, free), companions, strict=True)
    ]
    for _ in range(2):
        failures = await backend.commit(writes)
        assert list(failures) == [taken] and isinstance(failures[taken], Conflict)
        assert await backend.read(companions) == [None, b"beside"]
        assert [body_of(entry, list[bytes]) for entry in await backend.entries(log, 0)] == [[free]]
    await backend.close()
