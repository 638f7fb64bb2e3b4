"""Untidy delimited text gives the rows of tidy text, or a message that names the cause."""

import csv
import gzip
import io
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import ketl
from tests.support.reading import advice, load, place, refusal

CLEAN = "id,town,crates\n1,Zürich,12\n2,Köln,7\n"
ROWS = [(1, "Zürich", 12), (2, "Köln", 7)]
BODY = CLEAN.partition("\n")[2]

UNTIDY = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no bom": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "sep line": "sep=^\r\n" + CLEAN.replace(",", "^"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.strip(),
    "dos end mark": CLEAN + "\x1a",
    "title": "Crates by town\n" + CLEAN,
    "padded title": "Crates,,\n,,\n" + CLEAN,
    "title with a comma": "Crates, by town\n" + CLEAN,
    "title with another delimiter": "Crates, by town\n" + CLEAN.replace(",", ";"),
    "export details": "Exported:,2031-07-04\nSource:,Harbour office\n\n" + CLEAN,
    "many comments": "# a; b, c | d\n" * 60 + CLEAN,
    "joined": CLEAN.replace("2,K", "id,town,crates\n2,K"),
    "joined with marks": "\ufeff" + CLEAN.replace("2,K", '\ufeff"id",town,crates\n2,K'),
    "blank rows": "\n" + CLEAN.replace("12\n", "12\n\n,,\n  \n") + ",,\n\n",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in rows": "id,town,crates\n" + BODY.replace("\n", ",\n"),
    "trailing delimiter in header": "id,town,crates,\n" + BODY,
    "empty first column": "".join(f",{line}\n" for line in CLEAN.split()),
    "spaces": CLEAN.replace(",", ", "),
    "spaces and quotes": CLEAN.replace(",", ", ").replace("Köln", '"Köln"'),
}


@pytest.mark.parametrize("form", UNTIDY)
def test_untidy_files_read_like_the_clean_one(form):
    loaded = load("a.CSV", UNTIDY[form])
    assert (loaded.names, loaded.rows) == (["id", "town", "crates"], ROWS)


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (BODY, {"names": ["id", "town", "crates"]}),
        ("a,b,c\n" + BODY, {"names": ["id", "town", "crates"], "header": True}),
        ('1,2,3\n"odd\n' + CLEAN, {"skip_rows": 2}),
        (CLEAN + "Total,,19\n\nSource: harbour office\n\n", {"skip_footer": 2}),
        (CLEAN.replace("12\n", '12\n% "a, b\n'), {"comment": "%"}),
        (CLEAN.replace(",", "¦"), {"delimiter": "¦"}),
        (CLEAN.replace(",", "||"), {"delimiter": "||"}),
        (CLEAN.replace("Köln", "'Köln'"), {"quote": "'"}),
        (CLEAN.encode("cp850"), {"encoding": "cp850"}),
    ],
)
def test_overrides(text, settings):
    loaded = load("a.unknown", text, ketl.CSVTransformer(chunk_bytes=9, **settings))
    assert (loaded.names, loaded.rows) == (["id", "town", "crates"], ROWS)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["zero bytes"]),
        ("\ufeff\r\n \n", ["empty"]),
        ("<!DOCTYPE html>\n<title>Request Rejected</title>", ["web page"]),
        ('a,b\n1,"x\ny"\n\n2,p,q\n', ["line 5", "expected 2", "found 3"]),
        ("a,b,c\n1,2,3\n4,5", ["line 3", "found 2"]),
        ("a,b\n1,2,3\n4,5,6\n7,8,9\n", ["line 2"]),
        ("a,b\nx,y,z\np,q,r\n", ["line 2"]),
        ("a;b\n1\n2\n3\n", ["line 2"]),
        ("van,stop,boxes\nv1,Mill,3\nv2,Quay, North,\n", ["line 3"]),
        ("van,stop,boxes,\nv1,Mill,3\nv2,Quay, North,8\n", ["line 3"]),
        ("name\nAnn\nSmith, John\nBob\n", ["line 3", "`delimiter="]),
        ("name\nSmith, John\nDoe, Jane\n", ["skip_rows"]),
        ("name\nx,1\ny,2\n", ["line 2"]),
        ("Crates by town\na;b\n1;2;3\n4;5;6\n", ["line 3"]),
        ('a,b\n1,"x\n2,y\n', ["line 2", "quote"]),
        ('a,b\n1,"x\n2,"y"\n', ["line 2", "quote"]),
        ('a,"b\n1,2\n', ["line 1", "quote"]),
        (CLEAN + "Source: harbour office\n", ["line 4", "skip_footer"]),
        (BODY, ["`names`", "header=True"]),
        ("a,b;c\n1,2;3\n", ["`delimiter="]),
        ("Place,,Stock\n" + CLEAN, ["header_rows=2"]),
        ("id,town,crates\n,,(kg)\n" + BODY, ["line 2", "units", "header_rows=2"]),
        ("id,name\n\nx,a,p\ny,b,q\n", ["line 3"]),
        ("Full name\nAnn Lee\nSmith,John\nDoe,Jane\n", ["skip_rows"]),
        ("name, town\nAnn,unknown\nBob,5\n", ["skip_rows"]),
        ("id   town\n1    Bern\n", ["FixedWidthTransformer"]),
        pytest.param(gzip.compress(b"n\n1\n"), ["archive", ".gz"], id="gzip"),
        ('"id,town"\n"1,Bern"\n', ["one quoted field", "`delimiter="]),
        ("n,town\n1,Москва\n2,Тверь\n".encode() + b"3,\xff\n", ["line 4", "`encoding`"]),
        (CLEAN.encode() + "3,Genève,1\n".encode("cp1252"), ["`encoding`"]),
    ],
)
def test_refusals_name_the_cause(text, words):
    message = refusal("a.csv", text)
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("town\nBern\nSt Gallen\n", ["town"], [("Bern",), ("St Gallen",)]),
        ('n\n1\n\n""\n2\n', ["n"], [(1,), (None,), (2,)]),
        ("id,note\n1,\n2,\n3,x\n", ["id", "note"], [(1, None), (2, None), (3, "x")]),
        ('id, a, b\n1, x,"p, q"\n', ["id", "a", "b"], [(1, "x", "p, q")]),
        ("#id,n\n#1,2\n", ["id", "n"], [("#1", 2)]),
        (",n\na,1\n", ["column_1", "n"], [("a", 1)]),
        ("a,\n1,x\n2,y\n", ["a", "column_2"], [(1, "x"), (2, "y")]),
        ("id,tags\n1,a|b|c\n2,d|e|f\n", ["id", "tags"], [(1, "a|b|c"), (2, "d|e|f")]),
        ("Name;Price, EUR\nx;1,5\n", ["name", "price_eur"], [("x", 1.5)]),
        ("Output\nland,2030,2031\nFR,5,6\n", ["land", "2030", "2031"], [("FR", 5, 6)]),
        ('pipe,n\n5" bent,1\n', ["pipe", "n"], [('5" bent', 1)]),
        ("Staff list\nname,town\nAnn,Bern\n", ["name", "town"], [("Ann", "Bern")]),
    ],
)
def test_data_is_not_mistaken_for_layout(text, names, rows):
    assert load("a.csv", text)[:2] == (names, rows)


def test_skipped_lines_are_reported():
    report = load("a.csv", "Crates by town\n" + CLEAN + ",,\n").report
    assert "Crates by town" in report and "1 blank" in report


@pytest.mark.parametrize(
    "figures", ["12 7 5 25", "1.2 0.7 0.5 2.3", "1.4 2.3 0.6 4", "12 7 5 40", "15 20 5 25"]
)
@pytest.mark.parametrize("label", ["Total", "Gesamt"])
def test_a_total_that_is_no_exact_sum_is_refused(label, figures):
    rows = zip(["Aby", "Bry", "Cry", label], figures.split(), strict=True)
    text = "town,boats\n" + "".join(f"{town},{boats}\n" for town, boats in rows)
    with pytest.raises(ketl.KetlError, match=r"line 5.*row of totals"):
        load("a.csv", text)


@pytest.mark.parametrize("figures", ["12 7 9", "2 3 4", "1.21 0.72 0.11", "1 0 1 0 0 1 1"])
def test_a_firm_may_be_called_total(figures):
    *above, last = figures.split()
    text = "firm,wells\n" + "".join(f"Bay,{wells}\n" for wells in above) + f"Total,{last}\n"
    assert load("a.csv", text).rows[-1] == ("Total", float(last))


def test_a_total_that_is_no_sum_is_kept_and_reported():
    loaded = load("a.csv", "firm,wells\nNorth Oil,5\nBay Gas,3\nTotal,4\n")
    assert loaded.rows[-1] == ("Total", 4) and "no sum" in loaded.report


def test_header_rows_are_joined():
    loaded = load("a.csv", "Place,,Stock\n" + CLEAN, ketl.CSVTransformer(header_rows=2))
    assert loaded[:2] == (["place_id", "place_town", "stock_crates"], ROWS)


def test_quotes_as_text_and_backslashes():
    assert load("a.tsv", 'a\tb\n"x" y\t"\n', ketl.CSVTransformer(quote=None)).rows == [
        ('"x" y', '"')
    ]
    escaped = ketl.CSVTransformer(escape="\\")
    assert load("a.csv", 'a,b\n"x\\"y","\\\\"\n', escaped).rows == [('x"y', "\\")]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(encoding):
    text = "n,word\n" + f"1,{'x' * 997}\n" * 600 + "2,café"
    assert load("a.csv", text.encode(encoding)).rows[-1] == (2, "café")


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["Ærø", "it’s", "Straße", "€10", "é", "£584", "José", "a – b", "(£k)"]),
        ("cp1252", ["Acme®", "“old”", "(km²)", "Ann\xa0Lee", "3\xa0€"]),
        ("utf-8", ["é", "Ã©", "東京"]),
    ],
)
def test_short_files_keep_their_letters(encoding, words):
    for word in words:
        assert load("a.csv", f"n,word\n1,{word}".encode(encoding)).rows == [(1, word)]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Dąbrowa Górnicza"),
        ("cp1251", "Москва"),
        ("cp1253", "Αθήνα"),
        ("cp932", "東京、大阪"),
        ("gb18030", "北京 上海 广州"),
        ("cp949", "서울 부산"),
        ("cp1252", "Männer"),
        ("cp1252", "Müller García François Peña Genève José Köln"),
        ("cp1252", "José María Pérez Muñoz Córdoba España"),
    ],
)
def test_a_few_words_among_many_figures_show_the_code_page(encoding, text):
    content = "n,word\n" + "1,12.5\n" * 3000 + f"2,{text}\n"
    assert load("a.csv", content.encode(encoding)).rows[-1] == (2, text)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp850", "München Köln Málaga José Vallée Deux-Sèvres"),
        ("cp1250", "Gdańsk Żagań Łabno Đurđevac"),
        ("cp1254", "Gülşahin Doğan"),
        ("mac-roman", "Iván Groß-Gerau"),
        ("cp1251", "Уфа да"),
        ("koi8-r", "Москва"),
        ("cp932", "東京 バッキンガムシャー ああ"),
        ("gb18030", "王"),
        ("cp1252", "naïve ÄÖÜäöü Genève España"),
    ],
)
def test_one_word_is_read_rightly_or_refused(encoding, words):
    for word in words.split():
        content = f"n,word\n1,{word}\n".encode(encoding)
        (file,) = ketl.Extractor(str(place("a.csv", content))).extract()
        try:
            assert next(ketl.Transformer().read(file)).word[0] == word
        except ketl.ReadError as error:
            readings = (content.decode(each["encoding"]) for each in advice(str(error)))
            assert any(word in reading for reading in readings)


def test_any_one_sign_in_utf8_is_read_as_utf8():
    signs = [chr(code) for code in (*range(0xA0, 0x100), *range(0x2010, 0x2027), 0x20AC, 0x2122)]
    for sign in signs:
        (file,) = ketl.Extractor(str(place("a.csv", f"n,word\n1,x 5{sign}\n"))).extract()
        assert next(ketl.Transformer().read(file)).word[0] == f"x 5{sign}"


def test_the_byte_order_mark_of_gb18030_settles_it():
    assert load("a.csv", "\ufeffn,word\n1,王\n".encode("gb18030")).records == [
        {"n": 1, "word": "王"}
    ]


def test_a_near_tie_of_encodings_shows_both_readings():
    content = "n,word\n1,Plzeň\n".encode("cp1250")
    message = refusal("a.csv", content)
    assert {"encoding": "cp1250"} in advice(message) and "Plzeň" in message


@pytest.mark.parametrize("size", [7, 30, 2**20])
def test_rejects_have_true_line_numbers(size):
    text = (
        'A title\nn,note\r\n1,"a\r\nb"\r\n\r\n2,x,y\r\n3,"open\r\n4,z\r\nfive,"p\nq"\r\n6,"w"\r\n'
    )
    tolerant = ketl.Transformer(max_bad_rows=3, chunk_bytes=size, dtypes={"n": "int64"})
    assert load("a.csv", text, tolerant).rows == [(1, "a\r\nb"), (4, "z"), (6, "w")]
    with closing(sqlite3.connect(next(Path().glob("*.db")))) as connection:
        found = connection.execute("select line, text from _ketl_rejects order by line").fetchall()
    assert found == [(6, "2,x,y"), (7, '3,"open'), (9, 'five,"p\nq"')]


@pytest.mark.parametrize("seed", range(16))
def test_random_tables_in_random_dialects(seed):
    rng = random.Random(seed)
    bits = ["a", "Bc", "é", "€", " x", ",", ";", "|", "\t", '"', '""', "\n", "\r\n", "\r", "#"]

    def text():
        return "t" + "".join(rng.choices(bits, k=rng.randrange(5))) if rng.random() < 0.8 else None

    names = ["n", *(f"c{i}" for i in range(rng.randrange(1, 5)))]
    rows = [(n, *(text() for _ in names[1:])) for n in range(rng.randrange(1, 60))]
    delimiter, ending = rng.choice(",;\t|"), rng.choice(["\n", "\r\n", "\r"])
    quoting, trailing = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), rng.choice(["", delimiter])
    lines = rng.choice(
        [[], [f"sep={delimiter}"], ["Stock report", ""], ["Stock" + delimiter * (len(names) - 1)]]
    )
    for row in [names, *rows]:
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter, quoting=quoting).writerow(row)
        lines += [line.getvalue()[:-2] + trailing] + [""] * (rng.random() < 0.1)
    content = ending.join(lines) + rng.choice(["", ending])
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    # These are no words, so they show no code page.
    given = {"encoding": encoding} if encoding == "cp1252" else {}
    for size in (rng.randrange(20, 60), rng.randrange(60, 400), 2**22):
        transformer = ketl.Transformer(chunk_bytes=size, **given)
        assert load("a.csv", content.encode(encoding), transformer)[:2] == (names, rows)


@pytest.mark.parametrize(
    "settings", [{"header": 0}, {"names": "a,b"}, {"delimiter": '"'}, {"skip_rows": -1}]
)
def test_wrong_settings_are_definition_errors(settings):
    with pytest.raises(ketl.DefinitionError, match=next(iter(settings))):
        load("a.csv", CLEAN, ketl.CSVTransformer(**settings))
