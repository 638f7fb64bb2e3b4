"""JSON, JSON Lines, XML, Parquet and fixed-width text."""

import io
import json
import math
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import parquet

import ketl
from tests.support.reading import load, refusal

ROWS = [{"id": 1, "town": "Köln"}, {"id": 2, "town": "Bern"}]
ELEMENTS = '<x id="1" town="Köln"/><x id="2" town="Bern"/>'
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def test_an_unknown_extension_lists_the_choices():
    message = refusal("a.pdf", "%PDF")
    assert ".csv" in message and ".parquet" in message and "CSVTransformer" in message


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", json.dumps(ROWS, indent=2)),
        ("a.JSON", json.dumps(ROWS, ensure_ascii=False).encode("utf-16")),
        ("a.json", json.dumps({"page": {"n": 1}, "errors": [], "result": {"rows": ROWS}})),
        ("a.json", '[["id", "town"], [1, "Köln"], [2, "Bern"]]'),
        ("a.json", LINES),
        ("a.ndjson", "\ufeff" + LINES.replace("\n", "\r\n\r\n")),
        ("a.jsonl", json.dumps(ROWS)),
        ("a.jsonl", '["id", "town"]\n[1, "Köln"]\n[2, "Bern"]'),
        ("a.xml", "<r><x><id>1</id><town>Köln</town></x><x><town>Bern</town><id>2</id></x></r>"),
        ("a.xml", '<r xmlns="urn:a"><made>now</made><l>' + ELEMENTS + "</l></r>"),
        ("a.xml", f'<?xml version="1.0" encoding="latin1"?><r>{ELEMENTS}</r>'.encode("latin1")),
        ("a.xml", f'<?xml version="1.0" encoding="GB18030"?><r>{ELEMENTS}</r>'.encode("gb18030")),
        ("a.fwf", "id  town\n--  ----\n 1  Köln\n\n 2  Bern\n"),
    ],
)  # fmt: skip
def test_shapes_that_need_no_settings(name, text):
    assert load(name, text).records == ROWS


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.json", '{"boats": [{"a": 1}], "fees": [{"b": 2}]}', ["'boats'", "'fees'", "`records`"]),
        ("a.json", '{"data": [], "errors": [{"code": 5}]}', ["'data'", "'errors'"]),
        ("a.xml", '<?xml version="1.0" encoding="ANSI-9"?><r/>', ["ANSI-9", "`encoding`"]),
        ("a.json", '{"id": 1, "tags": []}', ["`records`"]),
        ("a.json", '[\n{"a": 1},\n{"a": 2}', ["line 3", "end of the file"]),
        ("a.json", '[\n{"a": 1},\n{"a": oops}]', ["line 3", "oops"]),
        ("a.json", '[{"a": 1}] 7', ["not valid JSON"]),
        ("a.json", "[[1, 2], [3, 4]]", ["`names`"]),
        ("a.json", '[{"page": 1}, []]', ['`records="1"`']),
        ("a.json", '[{"a": 1}, {"a": 2}, [{"a": 3}]]', ["found an array", "max_bad_rows"]),
        ("a.json", '[["a", "b"],\n[1]]', ["line 2", "expected 2"]),
        ("a.json", '[{"a": "\\ud83d"}]', ["line 1", "half"]),
        ("a.json", '{"columns": ["a"], "data": [["x"], ["y"]]}', ["`names`"]),
        ("a.jsonl", '{"a": 1}\n["x"]\n', ["line 2", "array"]),
        ("a.jsonl", '{"a": 1}\n7\n', ["line 2", "single value"]),
        ("a.json", "null", ["not a list"]),
        ("a.jsonl", '{"a": 1}\n\n{"a": \n', ["line 3", "not valid JSON"]),
        ("a.json", "\n", ["empty"]),
        ("a.xml", "<r><x a='1'/>\n<x a='2'>", ["line 2", "well-formed"]),
        ("a.xml", "<r><x a='1'/><x a='2'/><y b='1'/><y b='2'/></r>", ["r/x", "r/y"]),
        ("a.xml", "<r><o><id>1</id><l n='1'/><l n='2'/></o></r>", ["'r/o'", "'r/o/l'"]),
        ("a.parquet", "PAR1 cut short", ["Parquet"]),
        ("a.fwf", "0012Bern\n0013Köln\n", ["`widths`"]),
    ],
)
def test_refusals_name_the_cause(name, text, words):
    message = refusal(name, text)
    assert all(word in message for word in words), message


@pytest.mark.parametrize("size", [1, 2**22])
def test_json_loses_nothing(size):
    text = """
    {"n": 89440000000000000017, "x": 91827364554637.2819, "code": "12", "at": null, "d": "2031-07-04"}
    {"at": {"b": 1}, "at_b": 2, "at.b": 3, "tags": ["é", 1.10, {"k": null}], "k": 4, "k": 5}
    """  # noqa: E501
    loaded = load("a.jsonl", text, ketl.Transformer(chunk_bytes=size))
    first, second = ({k: v for k, v in row.items() if v is not None} for row in loaded.records)
    assert {key: str(value) for key, value in first.items()} == {
        "n": "89440000000000000017",
        "x": "91827364554637.2819",
        "code": "12",
        "d": "2031-07-04",
    }
    assert first["code"] == "12" and "at" not in loaded.names
    assert second.pop("tags") == '["é",1.10,{"k":null}]'
    assert sorted(second.values()) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_a_late_key_is_kept(name):
    records = [f'{{"id": {n}, "pad": "{"x" * 9}"}}' for n in range(40_000)] + ['{"recall": true}']
    text = "\n".join(records) if name == "a.jsonl" else f"[{','.join(records)}]"
    rows = load(name, text).rows
    assert [row[0] for row in rows] == [*range(40_000), None] and rows[-1][2] == 1


ORDERS = json.dumps(
    {
        "orders": [
            {"id": 7, "lines": [{"id": 1}, {"id": 2}], "buyer": {"name": "Ann"}},
            {"id": 8, "lines": []},
        ],
        "shop": "North",
    }
)


def test_parent_fields_are_carried():
    rows = load("a.json", ORDERS, ketl.JSONTransformer(records="orders.lines")).records
    assert rows == [{"id": n, "orders_id": 7, "orders_buyer_name": "Ann"} for n in (1, 2)]
    chosen = ketl.JSONTransformer(records="orders.lines", parent_fields=["shop", "orders.id"])
    rows = load("a.json", ORDERS, chosen).records
    assert rows == [{"id": n, "shop": "North", "orders_id": 7} for n in (1, 2)]
    lines = ketl.JSONLinesTransformer(records="lines")
    rows = load("a.txt", '{"id": 7, "lines": [{"id": 1}]}', lines).records
    assert rows == [{"id": 1, "parent_id": 7}]


@pytest.mark.parametrize("count", [1, 5000])
def test_a_number_in_the_path_picks_an_inner_array(count):
    text = json.dumps([{"page": 1}, ROWS * count])
    assert '`records="1"`' in refusal("a.json", text, ketl.Transformer(max_bad_rows=9))
    assert load("a.json", text, ketl.JSONTransformer(records="1")).records == ROWS * count


@pytest.mark.parametrize(
    "pages", [[{"at": [[{"x": 0}], ROWS]}], {"at": [[{"x": 0}], ROWS]}, {"at": [{"1": ROWS}]}]
)
def test_a_number_in_the_path_is_an_index_or_a_key(pages):
    assert load("a.json", json.dumps(pages), ketl.JSONTransformer(records="at.1")).records == ROWS


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_an_array_of_text_is_a_header_only_on_evidence(name):
    rows = ['["Ann", "Aby"]', '["Bo", "Bry"]', '["Cy", "Cly"]']
    text = f"[{', '.join(rows)}]" if name == "a.json" else "\n".join(rows)
    kind = ketl.JSONTransformer if name == "a.json" else ketl.JSONLinesTransformer
    assert "`names`, or set `header=True`" in refusal(name, text)
    assert len(load(name, text, kind(names=["who", "town"])).rows) == 3
    assert load(name, text, kind(header=True)).names == ["ann", "aby"]
    assert load(name, text.replace("Ann", "Name")).rows == [("Bo", "Bry"), ("Cy", "Cly")]


def test_a_lone_xml_record_of_another_name_is_not_dropped():
    text = "<r><boat><n>a</n></boat><boat><n>b</n></boat><van><n>c</n></van></r>"
    assert "'r/boat', 'r/van'" in refusal("a.xml", text)
    assert load("a.xml", text.replace("<n>c</n>", "<by>c</by>")).rows == [("a",), ("b",)]


def test_a_wrong_path_suggests_the_right_one():
    assert "'orders.lines'" in refusal(
        "a.json", ORDERS, ketl.JSONTransformer(records="orders.line")
    )
    wrong = ketl.JSONTransformer(records="orders", parent_fields=["shops"])
    assert "'shops'" in refusal("a.json", ORDERS, wrong)
    assert "r/x" in refusal("a.xml", "<r><x a='1'/></r>", ketl.XMLTransformer(records="y"))


def test_objects_keyed_by_id_and_single_records():
    keyed = {"k1": {"n": 1}, "k2": {"n": 2}}
    expected = [{"key": "k1", "n": 1}, {"key": "k2", "n": 2}]
    assert load("a.json", json.dumps(keyed)).records == expected
    assert load("a.json", json.dumps({"data": keyed})).records == expected
    named = ketl.JSONTransformer(records="data", key_column="kiln")
    assert load("a.json", json.dumps({"data": keyed}), named).names == ["kiln", "n"]
    lists = json.dumps({key: {"rows": [row]} for key, row in keyed.items()})
    assert load("a.json", lists, ketl.JSONTransformer(records="*.rows")).records == expected
    assert load("a.json", '{"at": {"x": 1}, "n": 2}').records == [{"at_x": 1, "n": 2}]
    whole = ketl.JSONTransformer(records=".")
    assert load("a.json", '{"n": 2, "l": [{}]}', whole).records == [{"n": 2, "l": "[{}]"}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", "[]"),
        ("a.jsonl", "\n"),
        ("a.json", '{"count": 0, "results": []}'),
        ("a.xml", "<rows/>"),
    ],
)
def test_no_records_is_no_failure(name, text):
    assert load(name, text).rows == []


def test_null_markers_among_json_numbers():
    assert load("a.jsonl", '{"n": 1}\n{"n": "NA"}\n{"n": ""}').rows == [(1,), (None,), (None,)]


def test_a_broken_json_line_is_a_bad_row():
    assert load("a.jsonl", "{oops\n" + LINES, ketl.Transformer(max_bad_rows=1)).records == ROWS


def test_xml_keeps_attributes_repeats_and_text():
    text = """<r><set year="2031">
      <x id="007"><id>1</id><kg unit="t">2.5</kg><tag>a</tag><tag>b</tag></x>
      <x id="008"><kg>3</kg><note>a <b>bold</b> move</note></x>
    </set></r>"""
    first, second = load("a.xml", text, ketl.XMLTransformer(records="set.x")).records
    assert {first["id"], first["id_2"]} == {"007", 1}
    assert (first["kg"], first["kg_unit"], second["kg"]) == (2.5, "t", 3)
    assert (first["tag"], second["note"], second["set_year"]) == ('["a","b"]', "a bold move", 2031)


@pytest.mark.parametrize("records", [None, "item"])
@pytest.mark.parametrize("size", [1, 2**22])
def test_xml_names_keep_their_prefix_only_where_two_would_be_one(records, size):
    text = """<feed xmlns="urn:feed" xmlns:m="urn:media" xmlns:same="urn:media">
      <item m:id="a"><m:title>Map</m:title><m:size>3</m:size></item>
      <item id="b"><title>Tides</title><same:title>Cover</same:title></item>
    </feed>"""
    loaded = load("a.xml", text, ketl.XMLTransformer(records=records, chunk_bytes=size))
    assert loaded.records == [
        {"m_id": "a", "m_title": "Map", "size": 3, "id": None, "title": None},
        {"m_id": None, "m_title": "Cover", "size": None, "id": "b", "title": "Tides"},
    ]


@pytest.mark.parametrize("record", ['<x a="K&ouml;ln"/>', "<x><a>K&ouml;ln</a></x>"])
def test_an_entity_of_an_external_dtd_does_not_vanish(record):
    head = '<?xml version="1.0"\n standalone="no"?>\n<!DOCTYPE r SYSTEM "r.dtd">\n'
    assert "line 4: not well-formed XML: undefined entity" in refusal(
        "a.xml", f"{head}<r>{record}</r>"
    )
    assert load("a.xml", f"{head}<r>{record.replace('&ouml;', '&#246;')}</r>").rows == [("Köln",)]


@pytest.mark.parametrize("bad", ['"a": "\\ud83d"', '"\\udc00": 1', '"b": ["\\ud83d"]'])
@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_half_of_a_character_makes_a_bad_row(name, bad):
    records = ['{"a": "\\ud83d\\ude00"}', f"{{{bad}}}"]
    text = "\n".join(records) if name == "a.jsonl" else "[" + ",\n".join(records) + "]"
    assert all(word in refusal(name, text) for word in ("line 2", "max_bad_rows"))
    assert load(name, text, ketl.Transformer(max_bad_rows=1)).records == [{"a": "😀"}]


def as_parquet(columns, **options):
    parquet.write_table(pa.table(columns), sink := io.BytesIO(), **options)
    return sink.getvalue()


def test_lists_are_valid_json_and_spelled_alike_in_every_format():
    expected = [('[1.5,null,"-inf"]',)]
    assert load("a.jsonl", '{"a": [1.5, NaN, -Infinity]}').rows == expected
    assert load("a.parquet", as_parquet({"a": [[1.5, math.nan, -math.inf]]})).rows == expected
    assert load("a.parquet", as_parquet({"a": [[b"hi"]]})).rows == [('["aGk="]',)]


def test_int96_keeps_far_dates_and_nanoseconds():
    far = pa.array([datetime(9999, 12, 31), None, datetime(1600, 1, 1)])
    fine = pa.array([10**9 + 10, None, -(10**9)], pa.timestamp("ns"))
    columns = {"at": pa.StructArray.from_arrays([far], ["far"]), "fine": fine}
    content = as_parquet(columns, use_deprecated_int96_timestamps=True, store_schema=False)
    rows = load("a.parquet", content).rows
    assert [row[0] and row[0][:10] for row in rows] == ["9999-12-31", None, "1600-01-01"]
    assert [row[1] for row in rows] == ["1970-01-01 00:00:01.00000001", None, "1969-12-31 23:59:59"]


def test_one_xml_record_has_the_columns_of_many():
    assert load("a.xml", "<r><x><id>1</id><town>Köln</town></x></r>").records == ROWS[:1]


def test_parquet_keeps_its_types_and_flattens():
    table = pa.table(
        {
            "code": pa.array(["12", "13", None]).dictionary_encode(),
            "at": [{"x": 1, "y": {"z": 2}}, None, {"x": 3, "y": None}],
            "tags": [["a"], [], None],
            "sum": [Decimal("1.50"), None, None],
        }
    )
    loaded = load("a.parquet", as_parquet(table, row_group_size=2), ketl.Transformer(chunk_bytes=1))
    assert loaded.names == ["code", "at_x", "at_y_z", "tags", "sum"]
    assert [row[:4] for row in loaded.rows] == [
        ("12", 1, 2, '["a"]'),
        ("13", None, None, "[]"),
        (None, 3, None, None),
    ]
    assert Decimal(str(loaded.rows[0][4])) == Decimal("1.5")


def test_fixed_widths():
    text = "001Köln\n002St Gallen\n"
    expected = [{"code": "001", "town": "Köln"}, {"code": "002", "town": "St Gallen"}]
    open_ended = ketl.FixedWidthTransformer(widths={"code": 3, "town": None}, chunk_bytes=1)
    assert load("a.txt", text, open_ended).records == expected
    narrow = ketl.FixedWidthTransformer(widths=[3, 4], names=["code", "town"])
    assert "line 2" in refusal("a.txt", text, narrow)


def test_aligned_names_and_values_may_hold_spaces():
    loaded = load(
        "a.prn", "first name  town       n\nAnn         St Gallen 12\nBo          Au         3\n"
    )
    assert loaded[:2] == (["first_name", "town", "n"], [("Ann", "St Gallen", 12), ("Bo", "Au", 3)])


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.jsonl", "a.xml"])
def test_large_files_arrive_in_bounded_chunks(name):
    sizes = []

    class Measure(ketl.Transformer):
        streaming = True
        chunk_bytes = 2000

        def transform(self, frame, file):
            sizes.append(len(frame))
            return frame

    numbers = range(1000, 3000)
    text = {
        "a.csv": "n\n" + "".join(f"{n}\n" for n in numbers),
        "a.json": json.dumps({"rows": [{"n": n} for n in numbers]}),
        "a.jsonl": "".join(f'{{"n": {n}}}\n' for n in numbers),
        "a.xml": "<r>" + "".join(f"<x n='{n}'/>" for n in numbers) + "</r>",
    }
    assert load(name, text[name], Measure()).rows == [(n,) for n in numbers]
    assert max(sizes) <= 500
