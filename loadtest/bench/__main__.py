import argparse
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# What `speed` runs. `prepare` makes their logs and models ahead of time.
SPEED = {
    "serving": "/v1/score beside FastAPI, Mosec, BentoML and LitServe",
    "recommend": "/v1/recommend beside ALS, on a real log and up to a million items; takes a split's folder",
    "tails": "latency on a schedule, beside a large request, and past capacity",
    "interfaces": "rank, similar, rules, explain, the journal, the library, the clients and /metrics",
    "writes": "import, POST /v1/events alone and among lists, Redis's memory, and eight workers on one namespace",
    "starts": "the first answer with and without compiled kernels, and time and memory up to a million items",
}
BENCHMARKS = SPEED | {
    "speed": "all of the above; takes a split's folder",
    "prepare": "only makes their logs and models, for --keep; takes a split's folder",
    "mailing": "users a second of `marsrank recommend` beside RecTools' SASRec; takes the peers' python",
    "consume": "events per CPU second from Kafka, beside POST /v1/events; takes a models folder or none",
    "reading": "rows a second that the reader takes, for each format",
    "similar": "similar items beside cosine over baskets; takes a split's folder, and validation or test",
    "loop": "clicks of simulated users, with and without fatigue and exploration; takes splits' folders",
    "drift": "false alarms while a split's later events are replayed; takes its folder and a models folder",
    "scale": "import and a whole training run on a large generated log; takes events, items and options for `train`",
}


def main() -> None:
    listing = "\n".join(f"  {name:<11}{text}" for name, text in BENCHMARKS.items())
    parser = argparse.ArgumentParser("bench", epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep logs and models here, for the next run")
    parser.add_argument("--quick", action="store_true", help="only check that it runs; the figures mean nothing")
    parser.add_argument("name", choices=BENCHMARKS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    os.environ.update(
        ORT_DISABLE_TELEMETRY="1", BENTOML_DO_NOT_TRACK="1", **{"BENCH_QUICK": "1"} if given.quick else {}
    )
    with tempfile.TemporaryDirectory(prefix="marsrank-bench-") as scratch:
        folder = (given.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if given.name == "prepare":
            for name in SPEED:
                importlib.import_module(f"loadtest.bench.{name}").prepare(folder, *given.arguments)
        elif given.name == "speed":
            # Each in a process of its own, since a benchmark pins itself to a core. One that fails stops no other.
            commands = ([sys.executable, "-m", __package__, "--keep", folder, name, *given.arguments] for name in SPEED)
            sys.exit(max(subprocess.run(command, check=False).returncode != 0 for command in commands))
        else:
            importlib.import_module(f"loadtest.bench.{given.name}").main(folder, *given.arguments)


main()
