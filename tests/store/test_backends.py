"""What every backend must do, below the store."""

import asyncio

from marsrank.store.urls import backend_for


async def test_a_scan_gives_the_live_keys_with_a_prefix(worker):
    backend, prefix = backend_for(worker.url, 2000), f"{worker.namespace}[a]*:".encode()
    keys = {prefix + b"%d" % number for number in range(1200)}
    others = [f"{worker.namespace}a:1".encode(), f"{worker.namespace}~".encode()]
    await backend.swap(dict.fromkeys([*keys, *others], (b"", b"any value")), 0)
    await backend.swap({prefix + b"expired": (b"", b"any value")}, 1)
    await asyncio.sleep(0.01)
    assert {key async for page in backend.scan(prefix) for key in page} == keys
    await backend.remove([*keys, *others])
    assert not [page async for page in backend.scan(prefix)]
    await backend.close()


async def test_a_caller_that_gives_up_leaves_nobody_a_foreign_value(worker):
    backend, keys = backend_for(worker.url, 2000), [f"{worker.namespace}:{number}".encode() for number in range(200)]
    await backend.swap({key: (b"", key) for key in keys}, 0)
    reads = []
    for key in keys:
        reads += asyncio.ensure_future(backend.read([key])), backend.read_for_scores([key])[0].values
        await asyncio.sleep(0)
        reads[-1 - len(reads) % 3 % 2].cancel()
    answers = await asyncio.gather(*reads, return_exceptions=True)
    for place, answer in enumerate(answers):
        assert isinstance(answer, asyncio.CancelledError) or answer == [keys[place // 2]]
    await backend.close()
