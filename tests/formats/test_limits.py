"""Input that is past a reader's limit is refused, in bounded memory."""

import io
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import ketl
from tests.formats.test_workbooks import edited, ods, xlsx
from tests.support.reading import load, refusal

# RLIMIT_DATA counts what is allocated, and not the address space that libraries reserve.
CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
import ketl

for name in sys.argv[1:]:
    try:
        ketl.Pipeline(
            ketl.Extractor(ketl.Source(url="in", paths=[name]))
            >> ketl.Transformer()
            >> ketl.DatabaseLoader(f"sqlite:///{name}.db", table="t")
        ).run()
        print(json.dumps("loaded"))
    except ketl.RunFailed as failure:
        print(json.dumps(str(failure)))
"""


def hostile_files():
    long = b"x" * (65 << 20)
    yield "long.csv", b"a,b\n1," + long, "max_row_bytes"
    yield "quote.csv", b'a,b\n1,"' + b"2,xxxxxxxxxxxxxxx\n" * (4 << 20), "max_row_bytes"
    yield "wide.csv", b"a," * 10**7 + b"\n", "max_columns"
    yield "long.json", b'[{"a": "' + long, "max_row_bytes"
    yield "deep.json", b"[" * 10**6, "max_depth"
    yield "deep.jsonl", b'{"a":' * 200 + b"1" + b"}" * 200, "max_depth"
    yield "wide.jsonl", b"".join(b'{"k%d": 1}\n' % n for n in range(20_001)), "max_columns"
    yield "long.xml", b"<r><x a='" + long, "max_row_bytes"
    fields = b"".join(b"<x k%d='1'/>" % n for n in range(50_000))
    yield "wide.xml", b"<r>" + fields + b"</r>", "max_columns"
    yield "deep.xml", b"<a>" * 10**6, "max_depth"
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    yield "laughs.xml", f'<!DOCTYPE r [<!ENTITY e0 "ha">{entities}]><r>&e10;</r>'.encode(), "entity"

    book = xlsx([["a"], ["b"], [3]])
    far = edited(book, "sheet2.xml", lambda xml: xml.replace(b'"A3"', b'"XFD1048576"'))
    yield "far.xlsx", far, "max_cells"
    sparse = edited(book, "sheet2.xml", lambda xml: xml.replace(b'"A3"', b'"AS1048576"'))
    yield "sparse.xlsx", sparse, "max_cells"
    rows = b"".join(b'<row><c r="A%d" t="s"><v>0</v></c></row>' % n for n in range(1, 5000))
    book = edited(book, "sheet2.xml", lambda xml: re.sub(b"<row.*</row>", rows, xml))
    with zipfile.ZipFile(sink := io.BytesIO(book), "a", zipfile.ZIP_DEFLATED) as shared:
        shared.writestr("xl/SharedStrings.xml", b"<sst><si><t>" + b"x" * 10**6 + b"</t></si></sst>")
    yield "copies.xlsx", sink.getvalue(), "max_unpacked_bytes"

    def repeat(xml):
        xml = xml.replace(
            b"<table:table-row", b'<table:table-row table:number-rows-repeated="999999"'
        )
        return xml.replace(
            b"<table:table-cell", b'<table:table-cell table:number-columns-repeated="999"'
        )

    yield "repeats.ods", edited(ods([["a"]]), "content.xml", repeat), "max_cells"


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_hostile_files_are_refused_under_a_memory_cap():
    Path("in").mkdir()
    expected = {}
    for name, content, word in hostile_files():
        Path("in", name).write_bytes(content)
        expected[name] = word
    done = subprocess.run([sys.executable, "-c", CAPPED, *expected], capture_output=True, text=True)
    for name in expected:
        Path("in", name).unlink()
    assert done.returncode == 0, done.stderr
    messages = map(json.loads, done.stdout.splitlines())
    for (name, word), message in zip(expected.items(), messages, strict=True):
        assert name in message and word in message, message


@pytest.mark.parametrize(
    ("name", "content", "limit", "enough"),
    [
        ("a.csv", "a,b\n" + "1,x\n" * 30 + f"2,{'x' * 98}\n", "max_row_bytes", 100),
        ("a.csv", "a,b\n" + "1,x\n" * 30 + '2,"' + "x\n" * 48 + '"\n', "max_row_bytes", 100),
        ("a.json", f'[{{"a":"{"x" * 92}"}}]', "max_row_bytes", 100),
        ("a.csv", "a,b,c\n1,2,3\n", "max_columns", 3),
        ("a.json", '[{"a": 1}, {"b": {"c": 2, "d": 3}}]', "max_columns", 3),
        ("a.jsonl", '{"a": {"b": [1]}}', "max_depth", 3),
        ("a.xml", "<r><x><a>1</a></x></r>", "max_depth", 3),
    ],
)
def test_limits_are_exact_and_adjustable(name, content, limit, enough):
    assert limit in refusal(name, content, ketl.Transformer(**{limit: enough - 1}))
    assert load(name, content, ketl.Transformer(**{limit: enough})).rows


def test_workbook_limits_are_adjustable():
    book = xlsx([["a", "b"], [1, 2]])
    assert "max_cells" in refusal("a.xlsx", book, ketl.ExcelTransformer(max_cells=3))
    assert "max_unpacked" in refusal("a.xlsx", book, ketl.ExcelTransformer(max_unpacked_bytes=999))
    assert load("a.xlsx", book, ketl.ExcelTransformer(max_cells=4)).rows == [(1, 2)]


def test_a_row_of_several_blocks_is_within_the_default_limits():
    cell = "x,\r\n" * (5 << 18)
    assert load("a.csv", f'n,note\n1,"{cell}"\n2,y\n').rows == [(1, cell), (2, "y")]


def test_xml_reads_no_other_file():
    secret = Path("secret.txt").resolve()
    secret.write_text("hidden-word")
    text = f'<!DOCTYPE r [<!ENTITY s SYSTEM "{secret.as_uri()}">]><r><x><a>&s;</a></x></r>'
    message = refusal("a.xml", text)
    assert "entity" in message and "hidden-word" not in message
