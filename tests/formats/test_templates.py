"""Reading JSON and XML many records at once gives what reading them one at a time does."""

import json
import random
import re
from xml.sax.saxutils import escape, quoteattr

import pytest

import ketl
from ketl.files import CachedFile
from ketl.formats import json as json_format
from ketl.formats import templates
from ketl.transform.transformer import reader_of
from tests.support.reading import load, place, refusal

SEEDS = 600
BARE = [
    *["0", "-0", "7", "1.50", "1e3", "-2.5E-7", "9007199254740993", "89440000000000000017"],
    *["0.12345678901234567890123", "true", "false", "null", "NaN", "-Infinity"],
]
TEXTS = [
    *["", " ", "ok", "007", "true", "2031-07-04", "Köln", "😀", "a\\", 'say "a": 1', '\\\\"'],
    *["{[", "]},", "x\ny\t", "a/b", " pad\u00a0", "1 < 2 > 0 & 'q'", "xmlns=", "]]", "NA"],
]
KEYS = ["id", "a", "b", "a.b", "é", 'k"', "#text", ""]
JSON_DAMAGE = [*'"\\{}[],: \n\r\t\0x0.-', "\\ud83d", "\\/", "null", " " * 9, "}{"]
XML_DAMAGE = [*"<>&\"'/= \r\nx", "&ouml;", "&#32;", "<!-- <x> -->", "<![CDATA[<x>]]>", "<?p >?>"]


def json_value(rng, gap, depth=0):
    if depth < 3 and rng.random() < 0.2:
        items = [json_value(rng, gap, depth + 1) for _ in range(rng.randrange(3))]
        if rng.random() < 0.6:
            return "[" + f",{gap}".join(items) + "]"
        return "{" + ",".join(f"{json.dumps(rng.choice(KEYS))}:{gap}{v}" for v in items) + "}"
    if rng.random() < 0.5:
        return rng.choice(BARE)
    return json.dumps(rng.choice(TEXTS), ensure_ascii=rng.random() < 0.5)


def json_records(rng, gap, form):
    colon = rng.choice([":", ": ", " : "])
    shapes = [rng.choices(KEYS, k=rng.randrange(1, 5)) for _ in range(2)]
    if form == "arrays":
        yield json.dumps(shapes[0])
    for number in range(rng.randrange(1, 25)):
        if form == "arrays":
            yield "[" + gap + f",{gap}".join(json_value(rng, gap) for _ in shapes[0]) + gap + "]"
            continue
        pairs = [json.dumps(key) + colon + json_value(rng, gap) for key in rng.choice(shapes)]
        key = json.dumps(rng.choice(TEXTS) + str(number)) + colon if form == "keyed" else ""
        if key and rng.random() < 0.02:
            yield key + json_value(rng, gap)
        yield key + "{" + gap + f",{gap}".join(pairs) + gap + "}"


def json_file(rng):
    name = rng.choice(["a.jsonl", "a.jsonl", "a.json", "a.json", "lines.json", "wrapped.json"])
    by_line = name in ("a.jsonl", "lines.json")
    gap = rng.choice(["", " "] if name == "a.jsonl" else ["", " ", "\r\n  "])
    form = rng.choice(["objects", "arrays", "objects" if by_line else "keyed"])
    records = json_records(rng, gap, form)
    if by_line:
        return name, rng.choice(["\n", "\r\n", "\n\n"]).join(records) + rng.choice(["", "\n"]), {}
    text = f",{gap}".join(records).join("{}" if form == "keyed" else "[]")
    if name == "a.json":
        return name, text, rng.choice([{}, {"records": "*"}]) if form == "keyed" else {}
    settings = rng.choice([{}, {"records": "in.rows", "parent_fields": ["id", "in.n"]}])
    return name, f'{{"id": "x", "in": {{"rows": {text}, "n": 1.0}}}}', settings


def xml_element(rng, tag, quote, depth=0):
    names = rng.sample(["id", "m:id", "unit", "xsi:nil"], rng.choice([0, 0, 1, 2]))
    values = [escape(rng.choice(TEXTS), {quote: f"&#{ord(quote)};"}) for _ in names]
    head = tag + "".join(f" {n}={quote}{v}{quote}" for n, v in zip(names, values, strict=True))
    if rng.random() < 0.03:
        head += rng.choice([' xmlns="urn:other"', " odd=" + quoteattr(rng.choice(TEXTS))])
    if not depth or (depth == 1 and rng.random() < 0.2):
        pick = rng.choices if rng.random() < 0.03 else rng.sample
        tags = pick(["a", "b", "m:a", "x"], k=rng.randrange(1, 4))
        inner = rng.choice(["", "\r\n "]).join(xml_element(rng, t, quote, depth + 1) for t in tags)
    else:
        text = rng.choice([*TEXTS, *BARE])
        inner = rng.choice([escape(text), escape(text).replace("&gt;", ">"), f"<![CDATA[{text}]]>"])
    return f"<{head}/>" if rng.random() < 0.1 else f"<{head}>{inner}</{tag}>"


def xml_file(rng):
    quote = rng.choice("\"'")
    records = [xml_element(rng, "x", quote) for _ in range(rng.randrange(2, 16))]
    spaces = 'xmlns:m="urn:m" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"'
    body = rng.choice(["", "\n", "\r\n"]).join(records)
    text = f'<r {spaces}>\n<set year="2031">{body}<end/></set></r>'
    return "a.xml", text, rng.choice([{}, {"records": "set/x"}])


def outcome(path, settings):
    """Each row with its line, text and cells, then the bad rows and the names; or the error."""
    file = CachedFile(source="", path=path.name, url="", sha256="", size=1, content=path)
    kind = ketl.XMLTransformer if path.suffix == ".xml" else ketl.JSONTransformer
    rows, rejects, texts = [], [], set()
    try:
        for chunk in reader_of(kind(**settings)).chunks(file):
            names = chunk.table.column_names
            keys = [(name, names[:n].count(name)) for n, name in enumerate(names)]
            columns = [column.to_pylist() for column in chunk.table.columns]
            for n, cells in enumerate(zip(*columns, strict=True)):
                own = sorted((k[0], c) for k, c in zip(keys, cells, strict=True) if c is not None)
                rows.append((chunk.locate(n), own))
            rejects += chunk.rejects
            texts |= {names[n] for n in chunk.text}
    except ketl.ReadError as error:
        # A first look at a file words a fault in its own way.
        return re.sub(r"(not valid JSON): .*?(, found)", r"\1\2", str(error))
    return rows, rejects, texts


@pytest.mark.parametrize(("make", "damage"), [(json_file, JSON_DAMAGE), (xml_file, XML_DAMAGE)])
def test_both_ways_agree(make, damage, monkeypatch):
    batches = []
    batch = templates.Templates.batch
    monkeypatch.setattr(
        templates.Templates, "batch", lambda *args: batches.append(batch(*args)) or batches[-1]
    )
    # The first look at an object then passes most of its members at once.
    monkeypatch.setattr(json_format, "_OUTLINED", 5)
    for seed in range(SEEDS):
        rng = random.Random(seed)
        name, text, settings = make(rng)
        for _ in range(rng.choice([0, 0, 1, 2])):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice([*damage, ""]) + text[at + rng.randrange(2) :]
        path = place(name, text)
        settings["chunk_bytes"] = rng.choice([500, 2**22])
        monkeypatch.setattr(templates, "LEAST_BYTES", 2**30)
        expected = outcome(path, settings)
        monkeypatch.setattr(templates, "LEAST_BYTES", 1)
        assert outcome(path, settings) == expected, (seed, text)
    assert sum(map(bool, batches)) > SEEDS // 4


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.xml"])
def test_a_large_file_keeps_every_digit_and_names_the_line_of_a_bad_value(name):
    prices = [f"{n}.10" for n in range(3000)] + ["91827364554637.2819"]
    if name == "a.xml":
        text = "<r>" + "\n".join(f"<x><price>{price}</price></x>" for price in prices) + "</r>"
    else:
        records = [f'{{"price": {price}}}' for price in prices]
        text = "\n".join(records) if name == "a.jsonl" else "[" + ",\n".join(records) + "]"
    assert load(name, text, ketl.Transformer(dtypes="text")).rows == [(p,) for p in prices]
    with pytest.raises(ketl.RunFailed, match=r"line 2501: .*'true'"):
        load(name, text.replace("2500.10", "true"), ketl.Transformer(dtypes="decimal"))


@pytest.mark.parametrize(
    "value",
    [
        *["[nul]", "[nu ll]", "[nan]", '[{"\\x": 1}]', '[{"a\tb": 1}]'],
        *['"a" "b"', '"a""b"', '"a"x', '""x', '"a"["b"]', '"a"\\"', '{"a": "b"], "c": [1}'],
    ],
)
def test_an_invalid_value_among_many_records_is_refused(value):
    lines = ['{"tags": [null, "a"]}'] * 2000
    lines[1500] = f'{{"tags": {value}}}'
    assert "line 1501: not valid JSON" in refusal("a.jsonl", "\n".join(lines))


def test_a_column_that_starts_empty_keeps_its_place():
    rest = "".join(f"<x><a>{n}</a><b>{n}</b></x>" for n in range(3000))
    assert load("a.xml", f"<r><x><a/><b>1</b></x>{rest}</r>").names == ["a", "b"]
