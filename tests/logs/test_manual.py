"""Runs the commands of docs/logs.md on generated files in the layouts that they are for."""

import gzip
import re
import shlex
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.logs.reading import T, json_lines, validate

MANUAL = (Path(__file__).parents[2] / "docs/logs.md").read_text(encoding="utf-8")
RECIPES = dict(re.findall(r"^\| ([\w ]+).*? \| `marsrank validate (.*)` \|$", MANUAL, re.MULTILINE))
EXAMPLES = re.findall(r"^marsrank validate ((?!events.csv|orders_export).*)$", MANUAL.replace("\\\n", ""), re.MULTILINE)
EVENTS = [(n % 4 + 1, n % 5 + 1, T + 60 * n) for n in range(20)]  # user, item, time
ITEMS = range(1, 6)


def iso(time):
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M:%S")


def table(header, row, rows=EVENTS):
    return header + "".join(row(*each) + "\n" for each in rows)


def items(header, row):
    return table(header, row, zip(ITEMS))


def ga4(user, item, time, name="view_item"):
    ids = {"user_id": None, "user_pseudo_id": f"{user}.1700000000", "device": {"category": "mobile"}}
    bought = [{"item_id": f"SKU{item}", "item_category": "Shoes", "price": 4.5, "quantity": "2"}] * (
        name != "page_view"
    )
    return {"event_timestamp": f"{time}000123", "event_name": name, "items": bought} | ids


def segment(user, item, time):
    ids = {"userId": {3: 3, 4: "4" if item % 2 else 4}.get(user), "anonymousId": f"a{user}"}
    event = {"type": "track", "event": "Product Viewed", "timestamp": iso(time).replace(" ", "T") + ".000Z"}
    return event | ids | {"properties": {"product_id": f"p{item}", "price": 9.5}}


def metarank(user, item, time):
    return {"event": "interaction", "user": f"u{user}", "item": f"i{item}", "timestamp": f"{time}000", "type": "click"}


FILES = {
    "ga4.json": json_lines(*(ga4(*event) for event in EVENTS), ga4(9, 9, T, "page_view"), ga4(1, 1, T + 5, "refund")),
    "segment.jsonl": json_lines(*(segment(*event) for event in EVENTS), {"type": "identify", "traits": {"a": 1}}),
    "snowplow.csv": table(
        "domain_userid,user_id,derived_tstamp,ecommerce_action_type,product_id,product_category,product_price,"
        "product_quantity\n",
        lambda user, item, time: (
            f"d{user},{'NULL' if user > 1 else 'ann'},{iso(time)}.83,{'product_view' if item > 1 else 'transaction'},"
            f"{item},Shoes,2.5,{'NULL' if user > 1 else 3}"
        ),
    ),
    "interactions.csv": table("USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE\n", "{},{},{},CLICK".format),
    "items.csv": items("ITEM_ID,GENRES,CREATION_TIMESTAMP\n", "{},Drama|Comedy,1700000000".format),
    "metarank.jsonl": json_lines(
        {"event": "item", "item": "i1", "timestamp": T, "fields": [{"name": "a", "value": 1}, {"value": ["x"]}]},
        {"event": "ranking", "user": "u1", "timestamp": f"{T}000", "items": [{"id": "i1"}]},
        *(metarank(*event) for event in EVENTS),
    ),
    "shop.inter": table("user_id:token\titem_id:token\trating:float\ttimestamp:float\n", "{}\t{}\t4\t{}".format),
    "shop.item": items("item_id:token\tmovie_title:token_seq\tclass:token_seq\n", "{}\tA film\tDrama Comedy".format),
    "ratings.csv": table("userId,movieId,rating,timestamp\n", "{0},{1},{1}.0,{2}".format),
    "movies.csv": items("movieId,title,genres\n", '{},"Film, The (1999)",Drama|Comedy'.format),
    "events.csv": table("timestamp,visitorid,event,itemid,transactionid\n", "{2}123,{0},view,{1},".format),
    **{
        f"item_properties/part{part}.csv": items(
            "timestamp,itemid,property,value\n", f"{T + part},{{0}},categoryid,{part}\n{T},{{0}},790,n12.000".format
        )
        for part in (1, 2)
    },
    "ratings.dat.gz": table("", lambda user, item, time: f"{user}::00{item}::{item * 2}::{time}"),
    "behavior.csv.gz": table("", "{},{},7,pv,{}".format) + "1,2,7,pv",
    "invoices.csv.gz": table(
        "InvoiceNo,StockCode,Quantity,InvoiceDate,CustomerID,UnitPrice\n"
        f"1,9,1,{iso(T)},,1\nC2,1A,-1,{iso(T + 5)},1,2.5\n",
        lambda user, item, time: f"536365,{item}A,6.0,{iso(time)},{user},2.5",
    ),
    "sessions.jsonl": json_lines(
        *({"session": n, "events": [{"aid": i, "ts": t * 1000} for u, i, t in EVENTS if u == n]} for n in range(1, 5))
    ),
    "properties.csv": items("timestamp,item_id,property,value\n", "1,{0},category,a\n1,{0},price,5".format),
}
WITHOUT_CATEGORIES = ("segment.jsonl", "metarank.jsonl", "ratings.dat.gz", "invoices.csv.gz")
KEPT = {
    "ga4.json": "21 kept (1 rejection)",
    "invoices.csv.gz": "21 kept (1 rejection)",
    "ratings.csv": "20 kept (8 rejections)",
    "ratings.dat.gz": "20 kept (8 rejections)",
}
VALUES = {
    "ga4.json": "in 1 row: 0.00 earned, and 9.00 paid back",
    "snowplow.csv": "in 4 rows: 15.00 earned, and 0.00 paid back",
    "invoices.csv.gz": "in 21 rows: 300.00 earned, and 2.50 paid back",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "item_properties").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_manual_has_every_recipe():
    assert (len(RECIPES), len(EXAMPLES)) == (8, 4)


@pytest.mark.parametrize("command", [*RECIPES.values(), *EXAMPLES], ids=lambda command: command.split()[0])
def test_a_command_of_the_manual_reads_its_layout(folder, command):
    words = shlex.split(command)
    result = validate(*words)
    assert result.exit_code == 0, result.exception
    categorised = 0 if words[0] in WITHOUT_CATEGORIES else 5
    for fact in (
        ": " + KEPT.get(words[0], "20 kept"),
        "Users      4\n",
        f"Items      5, of which {categorised} have",
        f"Span       {iso(T)} UTC",
    ):
        assert fact in result.output
    assert dict(re.findall(r"  (Value) +(.*)", result.output)).get("Value") == VALUES.get(words[0])


def test_movielens_rejects_ratings_up_to_two(read):
    words = shlex.split(RECIPES["MovieLens"])
    log = table("user_id,item_id,rating,timestamp\n", f"u,{{0}},{{0}},{T}".format, zip((0.5, 1, 2, 2.5, 3.5, 4, 5)))
    assert read(log, label=words[words.index("--label") + 1]).column("label") == [-1, -1, -1, 0, 0, 1, 1]


def test_recbole_gives_two_categories(folder, read):
    query = shlex.split(RECIPES["RecBole"])[-1]
    column = {"user_id": "user_id:token", "item_id": "item_id:token", "timestamp": "timestamp:float"}
    result = read(folder / "shop.inter", folder / "shop.item", column=column, items_select=query)
    assert result.items["1"] == {"category": ["Drama", "Comedy"]}
