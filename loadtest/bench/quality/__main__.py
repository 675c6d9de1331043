import argparse
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from loadtest.bench.quality.protocol import Answers, Split, judge

BENCHMARKS = {
    "marsrank": "trains marsrank, then asks `recommend`, and scores every item",
    "lists": "live trending, neighbour and buy-again lists",
    "lambdamart": "LightGBM's LambdaMART over live counts and links",
    "ease": "RecTools' EASE",
    "esasrec": "RecTools' eSASRec as it learns, with its CPU time",
    "leave-one-out": "marsrank on the papers' protocol: each user's last event, knowing only the order",
    "marsrank-clicks": "marsrank on a split of impressions",
    "lightgbm-clicks": "LightGBM on a split of impressions",
}


def rankers(split: Split, given: argparse.Namespace) -> Iterator[tuple[str, Answers]]:
    """Imports are late, because marsrank and RecTools need different versions of NumPy."""
    if given.name == "marsrank":
        from loadtest.bench.quality import with_marsrank

        return with_marsrank.rankers(split, given.models, given.config)
    if given.name == "lists":
        from loadtest.bench.quality import lists

        return lists.rankers(split)
    if given.name == "lambdamart":
        from loadtest.bench.quality import lambdamart

        return lambdamart.rankers(split)
    from loadtest.bench.quality import with_rectools

    return with_rectools.ease(split) if given.name == "ease" else with_rectools.esasrec(split, given.cpu_seconds)


def results(given: argparse.Namespace) -> Iterator[tuple[str, dict[str, float]]]:
    if given.name == "lightgbm-clicks":
        from loadtest.bench.quality.clicks import lightgbm_clicks

        yield "LightGBM", lightgbm_clicks(given.split)
    elif given.name == "marsrank-clicks":
        from loadtest.bench.quality.with_marsrank import clicks

        yield "marsrank", clicks(given.split, given.models, given.config)
    elif given.name == "leave-one-out":
        from loadtest.bench.quality.with_marsrank import leave_one_out

        yield "marsrank", leave_one_out(given.split, given.config)
    else:
        split = Split.read(given.split)
        for name, answers in rankers(split, given):
            yield name, judge(split, answers)


def main() -> None:
    listing = "\n".join(f"  {name:<17}{text}" for name, text in BENCHMARKS.items())
    parser = argparse.ArgumentParser("quality", epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=BENCHMARKS)
    parser.add_argument("split", type=Path, help="a frozen split's folder, or the papers' file")
    parser.add_argument("--models", type=Path, help="measure this folder's active version, and train nothing")
    parser.add_argument("--config", type=Path, help="marsrank's training settings")
    parser.add_argument("--cpu-seconds", type=float, default=300, help="how long eSASRec trains")
    given = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    start = time.process_time()
    for name, figures in results(given):
        spent, start = round(time.process_time() - start), time.process_time()
        print(json.dumps({"split": given.split.name, "ranker": name, **figures, "cpu seconds": spent}), flush=True)


main()
