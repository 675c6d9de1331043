"""A list for every user of a log, made on all cores and written to one file."""

import logging
import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from marsrank.cores import cores
from marsrank.errors import MarsrankError
from marsrank.events import now_ms
from marsrank.library import Ranker
from marsrank.logs.sql import connect, literal
from marsrank.logs.writing import output_format, refuse_formulas, write_rows
from marsrank.questions import ListFields

USERS_A_TASK = 512
ROWS = """
SELECT user_id, rank::INTEGER AS rank, item.item_id, item.score {more} FROM (
    SELECT user_id, arm, unnest(range(1, len(ranked) + 1)) AS rank,
        unnest(if(arm IS NOT NULL AND len(ranked) = 0, [NULL], ranked)) AS item
    FROM read_json({path}, format = 'newline_delimited', columns = {{user_id: 'VARCHAR', arm: 'VARCHAR',
        ranked: 'STRUCT(item_id VARCHAR, score FLOAT, because VARCHAR, attributes JSON)[]'}}))"""


@dataclass(frozen=True)
class Mailing:
    ranker: Ranker
    user_ids: Sequence[str]
    top_k: int | None
    fields: ListFields

    def lines(self, start: int) -> bytes:
        """One task's lists, as JSON Lines."""
        user_ids = self.user_ids[start : start + USERS_A_TASK]
        answers = self.ranker.recommend_many(user_ids, self.top_k, **self.fields)
        lists = [
            {"user_id": user_id, "arm": one.arm, "ranked": one.ranked}
            for user_id, one in zip(user_ids, answers, strict=True)
        ]
        return msgspec.json.Encoder().encode_lines(lists)


def check_output(out: Path, *inputs: Path | None) -> None:
    """Finds a bad place for the output before the work, not after."""
    output_format(out)
    for given in filter(None, inputs):
        if out.resolve().is_relative_to(given.resolve()):
            raise MarsrankError(f"--out {out} would replace or become part of {given}; name another file")
    if out.exists() and not out.is_file():
        raise MarsrankError(f"--out {out} is not a plain file")
    out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(out.parent, os.W_OK):
        raise MarsrankError(f"--out {out}: its folder cannot be written to")


def write_lists(
    ranker: Ranker,
    out: Path,
    top_k: int | None,
    fields: ListFields,
    workers: int | None = None,
    progress: Callable[[int], None] = lambda users: None,
) -> int:
    """Writes `user_id`, `rank`, `item_id` and `score`, in order of user and rank, and `arm`, `because` and
    `attributes` where the rules give them. A user of a test whose list is empty has one row with no item. Returns the
    number of rows."""
    # All users are scored for one moment, however long the run takes.
    mailing = Mailing(ranker, ranker.user_ids, top_k, fields | {"at": fields.get("at") or now_ms()})
    if not mailing.user_ids:
        raise MarsrankError("the store has deleted every user of this log")
    # A bad rule stops here, and the workers inherit the filter's cached lists.
    for warning in ranker.recommend(mailing.user_ids[0], top_k, **mailing.fields).warnings or ():
        logging.getLogger("marsrank").warning("Warning: %s", warning)
    starts = range(0, len(mailing.user_ids), USERS_A_TASK)
    with tempfile.TemporaryDirectory(prefix="marsrank-") as scratch:
        lists = Path(scratch, "lists.jsonl")
        if output_format(out) == "csv":
            _refuse_formulas_early(Path(scratch), mailing.user_ids)
        with _in_parallel(mailing, starts, workers or cores()) as parts, lists.open("wb") as file:
            for start, part in zip(starts, parts, strict=True):
                file.write(part)
                progress(min(start + USERS_A_TASK, len(mailing.user_ids)))
        with connect(Path(scratch)) as db:
            return write_rows(db, ROWS.format(path=literal(lists), more=_more_columns(ranker, fields)), out)


def _more_columns(ranker: Ranker, fields: ListFields) -> str:
    arms = ranker.shelves.arms_of(shelf) if (shelf := fields.get("shelf")) else ()
    asked = {name for given in (fields, *(arm.fields for arm in arms)) for name, value in given.items() if value}
    columns = {"arm": len(arms) > 1, "item.because": "because" in asked, "item.attributes": "fields" in asked}
    return "".join(f", {column}" for column, is_given in columns.items() if is_given)


def _refuse_formulas_early(scratch: Path, user_ids: Sequence[str]) -> None:
    with connect(scratch) as db:
        odd = [user_id for user_id in user_ids if not user_id[0].isalnum()]
        db.execute("CREATE TABLE users AS SELECT unnest(?::VARCHAR[]) AS user_id", [odd])
        refuse_formulas(db, "FROM users")


@contextmanager
def _in_parallel(mailing: Mailing, starts: range, workers: int) -> Iterator[Iterator[bytes]]:
    if min(workers, len(starts)) == 1:
        yield map(mailing.lines, starts)
        return
    # Forked, so that the workers share the log, the catalogue and the model.
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(min(workers, len(starts)), context, _start_worker, (mailing,))
    try:
        yield pool.map(_lines, starts)
    except BrokenProcessPool:
        raise MarsrankError("a worker was killed, perhaps for want of memory; try fewer --workers") from None
    finally:
        pool.shutdown(cancel_futures=True)


_worker_mailing: Mailing


def _start_worker(mailing: Mailing) -> None:
    global _worker_mailing
    _worker_mailing = mailing
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _lines(start: int) -> bytes:
    return _worker_mailing.lines(start)
