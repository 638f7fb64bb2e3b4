"""Each way in which published text is messy gives the right rows, by itself or by its advice."""

import random

import pytest

import ketl
from tests.support.reading import advice, place, refusal

HEAD = "town,kind,boats\n"
BODY = "Aby,port,3\nBry,quay,4\nCly,dock,5\n"
CLEAN = HEAD + BODY
NAMES = ["town", "kind", "boats"]
ROWS = [("Aby", "port", 3), ("Bry", "quay", 4), ("Cly", "dock", 5)]
LONG = HEAD + BODY * 400


def read(text, name="a.csv", kind=ketl.CSVTransformer, **settings):
    """The names and rows, which must not depend on the size of a chunk."""
    tables = []
    for size in (40, 2**22) if len(text) < 2000 else (999, 2**22):
        (file,) = ketl.Extractor(str(place(name, text))).extract()
        frames = list(kind(chunk_bytes=size, **settings).read(file))
        names = list(max((frame.columns for frame in frames), key=len))
        cells = [frame.reindex(columns=names).astype(object) for frame in frames]
        rows = [row for c in cells for row in c.where(c.notna(), None).itertuples(False, None)]
        tables.append((names, rows))
    assert tables[0] == tables[1]
    return tables[0]


def failure(text, **settings):
    with pytest.raises(ketl.ReadError) as caught:
        read(text, **settings)
    return str(caught.value)


def quoted(text, quote, delimiter=","):
    lines = (line.split(",") for line in text.splitlines())
    return "".join(delimiter.join(quote + cell + quote for cell in row) + "\n" for row in lines)


def second(*cells):
    return [ROWS[0], cells, ROWS[2]]


LIKE_CLEAN = {
    **{
        f"delimiter {mark!r}": CLEAN.replace(",", mark)
        for mark in ("\x01", "\x1f", "~|~", "||", "|*|", "::", "^", "~", "#", " | ", "\t ")
    },
    "quoted and spaced": quoted(CLEAN, '"', " "),
    "quoted around a long delimiter": quoted(CLEAN, '"', "~|~"),
    "single quotes": quoted(CLEAN, "'"),
    "single quotes in one column": HEAD + "'Aby',port,3\n'Bry',quay,4\n'Cly',dock,5\n",
    "spaces before quotes in rows": HEAD + 'Aby, "port",3\nBry, "quay",4\nCly, "dock",5\n',
    "labels above": "Origin,Harbour survey\nRevised,2031-03-18\n" + CLEAN,
    "padded labels above": "Survey,,\nOrigin,Harbour office,\nRevised,2031-03-18,\n,,\n" + CLEAN,
    "a title with a quote": '"Boats, by town"\n' + CLEAN,
    "comments above": "# Boats\n#\n#by town, all\n" + CLEAN,
    "commented labels above": "".join(f"#KEY{n}: ,{n}\n" for n in range(30)) + "\n##" + CLEAN,
    "more comments than are searched": "# Boats, by town\n" * 300 + CLEAN,
    "comments above and among rows": "# Boats\n" + CLEAN.replace("Bry", '#\n# see,"log\nBry'),
    **{f"comments after {mark}": f"{mark} a, b\n{mark}\n{CLEAN}{mark} c\n" for mark in "!%*"},
    "comments over tabs": "# Boats, by town\n# Draft, of May\n" + CLEAN.replace(",", "\t"),
    "aligned with spaces": "# Boats\n" + CLEAN.replace(",", "   ").replace("4", "4 "),
    "a rule": HEAD + "----,----,-----\n" + BODY,
    "blank between all rows": CLEAN.replace("\n", "\n\n"),
    **{f"delimiter {mark!r}": CLEAN.replace(",", mark) for mark in (";;", "###", " | ")},
    "a gap": CLEAN.replace("Cly", "\nCly"),
    "mixed line ends": "town,kind,boats\r\nAby,port,3\nBry,quay,4\rCly,dock,5",
    "spare blank fields": HEAD + BODY.replace("\n", ", ,\n"),
    "spare blank fields but in the first row": CLEAN.replace("4", "4,").replace("5", "5,"),
    "commented names over spare fields": "# " + HEAD + BODY.replace("\n", ",,\n"),
    "header again in capitals": CLEAN.replace("Cly", HEAD.title() + "Cly"),
    "a padded word above": "Survey,,\n" + CLEAN,
    "header again after a gap": CLEAN.replace("Cly", "\n" + HEAD + "Cly"),
}


@pytest.mark.parametrize("form", LIKE_CLEAN)
def test_messy_files_read_like_the_clean_one(form):
    names, rows = read(LIKE_CLEAN[form])
    stripped = [tuple(c.strip() if isinstance(c, str) else c for c in row) for row in rows]
    assert (names, stripped if " | " in form else rows) == (NAMES, ROWS)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (CLEAN.replace("quay", r'"the \"old\" quay"'), second("Bry", 'the "old" quay', 4)),
        (CLEAN.replace("quay", r"quay\, old"), second("Bry", "quay, old", 4)),
        (quoted(CLEAN, "'").replace("quay", r"ship\'s, old"), second("Bry", "ship's, old", 4)),
        (CLEAN.replace("quay", ' "quay, old"'), second("Bry", "quay, old", 4)),
        ("x y z\n1 2 3\n4 5 6\n", [(1, 2, 3), (4, 5, 6)]),
        ("  x   y z\n  1  20 3\n400   5 6\n", [(1, 20, 3), (400, 5, 6)]),
        ("t  w(1,1)  w(1,2)\n1  20  3\n4  5  6\n", [(1, 20, 3), (4, 5, 6)]),
        ("x\ty\n1\t2\n30 4\n5\t 6\n", [(1, 2), (30, 4), (5, 6)]),
        ("x y\n-1.5 2\n3 4\n", [(-1.5, 2), (3, 4)]),
        ("star m t\nSun 4.8 5840\nVega 0.5 9900\n", [("Sun", 4.8, 5840), ("Vega", 0.5, 9900)]),
        ("a,b,c,d\n1,x\n2,y\n", [(1, "x", None, None), (2, "y", None, None)]),
        # What only resembles mess.
        ("# Fleet\nwhat,n\n# of boats,3\nquays,2\n", [("# of boats", 3), ("quays", 2)]),
        ("# Paint\nhex,name\n#fff,white\nred,red\n", [("#fff", "white"), ("red", "red")]),
        ("**Name**,City\n**Ann**,Aby\nBo,Bry\n", None),
        (";;\nyear;town;n\n;;4\n2031;Bry;5\n", [(None, None, 4), (2031, "Bry", 5)]),
        ("n\tpaid in\tpaid out\n1\t5\t\n2\t\t7\n", [(1, 5, None), (2, None, 7)]),
        ("# of boats,rank\nmany,low\nfew,2\nsome,1\n", None),
        ("firm,day\nBay,2031-01-25\nElf,2031-01-28\nOm,2031-01-29\nTotal,2031-01-25\n", None),
        ("# Boats\nn,town\n1,Aby\n2,Bry\n#N/A,Cly\n", [(1, "Aby"), (2, "Bry"), (None, "Cly")]),
        (
            "# Boats\n# of oars,town\nfew,Aby\n2,Bry\n3,Cly\n",
            [("few", "Aby"), ("2", "Bry"), ("3", "Cly")],
        ),
        ("Open,High,Low,Close\n", None),
        ("firm,street\nBay,1 Quay\nElf,2 Mill Rd\nOm,9 Low St\nTotal,2 Place Jean\n", None),
        ("field,type\ndate,date\nname,string\n", None),
        ("% of fleet,town\n30,Aby\n70,Bry\n", [(30, "Aby"), (70, "Bry")]),
        ("Phone\n020 7946 0018\n020 7946 0019\n020 7946 0020\n", None),
        ("type,alias\nint,integer\nstr,text\n", None),
        ("id,mass,1,2,3\n1,5,7,8,9\n2,6,4,4,4\n", None),
        ("Hull,2031,2030\nOak,1,2\nAsh,3,4\n", None),
        (CLEAN + "Dry,slip,no\nEry,ramp,7\n", None),
        (CLEAN.replace("quay", '"C:\\quay\\"'), second("Bry", "C:\\quay\\", 4)),
        (CLEAN.replace("quay", "'t Zand"), second("Bry", "'t Zand", 4)),
        (CLEAN.replace("quay", "'quay'"), second("Bry", "'quay'", 4)),
        ('n,street\n1,"Mill Lane\nAby, North"\n', [(1, "Mill Lane\nAby, North")]),
        ("a|b|c\n1||3\n4||6\n", [(1, None, 3), (4, None, 6)]),
        ("Full name\nAnn Lee\nBob Ray\n", [("Ann Lee",), ("Bob Ray",)]),
        ("Day of launch\n1 Jan 2030\n2 Feb 2031\n", None),
        ("Sent at\n2031-01-01 10:00\n2031-01-02 11:00\n", None),
        (CLEAN + "Dry,,\n", [*ROWS, ("Dry", None, None)]),
        (CLEAN + "New Dry,,\n", [*ROWS, ("New Dry", None, None)]),
        (CLEAN + "\nDry,slip,6\n", [*ROWS, ("Dry", "slip", 6)]),
        (CLEAN + "\nDry,,\n", [*ROWS, ("Dry", None, None)]),
        ("a,b\nx,y\nNote: z,w\n", [("x", "y"), ("Note: z", "w")]),
        ("id,firm\n1,Bay\n2,North\n3,Total\n", [(1, "Bay"), (2, "North"), (3, "Total")]),
        (CLEAN + "All Saints,,9\n", [*ROWS, ("All Saints", None, 9)]),
        ("firm,n\nBay,30\nNorth,20\nTotal,25\n", [("Bay", 30), ("North", 20), ("Total", 25)]),
        (CLEAN + ",,7\n", [*ROWS, (None, None, 7)]),
        (CLEAN + "Total,depot,9\n", [*ROWS, ("Total", "depot", 9)]),
        ("Wine,Zest\nRioja,Plum\nSoave,Pear\n", None),
        ("id,Remarks\nx,Late\ny,Early\n", None),
        ("sex,n\nF,1\nTotal,1\nF,2\nTotal,3\n", [("F", 1), ("Total", 1), ("F", 2), ("Total", 3)]),
        ("ISO,IOC\n" + "".join(f"{c}AB,{c}CD\n" for c in "QWERTYUPASDF"), None),
        ("SKU-CODE,name\nSKU-1001,Rope\nSKU-1002,Oar\n", None),
        ("Name,City\nAnn,Aby\nBo,Bry\n", None),
        ("Home Team,Guests\nAby Rovers,Bry\nCly Town,Dry\n", None),
        ("Vorname,Wohnsitz\nAnna,Bern\nUrs,Basel\n", None),
        ("CC,Country\nDE,Germany\nFR,France\n", None),
        ("Planet,Moon\nEarth,Luna\nMars,Phobos\n", None),
        ("IATA,ICAO\nLHR,EGLL\nJFK,KJFK\n", None),
        ("shop,sales\nAby,10\nBry,20\nTotal Wine,45\n", None),
        ("firm,sales\nBay,380.5\nNorth,210.1\nTotal,218.9\n", None),
        ("town,in,out\nAby,2030,1987\nBry,12,7\nCly,4,5\n", None),
        (CLEAN + "Average Joe,,9\n", None),
        (CLEAN + "Isle of Dry,,\n", None),
        ("a;;b\n1;;2\n3;;4\n", [(1, None, 2), (3, None, 4)]),
        ("Q1,Q2\nA1,B2\nA3,B4\n", None),
        ("hull,rig\nOak,Yawl\nTeak,Sloop\n", None),
        ("hull_wood,rig\noak,yawl\n", None),
        ("hull,rig\noak,A1\nteak,B22\n", None),
        ("hull,keeled\noak,yes\nteak,no\n", None),
        ("hull,rig\n" + "oak,yawl\nteak,sloop\n" * 5, None),
        ("hull,rig\n", None),
        ("hull,tonnage\noak,\n", None),
        (",name\n0,Ann\n1,Bo\n", None),
        ('"Item #","Order #",note\n1,2,"a #1 #2"\n3,4,"b #3 #4"\n', None),
        ("name,type\nid,int\nname,text\n", [("id", "int"), ("name", "text")]),
        ("a,b,c\nAby,(D),(S)\nBry,1,2\nCly,3,4\n", None),
        ("area,0-4,5-9,10+\nAby,10,14,12\nBry,7,31,4\n", None),
        ("Ages\nward,0-4,5-9\nAby,10,14\nBry,7,31\n", [("Aby", 10, 14), ("Bry", 7, 31)]),
        ("name,25%,50%,75%\nA,1.5,2.5,3.5\nB,2.5,3.5,4.5\n", None),
        ("station,0,1,2,3\nA,10,14,12,9\nB,7,31,4,18\n", None),
        ("Station,1,2,3,4\nAby,10,14,12,9\nBry,7,31,4,18\n", None),
        ("l*w*h,item\n1*2*3,box\n4*5*6,bin\n", [("1*2*3", "box"), ("4*5*6", "bin")]),
        (",0,1\n0,1.5,2.5\n1,3.5,4.5\n", None),
        ("name,Vegan,Halal\nSoup,Vegan,\nPie,,Halal\nRice,Vegan,Halal\n", None),
        ("id,Active\nx1,Active\nx2,Inactive\nx3,Active\n", None),
        ("firm,sales,staff\nBay,280,70\nNorth,380,82\nTotal,200,100\n", None),
        ("comment,score\nGood.,5\nFine.,4\nI did not use the service at all.,\n", None),
        ("town,in,out\nAby,1,2\nBry,4,3\nCly,2,2\nDry,7,90\n", None),
        ("kind,rig\noak,yawl\nKind,Rig\nteak,sloop\n", None),
        ("id,boats\nnone,unknown\nx1,3\nx2,4\n", None),
        (CLEAN + "Dry,,unknown\n", None),
        ("url,q1\nhttps://a.example,a1\nhttps://b.example,b2\n", None),
    ],
)
def test_values_are_read_as_they_were_meant(text, rows):
    found = read(text)[1]
    assert found == rows if rows else len(found) == text.count("\n") - 1


PREAMBLE = "".join(f"Setting {n},{n}\n" for n in range(30))
LABELS = "Account,123\nHolder,Ann Lee\nCurrency,EUR\nFrom,2031-01-01\nTo,2031-02-01\n"
SERIES = "Title,Prices\nCode,D7\nUnit,%\nReleased,17-01-2031\nNotes,\n1989,5.5\n1990,7.5\n"
SALES = "town,in,out\nAby,100,7\nBry,250,9\nCly,130,4\n"
SOLD = [("Aby", 100, 7), ("Bry", 250, 9), ("Cly", 130, 4)]
ADVISED = {
    "no header": (BODY, {"header": False}, ROWS),
    "no header beneath comments": ("# Boats by town\n# Draft\n" + BODY, {"header": False}, ROWS),
    "no header beneath a title": ("Boats by town\n" + BODY, {"header": False}, ROWS),
    "no header over towns": ("Ann,Aby\nBo,Bry\nCy,New Cly\n", {"header": False}, None),
    "no header over one row": ("Ann,Aby\nBo,Bry\n", {"header": False}, None),
    "no header over kinds": ("apple,fruit\nleek,vegetable\nrye,grain\n", {"header": False}, None),
    "no header and a name's word": ("Ann,Cly City\nBo,Bry\nCy,Aby\n", {"header": False}, None),
    "no header and equal rows": ("oak,yawl\noak,yawl\nAsh,Cat\n", {"header": False}, None),
    "no header and figures like years": ("Aby,2015,1987\nBry,31,5000\n", {"header": False}, None),
    "no header and a word for a figure": ("1,lost,4.5\n2,7,3\n3,8,2\n", {"header": False}, None),
    "no header and no first figures": ("nan,nan\n1.5,2\n3,4\n", {"header": False}, None),
    "no header beneath two kinds of comment": (
        "* Probe\n** Aby\n# depth, m\n  1.5  20  3\n  2.5  21  4\n 10.5  19  5\n",
        {"header": False},
        [(1.5, 20, 3), (2.5, 21, 4), (10.5, 19, 5)],
    ),
    "no header and a first row like a comment": (
        "# of boats,3\nquays,2\ndocks,1\n",
        {"header": False},
        None,
    ),
    "a preamble over spaces": (
        "Probe report\nBy Ann at the quay\nt low high\n" + "0.5 1 2\n" * 4,
        {"skip_rows": 2},
        [(0.5, 1, 2)] * 4,
    ),
    "many labels above a table as wide": (
        "By,Ann\nUnit,m\nRevision,2\nSite,Aby\nOwner,Bo\nage,depth\n" + "1,2\n" * 12,
        {"skip_rows": 5},
        [(1, 2)] * 12,
    ),
    "a second table with no gap": (
        LONG + "vehicle,make,load\nv1,Om,7\nv2,Om,8\n",
        {"skip_footer": 3},
        ROWS * 400,
    ),
    "words and spaces": (
        "first last town\nAnn Lee Aby\nBo Ray Bry\n",
        {"delimiter": " "},
        [("Ann", "Lee", "Aby"), ("Bo", "Ray", "Bry")],
    ),
    **{
        f"no header and {mark} for a figure": (
            f"Ann,{mark}\nBo,71\nCy,80\n",
            {"header": False},
            [("Ann", mark if mark == "-" else None), *zip(("Bo", "Cy"), figures, strict=True)],
        )
        for mark, figures in (("N/A", (71, 80)), ("-", ("71", "80")))
    },
    "no header and one row": ("Ann,2031-05-21\n", {"header": False}, None),
    "no header over settings": (
        "title,Hello there\nsave,Keep it\nquit,Go now\n",
        {"header": False},
        None,
    ),
    "a total with a remark": (CLEAN + "TOTAL,with tax,12\n", {"skip_footer": 1}, ROWS),
    **{
        f"a total of {unit}": (
            "leg,took\n" + "".join(f"{n},{unit}\n" for n in ("Aby", "Bry", "Cly", "Total")),
            {"skip_footer": 1},
            [("Aby", unit), ("Bry", unit), ("Cly", unit)],
        )
        for unit in ("3$", "3 kg", "1h30")
    },
    "a source in another language": (CLEAN + "Fonte: Porto,,\n", {"skip_footer": 1}, ROWS),
    "the header again in another order": (
        "town,oars,sails\nAby,1,2\nBry,3,4\ntown,sails,oars\nCly,6,5\n",
        {"skip_footer": 2},
        [("Aby", 1, 2), ("Bry", 3, 4)],
    ),
    "a third row of names over the first column": (
        "Price,Close,High\nTicker,ABY,ABY\nRank,,\n1,185.5,188.5\n2,184.5,185.5\n",
        {"header_rows": 3},
        [(1, 185.5, 188.5), (2, 184.5, 185.5)],
    ),
    "no header and starred rows": ("* Ann,Aby\n* Bo,Bry\nCy,Cly\n", {"header": False}, None),
    "a comment that has as many commas": (
        "# Boats\n" + CLEAN + "# Dry, Ery, and more\n",
        {"comment": "#"},
        ROWS,
    ),
    "sums under any label, far down": (
        SALES + SALES.partition("\n")[2] * 99 + "Whole coast,48000,2000\n",
        {"skip_footer": 1},
        SOLD * 100,
    ),
    "no header over codes": ("AB12,x\nCD34,y\nEF56,z\n", {"header": False}, None),
    "no header over mail": ("Ann,a@a.example\nBo,b@b.example\n", {"header": False}, None),
    "no header over sorted names": ("Ann\nBo\nCy\nDi\nEd\nFlo\n", {"header": False}, None),
    "no header over streets": (
        "Ann Lee,Mill Street\nBo Ray,Quay Street\nCy Jo Li,High Road\n",
        {"header": False},
        None,
    ),
    "no header over countries": ("US,United States\nFR,France\n", {"header": False}, None),
    "no header over hashes": ("9f86d08,ann\n60303ae,bo\n", {"header": False}, None),
    "no header over one repeat": ("ann,cook\nbo,mate\ncy,cook\n", {"header": False}, None),
    "no header over equal answers": ("ann,yes,no\nbo,yes,no\ncy,yes,no\n", {"header": False}, None),
    "no header over a category": ("ship,Ada\nship,Bel\nship,Cam\n", {"header": False}, None),
    "no header over keys": (
        "menu.open,Open\nmenu.save,Keep\nmenu.end,Go\n",
        {"header": False},
        None,
    ),
    "no header over files": ("Ada,a.png\nBel,bel.png\nCam,c-1.png\n", {"header": False}, None),
    "no header over phrases": ("Add,Add\nAll ships,All ships\nGo,Go\n", {"header": False}, None),
    "no header over a sorted list": (
        "".join(f"A{c},{c * 3}x{'y' * n}\n" for n, c in enumerate("ABCDEFGHIJKL")),
        {"header": False},
        None,
    ),
    "no header and a rare delimiter": (
        '1#"a;b"#x\n2#"c;d;e"#y\n3#f#z\n',
        {"header": False},
        [(1, "a;b", "x"), (2, "c;d;e", "y"), (3, "f", "z")],
    ),
    "no header and a usual delimiter in some values": (
        "1::Mill (1995)::a|b\n2::Quay::c|d\n3::Pier::e\n",
        {"header": False},
        [(1, "Mill (1995)", "a|b"), (2, "Quay", "c|d"), (3, "Pier", "e")],
    ),
    "no header over scores": ("Aby,1-0,2-2\nBry,0-3,1-1\n", {"header": False}, None),
    "no header over a count": ("Food,1,2,3\nRent,7,5,9\n", {"header": False}, None),
    "no header over labels": ("Food,cost\nRent,cost\nFuel,cost\n", {"header": False}, None),
    "no header over coupons": ("SALE-x7Qb,\nSALE-Hk2a,\nSALE-abcd,\n", {"header": False}, None),
    "no header over some keys": ("geo.id,A\ngeo.x,B\ngeo.y,C\nsum,D\n", {"header": False}, None),
    "no header over two kinds of code": (
        "".join(f"Land {'x' * n},{c}a,{c.upper()}AB\n" for n, c in enumerate("qwertyuiopas")),
        {"header": False},
        None,
    ),
    "no header over sentences": (
        "lost,The ship could not be found in any port.\nwait,Loading...\n",
        {"header": False},
        None,
    ),
    "no header and no first figure": ("Aby,port,\n" + BODY, {"header": False}, None),
    "no header and decimal commas": (
        "1,5;2,25\n3,5;4,75\n",
        {"header": False},
        [(1.5, 2.25), (3.5, 4.75)],
    ),
    "no header and a mark at each end": (
        "1, A;\n2, B;\n",
        {"header": False},
        [(1, "A;"), (2, "B;")],
    ),
    "no header and a usual delimiter in every value": (
        "1 # 'Mill' # 'Aby, N'\n2 # 'Quay' # 'Bry, S'\n3 # 'Pier' # 'Cly, W'\n",
        {"header": False},
        [(1, "Mill", "Aby, N"), (2, "Quay", "Bry, S"), (3, "Pier", "Cly, W")],
    ),
    "row names": (
        '"kind","boats"\n"Aby","port",3\n"Bry","quay",4\n"Cly","dock",5\n',
        {"row_names": True},
        ROWS,
    ),
    "row names and spaces": (
        '"kind" "boats"\n"Aby" "port" 3\n"Bry" "quay" 4\n"Cly" "dock" 5\n',
        {"row_names": True},
        ROWS,
    ),
    "settings above a table as wide": (
        "width,height,gap\n10,20,3\nname,east,north\n" + "Aby,1,2\n" * 12,
        {"skip_rows": 2},
        [("Aby", 1, 2)] * 12,
    ),
    "units over some columns": (
        "year,low,high\n,degC,degC\n2030,1,2\n2031,3,4\n",
        {"header_rows": 2},
        [(2030, 1, 2), (2031, 3, 4)],
    ),
    "a long row among gaps": (
        "a,b\n\nc,d\n\ne,f\n\ng,h\n\ni,j,k\n",
        {"ragged": True},
        [("c", "d", None), ("e", "f", None), ("g", "h", None), ("i", "j", "k")],
    ),
    "names under groups, over text": (
        "who,Home,\n\n,town,road\nAnn,Aby,Mill\nBo,Bry,Quay\n",
        {"header_rows": 2},
        [("Ann", "Aby", "Mill"), ("Bo", "Bry", "Quay")],
    ),
    "more labels than rows": (LABELS + "\n" + CLEAN, {"skip_rows": 6}, ROWS),
    "labels above a table as wide": (
        "Station,Aby\nRevised,2031-03-18\n\nyear,rain\n2020,600\n2021,650\n",
        {"skip_rows": 3},
        [(2020, 600), (2021, 650)],
    ),
    **{
        f"{row} beneath the names": (SALES.replace("\n", f"\n{row}\n", 1), {"header_rows": 2}, SOLD)
        for row in (",£000,%", "(1),(2),(3)", "1,2,3", ",-,-", "string,int,int")
    },
    "labels beneath codes": (
        "GEO,NAME,B01\nGeography,Area Name,Estimate\n04US01,Aby,50\n04US02,Bry,7\n",
        {"header_rows": 2},
        [("04US01", "Aby", 50), ("04US02", "Bry", 7)],
    ),
    "sums under any label": (SALES + "Whole coast,480,20\n", {"skip_footer": 1}, SOLD),
    "a sum with a late label": (CLEAN + ",Closing balance,12\n", {"skip_footer": 1}, ROWS),
    "numbered footnotes": (
        SALES + ",,\nNotes,,\n1,Excludes vans,\n2,Provisional,\n",
        {"skip_footer": 3},
        SOLD,
    ),
    "a label and a date beneath": (
        SALES + "\nLast updated,2031-01-01,\n",
        {"skip_footer": 1},
        SOLD,
    ),
    "a second table of text, titled": (
        "name,city\nAnn,Aby\nBo,Bry\n\nDepartments\ndept,head\nHR,Cy\nIT,Di\n",
        {"skip_footer": 4},
        [("Ann", "Aby"), ("Bo", "Bry")],
    ),
    "a second table of the same years": (
        "town,2019,2020\nAby,10,20\nBry,30,45\n\nproduct,2019,2020\nPen,1,2\n",
        {"skip_footer": 2},
        [("Aby", 10, 20), ("Bry", 30, 45)],
    ),
    "pages": (f"Boat list\n{CLEAN}\nBoat list\n{CLEAN}", {"comment": "Boat list"}, ROWS * 2),
    "quoted pages": (
        f'"Boats, all"\n{CLEAN}"Boats, all"\n{CLEAN}',
        {"comment": '"Boats'},
        ROWS * 2,
    ),
    "numbered pages": (f"Page 1,,\n{CLEAN}\nPage 2,,\n{CLEAN}", {"comment": "Page"}, ROWS * 2),
    "a long preamble": (PREAMBLE + LONG, {"skip_rows": 30}, ROWS * 400),
    "a long padded preamble": (
        PREAMBLE.replace("\n", ",\n") + ",,\n" + LONG,
        {"skip_rows": 31},
        ROWS * 400,
    ),
    "a mixed preamble": (
        "Run,7\nOn,1,2,3\nBy Ann\n" + CLEAN.replace("\n", ",x,y\n"),
        {"skip_rows": 3},
        [(*row, "x", "y") for row in ROWS],
    ),
    "labels above text": ("By,Ann,,\nid,a,b,c\nw,x,y,z\n", {"skip_rows": 1}, [tuple("wxyz")]),
    "a title with a stray quote": ('"Boats" by town\n' + CLEAN, {"skip_rows": 1}, ROWS),
    "units": ("t,depth\nsec,metres\n1,2\n3,4\n", {"header_rows": 2}, [(1, 2), (3, 4)]),
    "three header rows": (
        "Place,,Fleet\n,of,all\n" + CLEAN,
        {"header_rows": 3},
        ROWS,
    ),
    "years under groups": (
        "town,Boats,\n,2030,2031\nAby,1,2\n",
        {"header_rows": 2},
        [("Aby", 1, 2)],
    ),
    "a total": (CLEAN + "Total,,12\n", {"skip_footer": 1}, ROWS),
    "a total of more than is shown": (CLEAN + "Total,,40\n", {"skip_footer": 1}, ROWS),
    "a total under another name": (CLEAN + "All towns,All,12\n", {"skip_footer": 1}, ROWS),
    "a total beside withheld figures": (
        "town,boats\nAby,3\nBry,x\nCly,5\nTotal,12\n",
        {"skip_footer": 1},
        [("Aby", "3"), ("Bry", "x"), ("Cly", "5")],
    ),
    "a total and a mean": (CLEAN + "Total,,12\nAverage,,4\n", {"skip_footer": 2}, ROWS),
    "a total that lacks cells": (
        "a,b,c,n\nAby,x,y,3\nBry,x,y,4\nTotal,,,2\n",
        {"skip_footer": 1},
        [("Aby", "x", "y", 3), ("Bry", "x", "y", 4)],
    ),
    **{
        f"the note {note!r}": (f"{CLEAN}{note},,\n", {"skip_footer": 1}, ROWS)
        for note in (
            "* estimate",
            "1) revised",
            "Exported on 2031-07-04",
            "Boats are counted in may",
        )
    },
    **{
        f"years beneath {names}": (
            f"town,{names}\nyear,2030,{year}\nAby,1,2\nBry,3,4\n",
            {"header_rows": 2},
            [("Aby", 1, 2), ("Bry", 3, 4)],
        )
        for names, year in (("boats,boats", 2035), ("boats,vans", 2031))
    },
    "a second table as wide": (
        CLEAN + "\nyear,rate,x\n2030,1.5,a\n2031,2,b\n",
        {"skip_footer": 3},
        ROWS,
    ),
    "a mean rate": (
        "town,rate\nAby,1.5\nBry,3.5\nTotal,2.4\n",
        {"skip_footer": 1},
        [("Aby", 1.5), ("Bry", 3.5)],
    ),
    "a footnote to one column": ("town\nAby\n\nSource: us\n", {"skip_footer": 1}, [("Aby",)]),
    "a second table of text": (
        "a,b\nx,y\n\nName,City\nAnn,Aby\n",
        {"skip_footer": 2},
        [("x", "y")],
    ),
    "short units": ("t,d\n(s),(m)\n1,2\n3,4\n", {"header_rows": 2}, [(1, 2), (3, 4)]),
    **{
        f"delimiter {mark!r}": (CLEAN.replace(",", mark), {"delimiter": mark}, ROWS)
        for mark in ("@@", "§", "\x1e")
    },
    "a short total": (CLEAN + "Total,12\n", {"skip_footer": 1}, ROWS),
    "a total with no label": (CLEAN + ",,12\n", {"skip_footer": 1}, ROWS),
    "a total far down": (LONG + 'Grand total:,,"4,800"\n', {"skip_footer": 1}, ROWS * 400),
    "a total and a note": (CLEAN + "Total,,12\n\nSource: us\n", {"skip_footer": 2}, ROWS),
    "footnotes": (LONG + "\nSource: us\nDraft figures\n", {"skip_footer": 2}, ROWS * 400),
    "many footnotes": (CLEAN + "\n" + "A note here\n" * 9, {"skip_footer": 9}, ROWS),
    "padded footnotes": (CLEAN + ",,\nDraft,,\nNot final,,\n,,\n", {"skip_footer": 2}, ROWS),
    "a footnote with commas": (CLEAN + "\nSource: we, you, they, all\n", {"skip_footer": 1}, ROWS),
    "a footnote of two lines": (CLEAN + '"* Draft figures\nonly",,\n', {"skip_footer": 2}, ROWS),
    "a footnote with no line end": (CLEAN + "Source: us", {"skip_footer": 1}, ROWS),
    "a trailer": (CLEAN + "END,3\n", {"skip_footer": 1}, ROWS),
    "a count of rows": (CLEAN + "(3 rows)\n", {"skip_footer": 1}, ROWS),
    "a second table": (CLEAN + "\nvan,make,driver\nv1,Om,Ann\n", {"skip_footer": 2}, ROWS),
    "a second table, titled": (
        LONG + "\nVans\nvan,load\nv1,7\nv2,8\n",
        {"skip_footer": 4},
        ROWS * 400,
    ),
    "a second table, joined": (CLEAN + "van,load\nv1,7\nv2,8\n", {"skip_footer": 3}, ROWS),
    "a total and a second table": (
        CLEAN + "Total,,12\n\nvan,make,driver\nv1,Om,Ann\n",
        {"skip_footer": 3},
        ROWS,
    ),
    "comments among rows": (CLEAN.replace("Bry", "# see log\nBry"), {"comment": "#"}, ROWS),
    "a short row": (CLEAN.replace(",4", ""), {"ragged": True}, second("Bry", "quay", None)),
    "a spare blank field": (CLEAN.replace("4", "4,"), {"ragged": True}, ROWS),
    "long rows": ("a,b\n1,2\n3,4,5\n", {"ragged": True}, [(1, 2, None), (3, 4, 5)]),
    "a short header": ("a,b\n1,2,3\n4,5,6\n", {"ragged": True}, [(1, 2, 3), (4, 5, 6)]),
    "a shifted row": (CLEAN.replace("quay", "quay, old"), {"max_bad_rows": 1}, ROWS[::2]),
    "quotes inside quotes": (
        quoted(CLEAN, '"').replace("quay", 'the "old", wet quay'),
        {"stray_quotes": True},
        second("Bry", 'the "old", wet quay', 4),
    ),
    "quotes inside a value of two lines": (
        CLEAN.replace("quay", '"the "old" wet\nquay"'),
        {"stray_quotes": True},
        second("Bry", 'the "old" wet\nquay', 4),
    ),
    "a quote that starts a value": (
        CLEAN.replace("quay", '"Old" quay').replace("dock", '"dock"'),
        {"stray_quotes": True},
        second("Bry", '"Old" quay', 4),
    ),
    "an apostrophe inside single quotes": (
        quoted(CLEAN, "'").replace("quay", "ship's"),
        {"stray_quotes": True},
        second("Bry", "ship's", 4),
    ),
    "a quote among tabs": (
        CLEAN.replace(",", "\t").replace("quay", '"Old" or "new"'),
        {"quote": None},
        second("Bry", '"Old" or "new"', 4),
    ),
    "quotes that join rows": (
        LONG + 'Dry,"slip,6\nEry,ramp",7\n',
        {"quote": None},
        [*ROWS * 400, ("Dry", '"slip', 6), ("Ery", 'ramp"', 7)],
    ),
    "a late backslash": (
        HEAD + BODY * 2500 + 'Dry,"a \\"b\\"",6\n',
        {"escape": "\\"},
        [*ROWS * 2500, ("Dry", 'a "b"', 6)],
    ),
    "spaces": (CLEAN.replace(",", " "), {"delimiter": " "}, ROWS),
    "colons": (CLEAN.replace(",", ":"), {"delimiter": ":"}, ROWS),
    "one column": (
        "name\nAnn\nLee, Bo\nCy\n",
        {"delimiter": ";"},
        [("Ann",), ("Lee, Bo",), ("Cy",)],
    ),
}


@pytest.mark.parametrize("form", ADVISED)
def test_the_first_advice_gives_the_right_rows(form):
    text, setting, rows = ADVISED[form]
    assert advice(message := failure(text))[:1] == [setting], message
    found = read(text, **setting)[1]
    assert found == rows if rows else len(found) == text.count("\n")


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (CLEAN + "Total,,12\n", 4),
        (CLEAN + "\nNew Dry,,\n", 4),
        (CLEAN + "\nDry,slip,none yet\nEry,ramp,7\n", 5),
        ('n,note\n1,"a\n2,b"\n', 1),
        ("t,depth\nlow,high\n1,2\n3,4\n", 3),
        ("Street address\n12 Quay\n14 Mill\n", 2),
        ("2030,7\n1,2\n", 1),
        ("# Stock\nitem,n\noar,1\n# 2 pencil, red\nrope,3\n", 3),
        ("Name\nLee, Ann\nRay, Bo\n", 2),
        ("hull,rig\noak,yawl\nteak,sloop\n", 2),
        (",Owner,\nAnn,red,cat\nBo,blue,dog\n", 2),
        (SALES + "Whole coast,480,20\n", 4),
        (SERIES, 6),
    ],
)
def test_the_last_advice_keeps_data_that_looked_like_mess(text, count):
    assert len(read(text, **advice(failure(text))[-1])[1]) == count


@pytest.mark.parametrize("form", ["a total", "no header", "a short row"])
def test_advice_to_a_plain_transformer_names_the_class_that_takes_it(form):
    text, setting, _ = ADVISED[form]
    assert "ketl.CSVTransformer" in refusal("a.csv", text)
    assert "Transformer" not in failure(text)
    with pytest.raises(ketl.DefinitionError, match=r"has it: ketl\.CSVTransformer"):
        ketl.Transformer(**setting)


@pytest.mark.parametrize("month", ["", " JAN"])
def test_labels_above_a_series_are_no_rows(month):
    text = SERIES.replace("1989", f"1989{month}").replace("1990", f"1990{month}")
    skip, nameless, _ = advice(failure(text))
    assert [value for _, value in read(text, **skip, **nameless)[1]] == [5.5, 7.5]


def test_pages_with_several_titles_can_be_loaded_whole():
    text = f"Harbour office\nBoat list\n{CLEAN}\n" * 2
    assert "`max_bad_rows`" in (message := failure(text))
    assert read(text, **advice(message)[0], max_bad_rows=2)[1] == ROWS * 2


@pytest.mark.parametrize(
    "setting", [{"columns": ["hull_wood"]}, {"rename": {"Rig": "sails"}}, {"dtypes": {"rig": str}}]
)
def test_a_row_that_the_settings_name_is_the_header(setting):
    text = "Hull-Wood,Rig\nRed-Oak,Yawl\nOld-Teak,Sloop\n"
    assert advice(failure(text, dtypes=str))[0] == {"header": False}
    assert len(read(text, **setting)[1]) == 2


def test_units_are_noticed_beneath_skipped_lines():
    text = "Boats\n" + SALES.replace("\n", "\n,Persons,\n", 1)
    assert read(text, skip_rows=1, **advice(failure(text, skip_rows=1))[0])[1] == SOLD


def test_one_column_with_commas_gets_no_advice_that_fails():
    text = "Name\nLee, Ann\nRay, Bo\nYoung, Cy\n"
    assert {"skip_rows": 0} not in advice(failure(text))


@pytest.mark.parametrize(
    ("text", "settings", "count"),
    [
        ("# of boats,town,\n1,Aby\n2,Bry\n3,Cly\n", {"header": True}, 3),
        ("* Item,n\n* oar,1\n* rope,3\nsail,4\n", {"header": True}, 3),
        ("# Boats\n# a,b\nx,y\n1,2\n3,4\n", {"header_rows": 2}, 2),
        ("* Item,Note\n* oar,Long\n* rope,Thin\nsail,Red\n", {}, 3),
        ("* oar\n* rope\nsail\nmast\n", {"header": False}, 4),
        ("-- ,a\nsail,b\n", {"names": ["x", "y"]}, 2),
        ("# Boats\nname,town,n\nAnn,Aby,1\n# 1 Oar,Bry\n", {"ragged": True}, 2),
    ],
)
def test_no_row_is_taken_for_a_comment(text, settings, count):
    assert len(read(text, **settings)[1]) == count


@pytest.mark.parametrize("text", ["a\tb\n1 000\n4\t5\n", "Post code\n114 55\n115 22\n211 34\n"])
def test_a_space_inside_a_number_parts_nothing_unasked(text):
    assert advice(failure(text))


def test_row_names_get_the_first_column():
    assert read("a\tb\nx\t1\t2\n", row_names=True) == (["column_1", "a", "b"], [("x", 1, 2)])


def test_quotes_inside_values_do_not_make_spaces_the_delimiter():
    assert {"stray_quotes": True} in advice(failure('x,"a "b" c",d\n' * 3, header=False))


def test_either_of_two_tables_can_be_chosen():
    text = CLEAN + "\nVans\nvan,load\nv1,7\nv2,8\n"
    assert read(text, **advice(failure(text))[1]) == (["van", "load"], [("v1", 7), ("v2", 8)])


@pytest.mark.parametrize("end", ["Dry,sl", "Dry", 'Dry,"sl', 'Dry,slip,"6'])
def test_a_cut_file_is_called_so(end):
    message = failure(CLEAN + end)
    assert "cut short" in message and advice(message) == [{"max_bad_rows": 1}]
    if '"' in end:
        failure(CLEAN + end, stray_quotes=True)


@pytest.mark.parametrize("limit", [0.999, 10**6])
@pytest.mark.parametrize(
    "text",
    ["a,b\nx,y\n" + "p,q,r\n" * 5, PREAMBLE + BODY * 20, "a,b\n" + "1,2,3\n" * 25_000],
    ids=["text", "preamble", "long"],
)
def test_a_tolerance_never_accepts_an_odd_header(text, limit):
    assert "max_bad_rows" not in refusal("a.csv", text, ketl.Transformer(max_bad_rows=limit))


def test_a_tolerance_still_sets_a_footer_aside():
    assert read(CLEAN + "\n" + "A note here\n" * 9, max_bad_rows=9) == (NAMES, ROWS)


def test_fixed_width_text_ends_by_the_same_rules():
    text = "town   boats\nAby        3\nBry        4\nTotal      7\n"
    fixed = {"name": "a.fwf", "kind": ketl.FixedWidthTransformer}
    (setting, _) = advice(failure(text, **fixed))
    assert read(text, **fixed, **setting)[1] == [("Aby", 3), ("Bry", 4)]


@pytest.mark.parametrize("seed", range(3))
def test_any_mess_reads_alike_in_chunks_of_any_size(seed):
    """Small chunks are split in Python more often, and put a boundary beside every odd row."""
    rng = random.Random(seed)
    odd = ["", "", ",,", " ", "Total,,12", "A note here", "* A note,,", "van,load", "v1,7", "# x"]
    odd += [HEAD.strip(), 'a,"b', 'c",d,1', 'e,"f\ng",2', 'h,"i" j,3', r'k,"l\"",4', "m,n,5,"]
    settings = [{}, {"ragged": True}, {"stray_quotes": True}, {"header": False}, {"comment": "#"}]
    outcomes = set()
    for _ in range(20):
        lines = (HEAD + BODY * rng.randint(1, 3)).splitlines()
        for line in rng.choices(odd, k=rng.randint(1, 4)):
            lines.insert(rng.randint(0, len(lines) + 2), line)
        text = rng.choice(["\n", "\r\n", "\r"]).join(lines + [""] * rng.randint(0, 1))
        (file,) = ketl.Extractor(str(place("a.csv", text))).extract()
        chosen = {"max_bad_rows": rng.choice([0, 9]), "dtypes": "string", **rng.choice(settings)}
        results = []
        for size in (rng.randint(15, 60), 2**22):
            try:
                frames = ketl.CSVTransformer(chunk_bytes=size, **chosen).read(file)
                results.append(
                    [[c for c in row if isinstance(c, str)] for f in frames for row in f.to_numpy()]
                )
            except ketl.ReadError as error:
                results.append(str(error))
        assert results[0] == results[1], (text, chosen)
        outcomes.add(type(results[0]))
    assert outcomes == {list, str}
