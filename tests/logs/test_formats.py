"""Every form of one log gives the same tables."""

import bz2
import gzip
import json
import lzma
import tarfile
import tempfile

import pytest

from marsrank.logs.files import zstd
from tests.logs.reading import HEADER, T_MS, T, parquet

CLEAN = f"{HEADER}\né,007,{T}\nu2,7,{T + 1}\n"
EXPECTED = [
    {"user_id": user, "item_id": item, "timestamp_ms": ms, "action": ""}
    | dict.fromkeys(("label", "request_id", "position", "value"))
    for user, item, ms in (("u2", "7", T_MS + 1000), ("é", "007", T_MS))
]
JSON_LINES = (
    f'{{"user_id":"é","item_id":"007","timestamp":{T}}}\n{{"timestamp":{T_MS + 1000},"item_id":7,"User_ID":"u2"}}'
)
FORMS = {
    "clean": CLEAN,
    **{f"delimiter {each!r}": CLEAN.replace(",", each) for each in ("\t", ";", "|", "::")},
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "header spelling": CLEAN.replace(HEADER, "User ID,itemId,TIMESTAMP"),
    "padded": CLEAN.replace(",", " ,  "),
    "padded and quoted": f'user_id,  item_id,  timestamp\n"é" ,  "007",  "{T}"\nu2, "7"  , {T + 1}\n',
    "quoted": f'"user_id","item_id","timestamp"\n"é","007","{T}"\n"u2","7","{T + 1}"\n',
    "column order": f",timestamp,item_id,user_id\n0,{T + 1},7,u2\n1,{T},007,é\n",
    "title": 'Export of "5 users, March\n\nsep=,\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,\n,\n , ,\n"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "repeated header": CLEAN + HEADER,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "zstd": zstd.compress(CLEAN[:30].encode()) + zstd.compress(CLEAN[30:].encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "microseconds": CLEAN.replace(f"{T}", f"{T}000123").replace(f"{T + 1}", f"{T + 1}000123456"),
    "json array": "[\n" + JSON_LINES.replace("\n", ",\n") + "\n]",
    "json lines": JSON_LINES,
    "json lines, as Windows saves them": "\ufeff\r\n" + JSON_LINES.replace("\n", "\r\n \r\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_agree(read, form):
    assert read(FORMS[form]).events == EXPECTED


def test_options_for_names_delimiter_and_encoding(read):
    assert read(CLEAN.partition("\n")[2].replace(",", "::"), columns=tuple(HEADER.split(","))).events == EXPECTED
    assert read(CLEAN.replace("user_id", "Customer"), column={"user_id": "customer"}).events == EXPECTED
    assert read(CLEAN.replace(",", "^"), delimiter="^").events == EXPECTED
    assert read(CLEAN.encode("utf-16"), encoding="utf-16").events == EXPECTED


def test_a_mapping_beats_a_column_of_our_name(read):
    result = read(f"{HEADER},visitor\nu,i,{T},v\n", column={"user_id": "visitor"})
    assert result.column("user_id") == ["v"]


def test_ids_are_opaque(read):
    ids = ["0054890", "54890", "NA", "null", "1e3", " a ", "#1", "a,b", 'x"y', "two\nlines", "é" * 256]
    rows = "".join('u,"{}",{}\n'.format(each.replace('"', '""'), T) for each in ids)
    assert read(f"{HEADER}\n{rows}").column("item_id") == sorted(ids)


def test_json_ids_and_late_keys(read):
    ids = [12345678901234567890123, 17850.0, "17850.0", "[1]", 1.5, True, [1], {"a": 1}]
    rows = [{"user_id": "u", "item_id": each, "timestamp": T} for each in ids]
    rows += [rows[0] | {"user_id": "v"}] * 30_000 + [rows[0] | {"category": ["a", "b"], "it's/~": 1}]
    result = read("\n".join(map(json.dumps, rows)), skip_bad_rows=True)
    assert set(result.column("item_id")) == {"12345678901234567890123", "17850", "17850.0", "[1]"}
    assert result.bad_lines == [5, 6, 7, 8]
    assert result.items == {"12345678901234567890123": {"category": "a|b"}}


@pytest.mark.parametrize(
    "time", [str(T), "TIMESTAMP_NS '2024-03-15 11:30:00'", "TIMESTAMPTZ '2024-03-15 05:30:00-05'", f"{T}.0::DOUBLE"]
)
def test_parquet_types(read, tmp_path, time):
    path = parquet(tmp_path / "p", f"SELECT 17850.0::DOUBLE user_id, 7 item_id, {time} AS timestamp, true AS label")
    (event,) = read(path, timezone="Europe/Paris").events
    assert list(event.values()) == ["17850", "7", T_MS, "", 1, None, None, None]


def test_parquet_floats_that_are_no_ids(read, tmp_path):
    query = f"SELECT unnest([1, 1.5, 1e17, 'nan']::DOUBLE[]) user_id, 'i' item_id, {T} AS timestamp"
    result = read(gzip.compress(parquet(tmp_path / "p", query).read_bytes()), skip_bad_rows=True)
    assert result.column("user_id") == ["1"]
    assert "row 2: user_id '1.5' is not text or a whole number" in str(result.summary.first_bad[0])
    assert result.bad_lines == [2, 3, 4]


def test_a_folder_of_mixed_files_with_odd_names(read, tmp_path):
    folder = tmp_path / "it's [a]*"
    (folder / "day=1").mkdir(parents=True)
    (folder / "day=1" / "?.csv").write_text(f"{HEADER}\né,007,{T}\n", encoding="utf-8")
    parquet(tmp_path / "p", f"SELECT 'u2' user_id, 7 item_id, {T + 1} AS timestamp").rename(folder / "[x].parquet")
    for name, text in {"_SUCCESS": "x", ".p.crc": "x", "empty.csv": "", "items.csv": "item_id\n7\n"}.items():
        (folder / name).write_text(text)
    result = read(folder, folder / "items.csv")
    assert (result.events, result.items, len(result.summary.files)) == (EXPECTED, {"7": {}}, 2)


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (CLEAN.encode("cp1252"), {}, "--encoding"),
        (CLEAN, {"encoding": "klingon"}, "--encoding: 'klingon'"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], {}, "cut off"),
        (b"PAR1\x15 and no more", {}, "events.csv: cannot be read"),
        (b"PK\x03\x04", {}, "save it as CSV"),
        ('{\n "user_id": 1\n}', {}, "not JSON Lines"),
        (CLEAN.encode("utf-16-le"), {}, "--encoding"),
        (zstd.compress(CLEAN.encode())[:-5], {}, "cut off"),
        (b"ARROW1\0\0", {}, "Arrow (Feather)"),
        (gzip.compress(tarfile.TarInfo("events.csv").tobuf() + CLEAN.encode(), mtime=0), {}, "tar archive"),
        ("", {}, "no events"),
        (HEADER, {}, "no events"),
        (CLEAN.replace("user_id", "who"), {}, "among 'who, item_id, timestamp'; map a name with --column user_id="),
        (CLEAN.partition("\n")[2], {}, "--columns"),
        (CLEAN, {"columns": ("user_id", "item_id", "x", "timestamp")}, "--columns gives 4 names"),
        (CLEAN, {"column": {"action": "kind"}}, "no file has a column 'kind'"),
        (f"{HEADER},User_Id\nu,i,{T},v\n", {}, "all mean user_id"),
    ],
)
def test_unreadable_files_name_the_cause(read, content, options, words):
    assert words in read.error(content, **options)


def test_missing_files(read, tmp_path):
    assert "holds no files" in read.error(tmp_path)
    assert "no such file" in read.error(tmp_path / "*.csv")


def test_the_scratch_folder_is_removed(read, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    read(CLEAN)
    read.error(CLEAN + "cut,off")
    assert not list((tmp_path / "scratch").iterdir())
