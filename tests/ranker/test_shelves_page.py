import csv
import json
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

from tests.running import RunningService, marsrank

PAGE = Path(__file__).parents[2] / "docs" / "shelves.md"


def commands():
    """The page's commands, split into words."""
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)).replace("\\\n", "")
    return [shlex.split(command) for command in re.split(r"\n(?=curl|marsrank)", script)]


def test_the_pages_requests_give_what_it_says(shop, own):
    items = {item["item_id"]: item for item in shop.log.items}
    had = {event["item_id"] for event in shop.log.events if event["user_id"] == "u1"}
    with RunningService(**own) as service:
        answers = [
            service.request("POST", words[1].removeprefix("localhost:8000"), json.loads(words[-1]))
            for words in commands()
            if words[0] == "curl"
        ]
        lists = [{one["item_id"]: one["score"] for one in answer["ranked"]} for answer in answers if "ranked" in answer]
        home, product, new_product, basket, search, again, varied, dear, without_hidden = lists
        scores = {
            item: service.score("u1", [item], at=answers[0]["t_now"])["scores"][0] for item in home | search | dear
        }
        hidden = service.get("/v1/items/i15")

    assert len({items[item]["category"] for item in home}) == 5
    assert all(abs(score / scores[item] - 1) < 1e-3 for item, score in home.items())
    assert len(product) == 4 and "i3" not in product
    assert all(items[item]["stock"] != "0" for item in home | product)
    assert [items[item]["title"].split()[-1] for item in new_product] == ["teapot"] * 4
    assert len(basket) == 3 and not basket.keys() & {"i3", "i15", "i8", *had}
    assert all(float(items[item]["price"]) <= 15 for item in basket)
    boosts = {item: 1.5 if items[item]["brand"] == "cedar" else 1 for item in ("i3", "i15", "i39", "i51", "i63")}
    assert {item: round(score / scores[item], 1) for item, score in search.items()} == boosts
    assert 1.5 in boosts.values()
    assert again and again.keys() <= had
    assert len(varied) == 6 and max(Counter(items[item]["brand"] for item in varied).values()) <= 2
    [described] = [answer["ranked"] for answer in answers if "attributes" in answer.get("ranked", [{}])[0]]
    assert all(one["attributes"].keys() == {"title", "price"} for one in described)
    assert all(one["attributes"]["title"] == items[one["item_id"]]["title"] for one in described)
    assert {one["because"] for one in described if "because" in one} <= had and any(
        "because" in one for one in described
    )
    assert len(dear) == 5
    assert all(
        abs(score / scores[item] / float(items[item]["price"]) ** 0.5 - 1) < 1e-3 for item, score in dear.items()
    )
    assert list(without_hidden) == ["i3"]
    assert hidden["features"]["title"] == items["i15"]["title"]


def test_the_pages_mailing(shop, tmp_path):
    shutil.copytree(shop.models, tmp_path / "marsrank-demo" / "models")
    shop.log.write(tmp_path / "marsrank-demo")
    [words] = [words for words in commands() if words[0] == "marsrank"]
    marsrank(*words[1:], cwd=tmp_path)
    with (tmp_path / "lists.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 5 * len({event["user_id"] for event in shop.log.events})
