import pytest

from tests.logs.reading import HEADER, T, validate

ROWS = [
    ("buy", ""),
    ("Refund", ""),
    (" HIDE\t", "0"),
    ("return", "1"),
    ("", "-1"),
    ("view", "\N{MINUS SIGN}1.0"),
    ("it's Öde", ""),
]
LOG = f"{HEADER},action,label\n" + "".join(f"u,i{n},{T + n},{row[0]},{row[1]}\n" for n, row in enumerate(ROWS))


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({}, [None, -1, -1, 1, -1, -1, None]),
        ({"negative_actions": ""}, [None, None, 0, 1, -1, -1, None]),
        ({"negative_actions": []}, [None, None, 0, 1, -1, -1, None]),
        ({"negative_actions": "hide, IT'S öDE"}, [None, None, -1, 1, -1, -1, -1]),
        ({"negative_actions": ["hide", "IT'S öDE"]}, [None, None, -1, 1, -1, -1, -1]),
        ({"positive_actions": ("Refund",)}, [None, None, -1, 1, -1, -1, None]),
        ({"label": "action = 'Refund'"}, [0, 1, -1, -1, 0, 0, 0]),
        ({"label": "CASE WHEN action = 'buy' THEN -1 ELSE 1 END"}, [-1, 1, 1, 1, 1, 1, 1]),
    ],
)
def test_which_rows_are_rejections(read, options, labels):
    result = read(LOG, **options)
    assert result.column("label") == labels
    assert f"7 kept ({labels.count(-1)} rejection" in str(result.summary)


def test_what_is_no_label_and_no_filter(read):
    assert "label '-2' is not 1, 0 or -1" in read.error(f"{HEADER},label\nu,i,{T},-2\n")
    assert "1, 0 or -1" in read.error(LOG, label="-2")
    assert "does not come to true or false" in read.error(LOG, where="-1")


def test_an_action_is_not_both_positive_and_negative(read):
    assert "both name 'hide'" in read.error(LOG, positive_actions=("Hide",), negative_actions="hide")


@pytest.fixture
def check(tmp_path):
    def check(actions, *arguments):
        rows = [f"u,i{n},{T + n},{action}" for n, action in enumerate(actions.split())]
        (tmp_path / "log.csv").write_text("\n".join([f"{HEADER},action", *rows]))
        return validate(tmp_path / "log.csv", *arguments)

    return check


def test_validate_counts_rejections_and_leaves_them_out_of_histories(check):
    result = check("buy hide hide hide refund buy")
    assert result.exit_code == 0
    assert "Rejections 4 rows" in result.output and "1-4: 1, 5-9: 0" in result.output
    assert "Repeats" not in result.output and "Labels" not in result.output


def test_rejections_are_nothing_to_train_on(check, tmp_path):
    assert "or is a rejection" in str(check("hide refund").exception)
    assert "too short" in str(check("buy refund").exception)
    assert "too short" in str(check("hide buy").exception)
    assert check("borrow return", "--positive-actions", "return").exit_code == 0
    (tmp_path / "train.toml").write_text('positive_actions = ["return"]')
    assert "2 kept\n" in check("borrow return", "--config", tmp_path / "train.toml").output
    by_label = "--label", "CASE WHEN action = 'skip' THEN -1 ELSE 1 END"
    assert "its rows are rejections" in str(check("buy skip", "--positive-actions", "skip", *by_label).exception)


@pytest.mark.parametrize(
    ("variable", "arguments", "kept"),
    [
        ("", (), "5 kept\n"),
        ("skip", (), "5 kept (2 rejections)\n"),
        ("skip", ("--negative-actions", ""), "5 kept\n"),
        ("", ("--negative-actions", "skip,hide"), "5 kept (3 rejections)\n"),
    ],
)
def test_the_option_wins_over_the_variable(check, monkeypatch, variable, arguments, kept):
    monkeypatch.setenv("MARSRANK_NEGATIVE_ACTIONS", variable)
    assert kept in check("buy hide skip skip buy", *arguments).output
