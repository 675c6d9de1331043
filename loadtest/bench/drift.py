"""Replays a split's later events and requests, which nobody shifted, and counts the windows that raise an alarm."""

import time
from collections import Counter
from itertools import islice
from pathlib import Path

from loadtest.bench.measuring import print_table
from loadtest.bench.splits import replay
from tests.running import RunningService, marsrank

REQUESTS_A_WINDOW = 1000
WINDOW_S = 6


def main(folder: Path, split: str, models: str) -> None:
    store, moved, rows = f"sqlite:///{folder}/store.db", Counter(), []
    marsrank("import", Path(split, "train.csv.gz"), "--items", Path(split, "items.csv.gz"), store=store)
    with RunningService(models=models, store=store, drift_replays=True, drift_window_s=WINDOW_S) as service:
        steps = replay(Path(split))
        while window := list(islice(steps, REQUESTS_A_WINDOW)):
            for due, request in window:
                if due:
                    service.post_events(due)
                service.score(request["user_id"], request["items"], at=request["at"])
            report = service.get("/v1/drift")
            judged = [one for one in report["signals"] if one["psi"] is not None and one["signal"] != "score"]
            worst = max(judged, key=lambda one: one["psi"])
            samples = max(one["samples"] for one in judged)
            rows.append(
                [len(rows) + 1, samples, ", ".join(report["moved"]) or "-", f"{worst['signal']} {worst['psi']:.2f}"]
            )
            moved[report["status"]] += 1
            time.sleep(WINDOW_S)
    print_table(["window", "requests", "alarm on", "largest PSI"], rows)
    print(f"\n{moved['drifted']} of {len(rows)} windows raised an alarm")
