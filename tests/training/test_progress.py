import io
from types import SimpleNamespace

from rich.console import Console

from marsrank_train.training import progress
from marsrank_train.training.progress import COSTS, Progress
from tests.shops import generate, publish


def test_the_time_left_covers_later_stages_and_leaves_a_slow_first_step_out(monkeypatch):
    clock, out = SimpleNamespace(now=1.0), io.StringIO()
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    shown = Progress(Console(file=out))
    shown.expect("sequence", 601)
    shown.expect("heads", 600 * COSTS["sequence"] / COSTS["heads"])
    clock.now += 500
    for _ in range(121):
        shown.advance("Training", "sequence", 1)
        clock.now += 1
    assert out.getvalue().splitlines() == ["Training: about 19 min left", "Training: about 18 min left"]

    shown.expect("sequence", 0)  # it stopped early
    Console(file=(bar := io.StringIO())).print(shown)
    assert "about 10 min left Training" in bar.getvalue()


def test_a_run_expects_about_as_much_work_as_it_does(tmp_path, monkeypatch):
    expected, done = {}, dict.fromkeys(COSTS, 0)
    monkeypatch.setattr(Progress, "expect", lambda _, work, count: expected.setdefault(work, count))
    monkeypatch.setattr(Progress, "advance", lambda _, title, work, count: done.update({work: done[work] + count}))
    publish(generate(users=300), tmp_path, epochs=2, patience=10)
    for work in ("sequence", "replay", "heads"):
        assert 0.7 < done[work] / expected[work] < 1.5, work
