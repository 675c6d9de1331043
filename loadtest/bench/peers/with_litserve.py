import sys
from typing import Any

import litserve

from loadtest.bench.peers.scoring import PeerModel


class Scorer(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self._model = PeerModel()

    def predict(self, requests: list[dict[str, Any]]) -> list[dict[str, list[float]]]:
        return [{"scores": scores.tolist()} for scores in self._model.score_batch(requests)]


if __name__ == "__main__":
    api = Scorer(max_batch_size=16, batch_timeout=0.002, api_path="/v1/score")
    server = litserve.LitServer(api, accelerator="cpu", workers_per_device=1, fast_queue=True)
    server.run(host="127.0.0.1", port=int(sys.argv[1]), log_level="warning", generate_client_file=False)
