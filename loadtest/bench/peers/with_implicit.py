"""implicit's ALS behind FastAPI. Users' factors and seen items are in memory, so it reads no store."""

import os
import sys
from typing import Any

import duckdb
import numpy as np
import uvicorn
from fastapi import FastAPI
from implicit.cpu.als import AlternatingLeastSquares
from pydantic import BaseModel
from scipy.sparse import csr_matrix

FACTORS = 64


class Request(BaseModel):
    user_id: str
    top_k: int = 10


def build_app() -> FastAPI:
    log = duckdb.sql("SELECT user_id, item_id FROM read_csv(?)", params=[os.environ["PEER_EVENTS"]]).fetchnumpy()
    (user_ids, users), (item_ids, items) = (np.unique(ids.astype("U"), return_inverse=True) for ids in log.values())
    seen = csr_matrix((np.ones(len(users), np.float32), (users, items)))
    model = AlternatingLeastSquares(factors=FACTORS, iterations=1, num_threads=1, random_state=0)
    model.fit(seen, show_progress=False)
    app, row_of = FastAPI(), {user_id: row for row, user_id in enumerate(user_ids.tolist())}

    @app.post("/v1/recommend")
    async def recommend(request: Request) -> dict[str, list[dict[str, Any]]]:
        user = row_of[request.user_id]
        best, scores = model.recommend(user, seen[user], N=request.top_k)
        pairs = zip(item_ids[best].tolist(), scores.tolist(), strict=True)
        return {"ranked": [{"item_id": item_id, "score": score} for item_id, score in pairs]}

    return app


if __name__ == "__main__":
    uvicorn.run(
        build_app(), port=int(sys.argv[1]), loop="uvloop", http="httptools", access_log=False, proxy_headers=False
    )
