"""Users a second of `marsrank recommend` on a generated log, beside RecTools' SASRec on the same cores.

Takes the python of an environment that has loadtest/bench/quality/requirements.txt, and optionally the numbers of items
and of users. Both write ten unseen items for every user to a CSV. Training, and reading the log, are timed apart.
"""

import json
import resource
import subprocess
import time
from pathlib import Path

import numpy as np

from loadtest.bench.measuring import CORES, print_table
from marsrank import Ranker
from marsrank.mailing import write_lists
from tests.running import marsrank

EVENTS_A_USER = 20
TASTES = 200


def write_log(path: Path, items: int, users: int) -> None:
    """Each user keeps to one taste, with a long tail. The first events visit every item, so that both know them all."""
    random, events = np.random.default_rng(0), users * EVENTS_A_USER
    user = np.arange(events) % users
    item = (items // TASTES * random.random(events) ** 3).astype(int) * TASTES + user % TASTES
    item[:items] = np.arange(items)
    seconds = int(time.time()) - np.sort(random.integers(90 * 86400, size=events))[::-1]
    rows = np.column_stack([user, item, seconds])
    np.savetxt(path, rows, fmt="u%d,i%d,%d", header="user_id,item_id,timestamp", comments="")


def cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def main(folder: Path, peers_python: str, items: str = "100000", users: str = "20000") -> None:
    events, models = folder / "events.csv", folder / "models"
    write_log(events, int(items), int(users))
    # Briefly, like the peer: a list's cost hardly depends on the weights.
    (folder / "config.toml").write_text("epochs = 1\nmax_steps = 100\n")
    marsrank("train", events, "--out", models, "--config", folder / "config.toml")

    start = time.perf_counter()
    ranker = Ranker.load(models, events)
    loaded, cpu_before = time.perf_counter(), cpu_seconds()
    write_lists(ranker, folder / "ours.csv", 10, {"exclude_seen": True})
    ours = {"loading": loaded - start, "seconds": time.perf_counter() - loaded, "cpu": cpu_seconds() - cpu_before}

    script = Path(__file__).parent / "peers" / "rectools_mailing.py"
    command = [peers_python, script, events, folder / "theirs.csv", str(len(CORES))]
    theirs = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])
    print_table(
        (f"{int(items):,} items, {len(CORES)} cores", "users a second", "users a CPU second", "seconds of loading"),
        [
            (name, int(users) / spent["seconds"], int(users) / spent["cpu"], f"{spent['loading']:.1f}")
            for name, spent in (("marsrank recommend", ours), ("RecTools' SASRec", theirs))
        ],
    )
