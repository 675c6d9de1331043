import numpy as np
import pytest

from marsrank.events import DAY_MS, HOUR_MS, parse_time_ms, time_resolution_ms
from marsrank.logs.options import ReadOptions
from marsrank.logs.reader import open_log
from marsrank.ranker.model.features import Feature, FeatureGroup
from marsrank.ranker.spelling import by_feature_name, number_or_none, value_text

MORNING_MS = 1_710_498_600_000  # 2024-03-15 10:30 UTC


def test_a_request_takes_the_times_that_a_file_takes(tmp_path):
    texts = [
        "2024-03-15 10:30:00 UTC",
        "2024-03-15 10:30:00.000 UTC",
        "2024-03-15 12:30:00 +0200",
        "2024-03-15 10:30:00+00",
        "2024-03-15 5:30 GMT-5",
        " 2024-03-15t10:30:00z ",
        "20240315T103000Z",
        "2024/03/15 10:30",
        "2024年3月15日 10:30",
        "March 15th, 2024 10:30 a.m.",
        "Mar 15, 2024 at 10:30 pm +12:00",
        "Fri, 15 Mar 2024 10:30:00 GMT",
        "Fri Mar 15 10:30:00 +0000 2024",
        "15-Mar-24 10:30",
        "15/Mar/2024:11:30:00 +0100",
    ]
    assert {text: parse_time_ms(text) for text in texts} == dict.fromkeys(texts, MORNING_MS)
    (tmp_path / "log.csv").write_text(
        "user_id,item_id,timestamp\n" + "".join(f'u,i,"{text}"\n' for text in texts), "utf-8"
    )
    with open_log(tmp_path / "log.csv", None, ReadOptions()) as log:
        assert log.db.sql("SELECT timestamp_ms FROM events").fetchall() == [(MORNING_MS,)] * len(texts)


def test_a_day_alone_is_its_midnight():
    assert {parse_time_ms(text) for text in ("15-Mar-2024", "2024-3-15", "2024-03-15 UTC")} == {1_710_460_800_000}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("03/04/2024", "day or its month first"),
        ("15.03.2024 10:30", "day or its month first"),
        ("2024-03-15 10:30 EST", "ISO 8601"),
        ("2024-03-15 13:30 AM", "ISO 8601"),
        ("2024-02-30 10:30 UTC", "ISO 8601"),
        ("", "ISO 8601"),
        ("20240315", "before 1990"),
    ],
)
def test_a_time_that_could_be_misread_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_time_ms(text)


@pytest.mark.parametrize(
    ("offsets_ms", "step_ms"),
    [
        ((0, 7000, 90_000), 1000),
        ((0, 1, DAY_MS), 1),
        ((0, HOUR_MS), HOUR_MS),
        ((0, 5 * HOUR_MS, 3 * DAY_MS), HOUR_MS),
        ((0, DAY_MS, 3 * DAY_MS), DAY_MS),
        ((0, DAY_MS - HOUR_MS, 9 * DAY_MS), DAY_MS),
    ],
)
@pytest.mark.parametrize("start_ms", [MORNING_MS, 1_710_460_800_000])
def test_the_resolution_of_a_log(offsets_ms, step_ms, start_ms):
    assert time_resolution_ms({(start_ms + one) % DAY_MS for one in offsets_ms}, max(offsets_ms)) == step_ms


@pytest.mark.parametrize("same", [(5, 5.0, "5", "5.0", np.float32(5)), (True, "true", "True", "TRUE", np.True_)])
def test_spellings_of_one_value_give_one_token(same):
    for trained_on in same:
        group = FeatureGroup(features=[Feature.fit("Size", "categorical", [trained_on, "other", "other", None])])
        assert group.encode({"size": same}, len(same)).tokens.ravel().tolist() == [3] * len(same)


def test_text_that_only_looks_like_a_number_stays_text():
    texts = ["007", "7", "1.10", "1.1", "07.0", "1e3", " 7"]
    assert list(map(value_text, texts)) == texts


def test_a_format_1_vocabulary_keeps_its_tokens():
    feature = Feature(name="size", kind="categorical", values=["5.0", "True", "6", "6.0"])
    tokens = FeatureGroup(features=[feature]).encode({"size": ["5.0", 5.0, 5, "True", True, "6", "6.0"]}, 7).tokens
    assert tokens.ravel().tolist() == [2, 2, 2, 3, 3, 4, 5]


def test_booleans_are_numbers_in_every_spelling():
    values = [True, "true", "FALSE", " 2.5", "nan", "-inf", "soon", [1], 10**400]
    assert list(map(number_or_none, values)) == [1, 1, 0, 2.5, None, None, None, None, None]


def test_names_lose_their_case_and_padding():
    assert by_feature_name({" Device": "phone", "device": None, "PRICE": 2}) == {"device": "phone", "price": 2}


def test_a_text_becomes_a_bounded_number_of_shared_words():
    long = " ".join(f"w{n}" for n in range(40))
    feature = Feature.fit("title", "text", ["Red mug", "red teapot", "Blue MUG, tall", long, long + " x", None])
    assert feature.slots == 16
    assert {"red", "mug"} < set(feature.values)
    assert "teapot" not in feature.values
    tokens = FeatureGroup(features=[feature]).encode({"title": ["RED vase-mug", "vase", None, long]}, 4).tokens
    assert tokens[0, :3].tolist() == [1 + feature.token_of["red"], 1 + feature.token_of["mug"], 0]
    assert tokens[1].tolist() == tokens[2].tolist() == [1] + [0] * 15
    assert len(set(tokens[3].tolist())) == 16


def test_a_category_may_be_a_list():
    feature = Feature.fit("category", "categorical", [["b", "a"], "a|c", 5.0])
    assert (feature.values, feature.slots) == (["a", "5", "b", "c"], 2)
    tokens = FeatureGroup(features=[feature]).encode({"category": [["a", "b"], "b | a", "5.0|a"]}, 3).tokens
    assert tokens.tolist() == [[2, 4], [2, 4], [2, 3]]
