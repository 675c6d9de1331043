"""Shops' own exports: the manual's recipes as a shell runs them, and the prices and words that such files hold."""

import random
import re
import subprocess

import duckdb
import pytest

import marsrank
from marsrank.cli.log_options import reads_log
from marsrank.logs.options import ReadOptions
from marsrank.logs.sql import connect, scalar
from marsrank.ranker.spelling import number_or_none
from marsrank.versions.bundle import read_card
from tests.logs.reading import HEADER, T_MS, T, json_lines, run, suggested, validate
from tests.logs.test_manual import MANUAL
from tests.ranker.shelf import NOW_MS, Shelf

EVENTS = HEADER + "".join(f"\nu,{item},{T + at}" for at, item in enumerate("abcd"))
PRICES = {
    "5.00 USD": 5,
    "USD 5": 5,
    "$1,200": 1200,
    "US$1,200.50": 1200.5,
    "-$3": -3,
    "£-3.5": -3.5,
    "12,50 €": 12.5,
    "1.234,50 kr.": 1234.5,
    "Rs. 1,23,456.50": 123456.5,
    "1\xa0234,5\xa0zł": 1234.5,
    "CHF 1'234.50": 1234.5,
    "Rp1.250.000": 1250000,
    "980円": 980,
    "0.125 USD": 0.125,
    "R$ 9,90": 9.9,
    **dict.fromkeys(["1.234 €", "0,125 €", "12,50", "SKU 12", "5 kg", "USD", "$5-$9", "from $5", "-$-3", "$5 USD"]),
}


def options_of_recipe(file):
    """What the manual's command for this file gives marsrank, once a shell has read it."""
    [command] = [block for block in re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL) if f" {file} " in block]
    words = subprocess.check_output(["bash", "-c", f"marsrank() {{ printf '%s\\0' \"$@\"; }}\n{command}"], text=True)
    seen = []

    @reads_log
    def take(events: str, options: ReadOptions, items: str = ""):
        seen.append(vars(options))

    assert run(take, *words.split("\0")[1:-1]).exit_code == 0
    return seen[0]


def listed(items, **rules):
    return "".join(item for item, _ in Shelf(items).rank(sorted(items), **rules))


def test_shopify_keeps_every_line_of_a_paid_order(read):
    lines = [
        *("#1,Ann@x.org,paid,{},a,2,4.50", "#1,Ann@x.org,,{},b,1,3.00", "#1,Ann@x.org,,{},,1,1.00"),
        *("#2,bo@x.org,voided,{},a,1,4.50", "#2,bo@x.org,,{},c,1,2.00", "#3,,paid,{},a,1,4.50"),
    ]
    header = "Name,Email,Financial Status,Created at,Lineitem sku,Lineitem quantity,Lineitem price\n"
    orders = header + "\n".join(line.format("2024-03-15 12:30:00 +0200") for line in lines)
    events = read(orders, **options_of_recipe("orders_export.csv")).events
    found = [(one["user_id"], one["item_id"], one["timestamp_ms"], one["value"]) for one in events]
    assert found == [("ann@x.org", "a", T_MS, 9), ("ann@x.org", "b", T_MS, 3)]


def test_shopify_gives_each_variant_its_products_title(read):
    products = "Handle,Title,Vendor,Type,Variant SKU,Variant Price,Status\n"
    products += "pot,Pot,Elm,tea,a,4.50,active\npot,,,,b,6.00,\npot,,,,,,\ncup,Cup,Elm,tea,c,2.00,archived\n"
    items = read(EVENTS, products, **options_of_recipe("products_export.csv")).items
    assert (items["b"]["title"], items["b"]["price"], items["b"]["category"]) == ("Pot", "6.00", "tea")
    assert listed(items) == "ab"


def test_woocommerce_has_a_list_of_categories(read):
    products = 'ID,SKU,Name,In stock?,Regular price,Categories\n1,a,Pot,1,4,"Home > tea, Sale"\n2,b,Cup,0,3,Sale\n'
    products += '3,c,Pan,backorder,9,"Pots\\, pans, Sale"\n4,d,Lid,1,2,Home > tea\n5,,Set,1,,\n'
    items = read(EVENTS, products, **options_of_recipe("wc-products.csv")).items
    assert (items["a"]["title"], items["a"]["regular price"]) == ("Pot", "4")
    assert [listed(items, filter={"category": one}) for one in ("Sale", "Home > tea", "Pots, pans")] == [
        "ac",
        "ad",
        "c",
    ]


def test_a_merchant_feed_has_prices_and_stock(read, caplog):
    feed = "id\tprice\tavailability\na\t5.00 USD\tout_of_stock\nb\t9.00 USD\tin_stock\nc\t10.00 USD\tpreorder\n"
    items = read(EVENTS, feed, **options_of_recipe("feed.tsv")).items
    assert (listed(items), listed(items, filter={"price": {"lte": 9}})) == ("bc", "b")
    assert items["b"]["price"] == "9.00 USD" and not caplog.text


def test_a_price_is_the_same_number_in_a_file_and_in_a_request(read):
    assert {text: number_or_none(text) for text in PRICES} == PRICES
    events = HEADER + ",x" + "".join(f'\nu,{at},{T},"{text}"' for at, text in enumerate(PRICES))
    result = read(events, features={"x": "numeric"}, skip_bad_rows=True)
    found = dict(zip(result.column("item_id"), result.column("f:x"), strict=True))
    assert {text: found.get(str(at)) for at, text in enumerate(PRICES)} == PRICES


@pytest.mark.parametrize("cell", ["1.234 €", "1234,00"])
def test_an_amount_in_doubt_gets_a_warning_with_a_way_out(read, caplog, cell):
    items = f"item_id;Net price;version\na;12;1.2.3\nb;{cell};2\n"
    read(EVENTS, items)
    [warning] = caplog.messages
    query = re.search(r"--items-select .*(?=; otherwise)", warning)[0]
    mended = read(EVENTS, items, **suggested(query)).items
    assert listed(mended, filter={"net price": {"gte": 1234, "lte": 1234}}) == "b" and len(caplog.messages) == 1


def test_two_currencies_get_a_warning(read, caplog):
    read(EVENTS, "item_id,price\na,5 USD\nb,500 JPY\n")
    assert "'JPY, USD'" in caplog.text


@pytest.mark.parametrize("off", ["Out of stock", "https://schema.org/SoldOut", "outofstock", "0.00", -2, False, "No"])
def test_words_for_off_sale_hide_an_item(read, off):
    items = json_lines(
        *({"item_id": i, "available": one} for i, one in zip("abcd", [off, "In Stock", 3, None], strict=True))
    )
    assert listed(read(EVENTS, items).items) == "bcd"


def test_an_unknown_word_for_availability_stops_with_a_way_out(read):
    items, mapping = "item_id,status\na,vergriffen\nb,in_stock\n", {"available": "status"}
    message = read.error(EVENTS, items, item_column=mapping)
    assert "line 2: available 'vergriffen'" in message
    assert listed(read(EVENTS, items, item_column=mapping, **suggested(message)).items) == "b"


def test_the_hint_for_a_bad_item_row_works(tmp_path):
    (tmp_path / "events.csv").write_text(EVENTS)
    (tmp_path / "items.csv").write_text("item_id,price\na,1\n,2\n")
    files = tmp_path / "events.csv", "--items", tmp_path / "items.csv"
    [option] = re.findall(r"--[\w-]+", validate(*files).output.splitlines()[-1])
    assert validate(*files, option).exit_code == 0


@pytest.mark.parametrize(
    ("times", "warns"), [([T], True), (["2024-01-15T10:30:00Z"], True), ([T, "2024-01-15 10:30:00"], False)]
)
def test_a_timezone_that_moves_no_event_gets_a_warning(read, caplog, times, warns):
    read(HEADER + "".join(f"\nu,a,{time}" for time in times), timezone="Europe/London")
    assert ("--timezone Europe/London moves no event" in caplog.text) == warns


@pytest.mark.parametrize(("cores", "memory", "threads"), [(1, "8GB", 1), (64, "100GB", 8), (64, "3.5GB", 3)])
def test_each_of_duckdbs_threads_has_its_memory(tmp_path, monkeypatch, cores, memory, threads):
    real, host = duckdb.connect, {"threads": cores, "memory_limit": memory}
    monkeypatch.setattr(duckdb, "connect", lambda name, config: real(name, config=host | config))
    with connect(tmp_path) as db:
        assert scalar(db, "SELECT current_setting('threads')") == threads
        assert scalar(db, "SELECT parse_formatted_bytes(current_setting('memory_limit'))") > threads * 450e6


def test_a_shop_whose_customers_order_once_trains(tmp_path):
    draws = random.Random(0)
    makes = [3, *draws.choices(range(8), k=239)]
    orders = {user: [f"printer{make}", f"toner{make}"] for user, make in enumerate(makes)}
    for user in draws.sample(range(1, 240), 150):
        orders[user].append("bag")
    rows = (f"\nu{user},{item},{T + 3600 * user}" for user, items in orders.items() for item in items)
    (log := tmp_path / "orders.csv").write_text(HEADER + "".join(rows))
    assert validate(log).exit_code == 0
    version = marsrank.train(log, out=tmp_path / "models")
    assert "no decay to learn" in " ".join(read_card(tmp_path / "models" / version).quality.warnings)
    ranker = marsrank.Ranker.load(tmp_path / "models", log)
    assert ranker.similar(["printer3"]).ranked[0].item_id == "toner3"
    assert [ranker.recommend(user).ranked[0].item_id for user in ("new", "u0")] == ["bag", "bag"]


@pytest.mark.parametrize(
    ("wanted", "held", "meeting"),
    [
        ("Sale", "Home > tea, Sale", ["Sale"]),
        ({"lte": 9}, "1250", "9.00 USD"),
        ({"gt": "now"}, 20990101, "2099-01-01"),
        ({"gt": "2024-01-01"}, "31/12/2099", 4070908800),
    ],
)
def test_a_condition_that_no_value_meets_gets_a_warning_until_one_does(wanted, held, meeting):
    shelf = Shelf({"a": {"x": held}})
    for kind in ("recommend", "rank", "recommend"):
        [warning] = shelf.ask(kind, ["a"], filter={"x": wanted})[1].warnings
        assert "none passes" in warning and str(held) in warning
    assert not shelf.ask("rank", ["a"], features=[{"x": meeting}], filter={"x": wanted})[1].warnings
    shelf.post({"b": {"x": meeting}})
    assert not shelf.ask("recommend", filter={"x": wanted})[1].warnings


def test_the_warning_comes_when_the_last_offer_has_expired():
    shelf, rule = Shelf({"a": {"expires": NOW_MS + 1000}}), {"filter": {"expires": {"gt": "now"}}}
    assert [len(shelf.ask("recommend", at_ms=NOW_MS + later, **rule)[1].warnings) for later in (0, 2000)] == [0, 1]


def test_a_title_that_looks_like_an_amount_gets_no_warning(read, caplog):
    read(EVENTS, 'item_id,title\na,"10,000,000"\nb,A teapot\n')
    assert not caplog.text
