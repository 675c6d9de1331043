from typing import Any

import orjson
from mosec import Server, Worker

from loadtest.bench.peers.scoring import PeerModel


class Scorer(Worker):
    def __init__(self) -> None:
        super().__init__()
        self._model = PeerModel()

    def deserialize(self, data: bytes) -> Any:
        return orjson.loads(data)

    def serialize(self, data: Any) -> bytes:
        return orjson.dumps({"scores": data}, option=orjson.OPT_SERIALIZE_NUMPY)

    def forward(self, data: list[dict[str, Any]]) -> list[Any]:
        return self._model.score_batch(data)


if __name__ == "__main__":
    server = Server()
    server.append_worker(Scorer, num=1, max_batch_size=16, max_wait_time=2, timeout=30, route="/v1/score")
    server.run()
