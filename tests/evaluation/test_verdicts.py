import pytest

from marsrank.evaluation.verdicts import judge
from marsrank.versions.quality import ClickQuality, ClickRow, Difference, TopQuality, TopRow


def top(group, ndcg, margin=0.005, requests=1000, users=500):
    model, trending = (TopQuality(ndcg=value, hit_rate=0.2, coverage=0.1) for value in (ndcg, 0.1))
    lead = Difference(mean=ndcg - 0.1, margin=margin)
    fields = {"model": model, "lists": {"trending": trending}, "best_list": "trending", "lead": lead}
    return TopRow(group=group, requests=requests, users=users, **fields)


def clicks(group, log_loss):
    model, rates = (
        ClickQuality(log_loss=one, auc=0.6, calibration_error=0, slate_ndcg=None) for one in (log_loss, 0.6)
    )
    lead = Difference(mean=0.6 - log_loss, margin=0.005)
    return ClickRow(group=group, rows=1000, users=500, model=model, click_rates=rates, lead=lead)


def test_each_route_gets_a_plain_verdict():
    quality = judge(0, [top("all", 0.2), top("cold route", 0.093), top("sparse route", 0.3, users=12)], [])
    assert [verdict.text for verdict in quality.verdicts] == [
        "The cold route is worse than the trending list: NDCG@10 0.0930 against 0.1000.",
        "The sparse route was validated on too little: 1,000 rows of 12 users,"
        " where a verdict needs 200 rows of 30 users.",
        "The dense route was not validated: no newer row takes it.",
    ]
    assert not quality.warnings and not quality.refusal


@pytest.mark.parametrize(
    ("rows", "refused"),
    [
        ([top("all", 0.093)], True),
        ([top("all", 0.097)], False),
        ([top("all", 0.2), top("dense route", 0.08)], True),
        ([top("all", 0.0, requests=50)], False),
    ],
)
def test_only_a_clear_loss_is_refused(rows, refused):
    assert bool(judge(0, rows, []).refusal) == refused


def test_a_small_log_is_called_small():
    [warning] = judge(0, [top("all", 0.9, requests=7, users=5)], []).warnings
    assert "too small" in warning and "7 rows of 5 users" in warning


def test_with_labels_a_verdict_says_which_rows_it_counts():
    tops, few = [top("all", 0.2), top("dense route", 0.2, requests=460)], clicks("all", 0.55)
    few.rows = 12
    quality = judge(0, tops, [few, few.model_copy(update={"group": "sparse route"})])
    assert "too few labelled rows" in quality.warnings[0] and "12 labelled rows" in quality.verdicts[1].text
    assert quality.verdicts[2].text == "The dense route was not validated: no newer labelled row takes it."
    uncalibrated = clicks("cold route", 0.5).model_copy(update={"lead": None})
    assert judge(0, tops, [uncalibrated]).verdicts[0].text.endswith("no newer chosen row takes it.")


def test_a_click_model_is_judged_by_log_loss_alone():
    assert not judge(0, [top("all", 0.01)], [clicks("all", 0.55)]).refusal
    assert "log loss 0.6500 against 0.6000" in judge(0, [top("all", 0.3)], [clicks("all", 0.65)]).refusal
