import os
import sys

import orjson
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from redis.asyncio import Redis

from loadtest.bench.peers.histories import MODEL_EVENTS, key_of
from loadtest.bench.peers.scoring import PeerModel


class Request(BaseModel):
    user_id: str
    items: list[str]
    at: float | None = None


class Event(BaseModel):
    user_id: str
    item_id: str
    timestamp: int


class Events(BaseModel):
    events: list[Event]


def build_app() -> FastAPI:
    app, store = FastAPI(), Redis.from_url(os.environ["PEER_REDIS"])
    model = PeerModel() if "PEER_GRAPH" in os.environ else None

    @app.post("/v1/score")
    async def score(request: Request) -> dict[str, list[float]]:
        return model.score(request.items, await store.lrange(key_of(request.user_id), -MODEL_EVENTS, -1), request.at)

    @app.post("/v1/events")
    async def events(request: Events) -> dict[str, int]:
        pipeline = store.pipeline(transaction=False)
        for event in request.events:
            pipeline.rpush(
                key_of(event.user_id), orjson.dumps({"item_id": event.item_id, "timestamp": event.timestamp})
            )
            pipeline.ltrim(key_of(event.user_id), -200, -1)
        await pipeline.execute()
        return {"accepted": len(request.events)}

    return app


if __name__ == "__main__":
    uvicorn.run(
        build_app(), port=int(sys.argv[1]), loop="uvloop", http="httptools", access_log=False, proxy_headers=False
    )
