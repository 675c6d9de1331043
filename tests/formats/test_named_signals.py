"""A version's scores rest on its card, and not on today's table of signals."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from marsrank.errors import MarsrankError
from marsrank.versions.bundle import MANIFEST, read_card, write_card
from marsrank.versions.loading import load_ranker
from tests.formats.busy_shop import result_of

RELEASED = Path(__file__).with_name("format-2-clicks") / "models" / "v1"

# Kernels take their columns from the table on import, so another table needs another process.
LATER_RELEASE = """
import json, sys
from pathlib import Path
from marsrank.ranker.model.signal_table import SIGNALS, Family, Signal, columns

today = {name: signal._replace(scale=signal.scale * 3) for name, signal in SIGNALS.items()}
SIGNALS.clear()
SIGNALS.update(new_of_item=Signal(Family.TREND, 1), new_of_user=Signal(Family.HISTORY, 1), **today)

from marsrank.ranker.model.signals.trend import TrendSignals
from tests.formats.busy_shop import result_of

def of_candidates(self, past, offer, raw, as_before=TrendSignals.of_candidates):
    as_before(self, past, offer, raw)
    raw[..., columns("new_of_item")] = 15

TrendSignals.of_candidates = of_candidates
results = [result_of(Path(folder)) for folder in sys.argv[1:]]
print(json.dumps([(one.scores.tolist(), one.served_inputs([0])["signals"].item(0)) for one in results]))
"""


def with_signals(folder, change):
    """A copy of the released version in today's format, with its list of signals changed."""
    shutil.copytree(RELEASED, folder)
    card = read_card(folder)
    card.featuriser.signals = change(card.featuriser.signals)
    write_card(folder, card)
    return folder


def replacing_the_first(name):
    return lambda signals: {name: 1.0} | dict(list(signals.items())[1:])


def test_added_signals_and_other_default_scales_move_no_saved_versions_scores(tmp_path):
    saved = with_signals(tmp_path / "saved", dict)
    assert json.loads((saved / MANIFEST).read_text())["format"] == 3
    newer = with_signals(tmp_path / "newer", replacing_the_first("new_of_item"))
    settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    command = [sys.executable, "-c", LATER_RELEASE, RELEASED, saved, newer]
    of_released, of_saved, of_newer = json.loads(
        subprocess.check_output(command, env=settings, cwd=Path(__file__).parents[2])
    )
    assert of_released[0] == of_saved[0] == result_of(RELEASED).scores.tolist()
    assert of_newer[1] == np.log2(1 + 15) / 4


@pytest.mark.parametrize("name", ["trend_2d", "near_all", "had_all", "own_trend_14d", "choices_1h"])
def test_the_cards_scale_is_the_one_that_is_served(tmp_path, name):
    changed = with_signals(tmp_path / "v1", lambda signals: signals | {name: signals[name] / 2})
    before, after = (result_of(folder).served_inputs(np.arange(5)) for folder in (RELEASED, changed))
    featuriser = read_card(changed).featuriser
    differing = [
        listed.names[column]
        for key, listed in (("signals", featuriser.candidate_signals), ("user_signals", featuriser.user_signals))
        for column in range(len(listed))
        if (before[key][..., column] != after[key][..., column]).any()
    ]
    assert differing == [name]


def test_a_card_that_names_an_unknown_signal_is_refused(tmp_path):
    with pytest.raises(MarsrankError, match=r"v1 reads signals that this marsrank cannot compute \(weather\): upgrade"):
        load_ranker(with_signals(tmp_path / "v1", replacing_the_first("weather")))
