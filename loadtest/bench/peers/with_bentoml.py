import os

import bentoml
from redis.asyncio import Redis

from loadtest.bench.peers.histories import MODEL_EVENTS, key_of
from loadtest.bench.peers.scoring import PeerModel


@bentoml.service(workers=1, logging={"access": {"enabled": False}}, metrics={"enabled": False})
class Scorer:
    def __init__(self) -> None:
        self._model, self._store = PeerModel(), Redis.from_url(os.environ["PEER_REDIS"])

    @bentoml.api(route="/v1/score")
    async def score(self, user_id: str, items: list[str], at: float | None = None) -> dict[str, list[float]]:
        return self._model.score(items, await self._store.lrange(key_of(user_id), -MODEL_EVENTS, -1), at)
