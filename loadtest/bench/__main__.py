import argparse
import importlib
import os
import tempfile
from pathlib import Path

BENCHMARKS = {
    "serving": "requests per CPU second, beside FastAPI, Mosec, BentoML and LitServe",
    "graphs": "the factorised DIN graph beside the tiled one, and every backbone",
    "tails": "latency on a schedule, beside a large request, and past capacity",
    "writes": "import, POST /v1/events and Redis memory",
    "training": "examples a second, beside torch-rechub; takes a split's folder",
    "quality": "torch-rechub's DIN and a trending list on a split's frozen requests; takes its folder",
    "repeats": "repeat purchases against new ones; takes the Online Retail log",
    "drift": "false alarms while a split's later events are replayed; takes its folder and a models folder",
    "scale": "import and one epoch on a large generated log; takes events, items and options for `train`",
    "catalogue": "serving a million items",
    "interfaces": "/v1/rank, explain, /metrics, the journal and --help",
}


def main() -> None:
    listing = "\n".join(f"  {name:<11}{text}" for name, text in BENCHMARKS.items())
    parser = argparse.ArgumentParser("bench", epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=BENCHMARKS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    os.environ.update(ORT_DISABLE_TELEMETRY="1", BENTOML_DO_NOT_TRACK="1")
    with tempfile.TemporaryDirectory(prefix="marsrank-bench-") as folder:
        importlib.import_module(f"loadtest.bench.{given.name}").main(Path(folder), *given.arguments)


main()
