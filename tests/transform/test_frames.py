"""Everyday pandas gives in a hook what it gives after `pd.read_csv`."""

import io
import pickle
import re
import sqlite3
from contextlib import closing
from datetime import date, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import ketl
from ketl.testing import transform
from tests.support.collecting import Table, publish

GAPS = """n,gap,x,y,word,code,key,flag,day,seen,zoned
1,3,1.5,10.25,a b,12,p,true,2031-07-04,2031-07-04 09:30:05.25,2031-07-04T09:30:05Z
-7,,,20.5,,,q,,,,
10,0,-2.25,,Hi,0,p,false,2031-01-31,2031-01-31 00:00:00,2031-01-31T00:00:00Z
4,12,0.0,7.75,a b,x7,,true,2030-12-30,2030-12-30 23:59:59,2030-12-30T23:59:59Z
4,3,8.5,1.5,ünï,5,r,false,2031-07-04,2031-07-05 12:00:00,2031-07-05T12:00:00Z
"""
FULL = "".join(line for line in GAPS.splitlines(True) if ",," not in line) + (
    "-7,5,2.5,3.5,Hi,x7,p,true,2031-01-31,2031-01-31 00:00:00,2031-01-31T00:00:00Z\n"
)
IDIOMS = """
f[f.word.str.len() != 2]
f[f.word.str.count("a") != 1]
f[pd.to_numeric(f.code, errors="coerce") != 0]
f[pd.to_numeric(f.gap, errors="coerce") != 0]
f[~(pd.to_numeric(f["gap"] + 1) > 2)]
f[pd.to_numeric(f.copy().assign(z=1).merge(f[["n"]].head(1), how="left").gap) != 3]
f[pd.to_numeric(f.flag) != 1]
f[(f[["gap", "code"]].apply(pd.to_numeric, errors="coerce") != 0).all(axis=1)]
f[(f[["n", "gap"]].cumsum(axis=1) != 4).all(axis=1)]
f[f.word != "Hi"]
f[~f.word.str.contains("a")]
f[f.gap != 3]
f[~(f.gap > 2)]
f[f.gap + 1 != 4]
f[f.gap / 2 != 1.5]
f[f.gap != f.n]
f[f.x != f.gap]
f[f.gap.abs() != 3]
f[f.gap.between(1, 5)]
f[~f.gap.between(1, 5)]
f[f.gap.isin([3, 12.0, "a"])]
f[~f.gap.isin([np.nan, 0])]
f[f.n.isin(f.gap + 1)]
f[f.x.isin(f.gap)]
f[f.gap == "3"]
f[f.flag == True]
f[f.flag != True]
f[f.flag == 1]
f[f.flag & (f.n > 0)]
f[~(f.flag & (f.n < 0))]
f[~((f.n > 0) | f.flag)]
f[f.day >= "2031-07-01"]
f[f.day != "2031-07-04"]
f[f.day < pd.Timestamp("2031-02-01")]
f[f.day == f.seen]
f[f.zoned > "2031-02-01"]
f[f.day.isin(pd.to_datetime(["2031-07-04"]))]
f[f.day.dt.year != 2031]
f[f.groupby("key").gap.transform("max") != 3]
f[f.groupby("key").gap.cumsum() != 3]
f[~(f.x > f.groupby("key").gap.transform("mean"))]
f[f.gap.shift() != 3]
f[f.gap.diff() != 12]
f.query("gap != 3 and n < 5")
f.eval("n * gap + x")
f.day.dt.strftime("%-d")
f.day.dt.strftime("%Y-%m") + f.word
f.seen.dt.strftime("%H:%M:%S")
f.seen.dt.strftime("%S.%f")
f.day.dt.isocalendar()
f.day.dt.day_name()
f.day.dt.to_period("M")
f.day.dt.date
f.day.astype(str)
f.day + pd.offsets.MonthEnd(0)
f.day + pd.DateOffset(months=1)
f.day + pd.Timedelta(hours=1.5)
f.day + pd.to_timedelta(f.gap, unit="D")
f.day + f.gap * pd.Timedelta(days=1)
(f.seen - f.day).dt.total_seconds()
(f.day.max() - f.day).dt.days
f.day.fillna(f.seen)
f.day.where(f.n > 1, f.seen)
f.day.fillna(pd.Timestamp("2000-01-01"))
f.day.map({pd.Timestamp("2031-07-04"): "holiday"})
f.merge(pd.DataFrame({"day": pd.to_datetime(["2031-07-04"]), "is": ["holiday"]}), how="left")
f.zoned.dt.tz_convert("Asia/Tokyo").dt.hour
f.dropna(subset="day").resample("MS", on="day").gap.sum()
f.groupby(pd.Grouper(key="day", freq="YE")).n.sum()
pd.to_datetime(f.gap, unit="s")
pd.to_datetime(dict(year=f.n + 2000, month=1, day=2))
pd.to_datetime(f.n + 2000, format="%Y")
f.apply(lambda row: "big" if row.gap > 2 else "small", axis=1)
f.apply(lambda row: row.x > 0 or row.word == "Hi", axis=1)
f[["n", "gap"]].apply(lambda row: row.n if row.gap > 2 else 0, axis=1)
f[["gap", "x"]].apply(lambda row: max(row.gap, row.x), axis=1)
[row.gap > 2 or row.x < 0 or row.flag == False for row in f.itertuples()]
[row["gap"] != 3 for _, row in f.iterrows()]
[f.gap[1] > 2, f.gap.iloc[1] > 2, f.at[1, "gap"] > 2, f.loc[1].gap > 2]
[value > 2 for value in f.gap.tolist()]
[record["gap"] == 3 for record in f.to_dict("records")]
f.gap.apply(lambda value: "big" if value > 2 else "small")
f.gap.apply(lambda value: value * 2)
f.gap.map(lambda value: value > 2, na_action="ignore")
f.gap.map({3: "three", 0: "none"})
f.gap.map({3: 1.5})
f.n.map(f.groupby("n").x.sum())
f.flag.map({True: "yes", False: "no"})
f.n.map("{:04d}".format)
f[["n", "gap"]].map(lambda value: value > 2)
f.n.astype(str).str.zfill(3)
f.n.astype(float)
f.n.astype(int)
f.n.astype(bool)
f.gap.astype("Int64")
f.gap.astype("category")
f.gap.astype(object)
f.flag.astype(float)
f.fillna("")[["n", "gap", "x", "word", "flag"]]
f.fillna("").gap == ""
f.fillna("").gap == 3
f.fillna("").gap.where(f.n > 99, "z")
f.gap.fillna("").mask(f.n > -99, "z")
f.flag.cumsum()
f.gap.values.reshape(-1, 1)
f.drop(columns=["day", "seen", "zoned"]).fillna(0)
f.fillna({"gap": -1, "word": "?", "flag": False})
f.gap.fillna(f.gap.mean())
f.gap.fillna(f.y)
f.gap.fillna(f.n)
f.x.fillna(f.gap)
f.word.fillna(f.n)
f.merge(f, on="n").gap_x.fillna(0.5)
f.ffill()
f.gap.bfill()
f.gap.interpolate()
f.gap.combine_first(f.y)
f.dropna()
f.isna().sum()
f.n.clip(0.5, 2.5)
f.gap.clip(lower=1)
f.gap.clip(upper=f.x)
f[["n", "gap"]].clip(0.5, 2.5)
f.n.where(f.gap > 2, 0.5)
f.n.where(f.gap > 2, f.x)
f.n.where(f.gap > 2)
f.x.where(f.n > 2, f.gap)
f.n.mask(f.gap > 2, 0)
f.n.mask(f.gap > 2, 0.5).fillna(0) != 0.5
f.n.case_when([(f.gap > 2, 0.5)])
f.n.shift(fill_value=0.5)
f.gap.replace(0, np.nan)
f.gap.replace({3: 4})
f.gap.replace(3, 0.5)
f.gap.replace({0: "none", 3: "few", 5: "some", 12: "many"})
f.n.where(f.n > 99, "small")
f.flag.replace({True: "yes", False: "no"})
f.flag.replace({True: 1, False: 0})
f.n.mask(f.n > -99, f.word)
f.gap.isin([3, None])
f.gap.isin([3, 12])
f.gap.isin(f.gap)
f.gap.isin({3})
f.gap.isin([])
f.replace("a b", "x")
f.replace(["Hi", "-"], np.nan).word
f.n % 3
f.gap % -5
f.x % f.n
f.n // 3
f.gap // 2.5
f.n / f.gap
1 / f.gap
f.gap**2
f.gap**0.5
2.0**f.n
-f.gap
f.gap * 1.1 + f.x
f.flag * f.n
divmod(f.n, 3)[1]
f.n.add(f.gap, fill_value=0)
f.gap.add(f.y, fill_value=0.5)
f[["n", "gap"]] * 1.5
f[["n", "gap"]].div(f.y, axis=0)
f[["n", "gap"]] != 3
f.gap.round(-1)
(f.gap / 7).round(2)
np.radians(f[["x", "y"]].values)
np.radians(f[["gap", "x"]].to_numpy(float))
np.median(f[["n", "gap"]].to_numpy(), axis=1)
f.n.values.reshape(-1, 1) * f.n.values.mean()
np.radians(f[["n", "gap"]])
np.sqrt(f[["n", "gap"]].to_numpy(float) ** 2)
np.log1p(f.gap)
np.log1p(f.gap) != 0
np.log1p(f.gap.values)
np.isnan(f.gap)
np.maximum(f.gap, f.n)
np.where(f.gap > 2, "a", "b")
np.where(f.n > 2, f.gap, f.x)
np.select([f.gap > 5, f.gap > 2], [2, 1], 0)
pd.cut(f.gap, [0, 5, 20])
pd.qcut(f.gap, 2, labels=False, duplicates="drop")
pd.to_numeric(f.gap)
pd.get_dummies(f.key)
pd.get_dummies(f.n)
pd.crosstab(f.key, f.n)
f[["n", "gap"]].sum(axis=1)
f[["n", "gap"]].mean(axis=1)
f[["n", "gap", "x"]].max(axis=1)
f[["n", "gap"]].max(axis=1) != 3
f[["n", "gap", "x"]].agg(["sum", "mean", "min", "std", "median", "count", "nunique"])
f[["n", "gap", "x"]].describe()
f[["n", "gap", "x"]].corr()
f.select_dtypes("number")
f.select_dtypes("datetime")
f.select_dtypes("str")
[f.gap.quantile(0.3), f.gap.idxmax(), f.gap.mode()[0], f.flag.sum(), f.flag.any()]
f.gap.cumsum()
f.gap.cummax()
f.gap.pct_change()
f.gap.rank()
f.gap.rank() != 1
f.gap.rolling(2, min_periods=1).mean()
f.gap.value_counts().sort_index()
f.gap.value_counts(dropna=False, normalize=True).sort_index()
f.gap.unique()
f.gap.duplicated()
f.drop_duplicates(["gap", "day"])
f.sort_values(["gap", "day"], ascending=False)
f.nlargest(2, "gap")
f.groupby("key").agg(total=("gap", "sum"), mean=("gap", "mean"), last=("day", "max"))
f.groupby("gap").x.sum()
f.groupby("gap", dropna=False).size()
f.groupby(["day", "flag"]).n.first()
f.groupby("key").gap.apply(lambda values: values.max() - values.min())
f.groupby("key").gap.agg(lambda values: values.mean())
f.groupby("key").n.agg(list)
f.groupby("key").n.agg(lambda values: ",".join(map(str, values)))
f.groupby("key").gap.transform(lambda values: values - values.mean())
f.groupby("key").gap.transform(lambda values: values.fillna(values.mean()))
f.groupby("key").gap.rank()
f.groupby("key").flag.sum()
f.pivot_table(index="key", columns="n", values="gap", aggfunc="mean")
f.pivot_table(index="key", columns="word", values="gap", aggfunc="sum", fill_value=0)
f.melt("key", ["n", "gap", "x"])
f.melt("key", ["n", "word"])
f[["n", "gap"]].stack()
f[["n", "gap"]].T
f[["n", "gap"]].T != 3
f.merge(pd.DataFrame({"gap": [3, 7], "name": ["c", "g"]}), how="left")
f.merge(pd.DataFrame({"gap": [3.0, np.nan], "name": ["c", "g"]}), how="left")
f.merge(pd.DataFrame({"n": [4, 5], "m": [1, 2]}), how="outer")
f.join(pd.Series({4: "four"}, name="name"), on="n")
f.set_index("n").loc[[4]]
pd.concat([f, f.head(1)])
pd.concat([f.gap, f.x])
pd.concat([f[["gap"]], pd.DataFrame({"gap": [1]})]).gap != 3
pd.concat([f.n, f.word])
f.assign(word=f.word.str.split()).explode("word")
f.word.str.split().str[0]
f.word.str.extract("(a) (b)")
f.word + "-" + f.n.astype(str)
pickle.loads(pickle.dumps(f)).gap != 3
f.loc.__setitem__((f.gap > 2, ["n", "x"]), 0) or f
f.loc.__setitem__((f.gap != 3, "n"), np.nan) or f
f.loc.__setitem__((f.n > 2, "x"), f.gap) or f
f.loc.__setitem__((f.n > 2, "day"), pd.Timestamp("2000-01-01")) or f
f.loc.__setitem__((0, ["word", "y", "seen", "zoned"]), None) or f
f.update(pd.DataFrame({"gap": [1, np.nan, 2]})) or f
[~f.flag.iloc[0] if f.flag.notna().all() else 0]
[f.n.dtype == "int64", f.n.dtype == int, f.n.dtype == object, str(f.n.dtype)]
f[["n", "x", "word"]].select_dtypes("int64")
f[["n", "x", "word"]].select_dtypes(int)
f[["n", "x", "flag"]].dropna().infer_objects().select_dtypes(bool)
f[["n", "gap", "x"]].replace(0, np.nan)
f.gap.replace(0, "none").replace(3, "few")
f.gap.where(f.gap > 2, "none") == 3
f.gap.mask(f.gap > 5, "many").map(lambda value: value * 2)
f.word == f.flag.replace({True: "a b", False: "no"})
f.gap.fillna(False)
f.gap.fillna(np.inf)
f.flag.fillna(0.0)
f.gap.fillna("")[f.n > 2].value_counts().sort_index(key=lambda labels: labels.map(str))
f.fillna("").groupby("gap").n.sum()
f.fillna("").gap.replace("", 0).sum()
pd.concat([f.fillna(""), f.fillna("-")]).drop_duplicates("gap").gap.shift()
f.n.map(lambda value: None if value == 4 else value)
f.n.reindex(range(7), fill_value=0.5)
f.groupby(["key", "n"]).gap.sum().unstack(fill_value="")
f.groupby("key").n.agg(list).astype(str)
f.gap.map(f.gap.value_counts()) != 2
f.key.map(f.groupby("key").gap.count()) != 2
f.pivot_table(index="n", values="gap", aggfunc="mean", margins=True)
f.merge(f, on="gap", how="outer")
f.merge(f.dropna(), on="flag", how="right")
pd.DataFrame({"n": [4, 5]}).merge(f, how="left").gap != 3
pd.DataFrame({"gap": [3.0, np.nan]}).merge(f, how="outer")
pd.merge_asof(f.sort_values("n"), f.sort_values("n")[["n", "gap"]], on="n")
pd.to_numeric(pd.concat([pd.DataFrame({"gap": [1]}), f]).gap) != 0
pd.to_numeric(pd.Series(f.gap)) != 0
pd.to_numeric(f.n.abs(), downcast="unsigned")
pd.get_dummies(f.gap).shift() != True
pd.util.hash_pandas_object(f[["n", "gap", "flag"]])
[~f.flag.any(), ~f.flag.all(), f.flag.all(skipna=False), f.gap.mean().round(1), f.flag.std()]
[f.n.values.std(), f.gap.values.sum(), np.max(f.gap.values)]
np.cumsum(f.gap)
f.flag.diff().isna()
f.flag & f.n
(f.seen - f.day) * f.gap
f.word * f.n.abs()
f.gap.astype("Int64") + f.n
""".strip().splitlines()
# Only the frame's own class can mend these, since pandas treats every extension array so.
IDIOMS_OF_THE_SUBCLASS = """
f[f.key.map(f.groupby("key").gap.size()) != 2]
f[f.groupby("key").gap.transform("size") != 2]
f.groupby("key").gap.describe() != 0
f[["n", "gap"]].head(1).describe() != 0
np.radians(f[["gap", "x", "n"]].values)
np.radians(f[["n", "x"]].values)
np.radians(f[["n", "gap"]].values)
np.nan_to_num(f[["gap", "x"]])
f.flag.replace({True: "yes", False: "no"}).str.upper()
f.groupby("key").n.agg(list).str.len()
f.groupby("key").n.agg(lambda values: f"{len(values)} rows").str.split(expand=True)
""".strip().splitlines()


def given(sample, **settings):
    """The frame that `transform` gets."""
    frames = []

    class Keep(ketl.Transformer):
        def transform(self, frame, file):
            frames.append(frame)
            return frame

    transform(Keep(**settings), sample)
    return frames[0]


def evaluate(code, frame):
    return eval(code, {**globals(), "f": frame, "pickle": pickle, "time": time})


def cells(result):
    """Labels and values, whatever their dtypes."""
    frame = pd.DataFrame(result if np.ndim(result) == 2 else pd.Series(result))
    columns = [frame.columns, frame.index, *(values for _, values in frame.items())]
    return [[cell(value) for value in column] for column in columns]


def cell(value):
    if isinstance(value, tuple | list):
        return [cell(each) for each in value]
    if pd.isna(value):
        return None
    return round(value, 9) if isinstance(value, float) else value


@pytest.fixture(scope="module", params=[GAPS, FULL], ids=["gaps", "full"])
def frames(request):
    dates = {"parse_dates": ["day", "seen", "zoned"], "date_format": "ISO8601"}
    return given(request.param), pd.read_csv(io.StringIO(request.param), **dates)


@pytest.mark.parametrize("code", IDIOMS + IDIOMS_OF_THE_SUBCLASS)
def test_pandas_gives_what_it_gives_after_read_csv(code, frames):
    ours, read = frames
    expected = cells(evaluate(code, read.copy()))
    assert cells(evaluate(code, ours.copy())) == expected
    if code in IDIOMS:
        rebuilt = pd.DataFrame(dict(ours.copy().items()))
        assert cells(evaluate(code, rebuilt)) == expected


def test_dtypes_are_the_defaults_and_do_not_depend_on_gaps():
    dtypes = given(GAPS).dtypes
    assert dtypes.equals(given(FULL).dtypes)
    assert list(map(str, dtypes[["x", "word", "day", "seen", "zoned"]])) == [
        "float64",
        "str",
        "datetime64[s]",
        "datetime64[us]",
        "datetime64[us, UTC]",
    ]


def test_nothing_private_to_pandas_is_overridden():
    # "Subclassing pandas data structures", in pandas' guide to extending it, asks for these.
    documented = {"_constructor", "_constructor_sliced", "_constructor_expanddim"}
    # The documentation of these two lists the methods that an extension type implements.
    extensions = pd.api.extensions
    documented |= set(re.findall(r"\b_\w+", extensions.ExtensionArray.__doc__))
    documented |= set(re.findall(r"\b_\w+", extensions.ExtensionDtype.__doc__))
    frame = given(GAPS)
    arrays = [frame.gap.array, frame.gap.array.fillna("")]
    for made in (frame, frame.gap, *arrays, *(each.dtype for each in arrays)):
        own = type(made)
        assert own.__module__.startswith("ketl") and own.__base__.__module__.startswith("pandas")
        inherited = [name for name in vars(own).keys() - documented if hasattr(own.__base__, name)]
        assert not [name for name in inherited if name[0] == "_" and name[1] != "_"]


BIG = 2**60 + 1
EXACT = f"""id,n,price,at,day,seen
{BIG},3,1234567890123456.10,09:30:00,2031-07-04,2031-07-04 00:00:00
,0,,,,
5,-7,0.05,17:00:00,9999-12-31,2031-01-31 00:00:00
"""
DAYS_IN_JSON = '["2031-07-04T00:00:00",null]'
NEIGHBOURS = [BIG, None, 5, BIG + 1]
PRICE = Decimal("1234567890123456.10")


def loaded(code):
    class Custom(ketl.Transformer):
        version = 1

        def transform(self, frame, file):
            return evaluate(code, frame)

    return transform(Custom(dtypes={"at": "time"}), EXACT)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("f.id", [BIG, None, 5]),
        ("f.id + 1", [BIG + 1, None, 6]),
        ("f.id % 10", [7, None, 5]),
        ("f.id // 1", [BIG, None, 5]),
        ("7 % f.n", [1, None, 0]),
        ("7 // f.n", [2, None, -1]),
        ("f.id == BIG - 1", [False, False, False]),
        ("f.id.isin([BIG - 1, 5])", [False, False, True]),
        ("np.maximum(np.abs(-f.id), 7)", [BIG, None, 7]),
        ("pd.to_numeric(f.id)", [BIG, None, 5]),
        ("pd.Series(f.id.values)", [BIG, None, 5]),
        ("pd.Series(f[['id', 'n']].values[:, 0])", [BIG, None, 5]),
        ("pd.Series([str(row.n) for _, row in f[['id', 'n']][1:].iterrows()])", ["0", "-7"]),
        ("pd.Series(f.id.tolist())", [BIG, None, 5]),
        ("pd.Series(f.id.tolist()).astype('Int64')", [BIG, None, 5]),
        ("pd.DataFrame(f.to_dict('records')).id", [BIG, None, 5]),
        ("pd.DataFrame(f.itertuples()).id", [BIG, None, 5]),
        ("pd.DataFrame([row for _, row in f.iterrows()]).id", [BIG, None, 5]),
        ("f.apply(lambda row: row.id + 1 if row.n >= 0 else row.n, axis=1)", [BIG + 1, None, -7]),
        ("f.apply(lambda row: row.id > 5 or row.id != 5, axis=1)", [True, True, False]),
        ("f.assign(x=0.5)[['id', 'x']].apply(lambda row: row.id, axis=1)", [BIG, None, 5]),
        ("f.groupby('n').id.apply(lambda s: s.max()).reset_index(drop=True)", [5, None, BIG]),
        ("f.groupby('n').apply(lambda g: g.iloc[0]).id.reset_index(drop=True)", [5, None, BIG]),
        ("f.n.map(dict(zip(f.n, f.id)))", [BIG, None, 5]),
        ("f.id.isin(f.id.head(2).tolist())", [True, True, False]),
        ("f.id.isin([BIG - 1, np.nan])", [False, True, False]),
        ("pd.concat([f.id, f.id.head(1) * np.nan])", [BIG, None, 5, None]),
        ("pd.concat([f.id[:1], f.n[:1] / 2])", [Decimal(BIG), Decimal("1.5")]),
        ("f.replace('^ *$', np.nan, regex=True).id", [BIG, None, 5]),
        ("f.apply(lambda r: r.id if r.n else pd.NA, axis=1)", [BIG, None, 5]),
        ("f.id == pd.Series(f.id.tolist())", [True, False, True]),
        ("f.id / 2", [BIG / 2, None, 2.5]),
        ("pd.Series([f.id.unique(), f.day[:2].tolist()])", [f"[{BIG},null,5]", DAYS_IN_JSON]),
        ("f.id.shift()", [None, BIG, None]),
        ("f.id.fillna(0)", [BIG, 0, 5]),
        ("f.id.where(f.n > 0)", [BIG, None, None]),
        ("f.id.astype(str)", [str(BIG), None, "5"]),
        ("f.id.map(lambda value: value - 1)", [BIG - 1, None, 4]),
        ("pd.Series([str(row.id) for row in f.itertuples()])", [str(BIG), "nan", "5"]),
        ("f.apply(lambda row: str(row.id), axis=1)", [str(BIG), "nan", "5"]),
        ("f.groupby('n').id.max().reset_index(drop=True)", [5, None, BIG]),
        ("f[['n']].merge(f.head(1), how='left').id", [BIG, None, None]),
        ("(g := pd.concat([f, f.head(1).assign(id=BIG + 1)])).merge(g, on='id').id", NEIGHBOURS),
        ("pd.concat([f.id, f.id.head(1) + 1]).drop_duplicates()", NEIGHBOURS),
        ("pd.Series(np.where(f.n != 0, f.id, 0))", [BIG, 0, 5]),
        ("pd.to_numeric(pd.DataFrame({'id': f.id}).id)", [BIG, None, 5]),
        ("pd.DataFrame(f).fillna({'id': ''}).replace('', np.nan).id", [BIG, None, 5]),
        ("np.log2(f.id).round()", [60.0, None, 2.0]),
        ("f.price.isin([0.05])", [False, False, True]),
        ("pd.to_numeric(f.price)", [PRICE, None, Decimal("0.05")]),
        ("f.price", [PRICE, None, Decimal("0.05")]),
        ("f.price * f.n + 1", [PRICE * 3 + 1, None, Decimal("0.65")]),
        ("f.price - Decimal('0.001')", [PRICE - Decimal("0.001"), None, Decimal("0.049")]),
        ("f.price * 2.0", [float(PRICE) * 2, None, 0.1]),
        ("f.price != Decimal('0.05')", [True, True, False]),
        ("f.price > 1", [True, False, False]),
        ("f.price.fillna(0)", [PRICE, Decimal(0), Decimal("0.05")]),
        ("pd.Series([f.price.sum()])", [PRICE + Decimal("0.05")]),
        ("f['at'] > time(12)", [False, False, True]),
    ],
)
def test_integers_and_decimals_stay_exact(code, expected):
    (found,) = cells(loaded(code))[2:]
    assert found == expected and list(map(type, found)) == list(map(type, expected))


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("f.loc.__setitem__(([0], 'n'), [0.5])", "float64"),
        ("f.copy().loc.__setitem__((f.n > 0, 'n'), 0.5)", "float64"),
        ("f.update(pd.DataFrame({'n': [0.5]}))", "float64"),
        ("f.id * f.id", "overflow"),
        ("f.apply(lambda r: r.id if r.n else None, axis=1)", "round the long integers of 'id'"),
    ],
)
def test_an_integer_is_never_cut_to_fit(code, words):
    with pytest.raises(ketl.KetlError, match=words):
        loaded(code)


@pytest.mark.parametrize(
    ("code", "kinds"),
    [
        ("f", "integer integer decimal time date timestamp"),
        ("f[f.n == 0]", "integer integer decimal time date timestamp"),
        ("f.head(0)", "integer integer decimal time date timestamp"),
        ("f[['day', 'seen']].rename(columns={'day': 'a', 'seen': 'b'})", "date timestamp"),
        ("f[['n', 'day']].merge(f[['n', 'day']], on='n')", "integer date date"),
        ("f[['day']].merge(pd.DataFrame({'day': pd.to_datetime(['2031-07-04'])}))", "date"),
        ("f.groupby('day').agg(first=('seen', 'min'))", "date timestamp"),
        ("f.groupby('n').agg(first=('day', 'min'))", "integer date"),
        ("pd.concat([f[['day']], f[['n']]])", "date integer"),
        ("f.head(1).day + pd.Timedelta(days=1)", "date"),
        ("f.head(1).day + pd.Timedelta(hours=1)", "timestamp"),
        ("f.seen.dt.date.rename('on')", "date"),
        ("pd.to_datetime(f.n * 0, unit='s').to_frame('n')", "timestamp"),
    ],
)
def test_a_column_that_passes_through_keeps_its_type(code, kinds):
    assert list(loaded(code).attrs["types"].values()) == kinds.split()


def test_combine_may_round_integers_only_into_a_declared_column():
    class Rounding(ketl.Transformer):
        def combine(self, frames):
            return pd.concat(frames).id.astype(float).rename("size")

    with pytest.raises(ketl.KetlError, match="round the long integers of 'id'"):
        Table(Rounding()).load(EXACT)
    assert Table(Rounding(dtypes={"size": "float64"})).load(EXACT)["size"] == [float(BIG), None, 5]


def test_dates_stay_dates_through_read_and_combine():
    class Both(ketl.Transformer):
        def read(self, file):
            yield from super().read(file)

        def combine(self, frames):
            return pd.concat(frames).rename(columns={"day": "on"})

    assert Table(Both()).load(EXACT)["on"] == [date(2031, 7, 4), None, date(9999, 12, 31)]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("id", int),
        ("id", "Int64"),
        ("id", "int64[pyarrow]"),
        ("price", "decimal"),
        ("day", date),
        ("day", "datetime64[ns]"),
        ("day", "date32[pyarrow]"),
        ("seen", "datetime64[ns]"),
        ("x", float),
        ("x", "double[pyarrow]"),
        ("word", str),
        ("flag", bool),
        ("flag", "boolean"),
    ],
)
def test_a_pandera_schema_may_name_a_type_in_any_of_its_ways(name, dtype):
    import pandera.pandas as pandera

    def checking(column):
        return ketl.Transformer(schema=pandera.DataFrameSchema({column: expected}))

    expected = pandera.Column(
        pandera.Decimal(20, 2) if dtype == "decimal" else dtype, nullable=True
    )
    sample, other = (EXACT, "at") if name in ("id", "price") else (GAPS, "n")
    assert name in transform(checking(name), sample)
    with pytest.raises(ketl.KetlError, match="does not satisfy"):
        transform(checking(other), sample)


def test_a_file_without_rows_needs_no_types():
    class Yearly(ketl.Transformer):
        def transform(self, frame, file):
            return frame.assign(year=frame.day.dt.year)

    assert transform(Yearly(), "n,day\n").empty
    with pytest.raises(ketl.KetlError, match="'day' can only get a type from `dtypes`"):
        transform(Yearly(), "n,day\n1,\n")


def test_loaders_previews_and_tests_get_the_same_frames():
    seen = []

    class Keep(ketl.Loader):
        def load(self, frame, file):
            seen.append(frame)

    publish(GAPS)
    pipeline = ketl.Pipeline(ketl.Extractor("in/") >> ketl.Transformer() >> Keep(), name="keep")
    seen += [*pipeline.preview().values(), transform(ketl.Transformer(), GAPS)]
    pipeline.run()
    assert len(seen) == 3
    for frame in seen:
        pd.testing.assert_frame_equal(given(GAPS), frame)


def test_a_tested_transformer_compares_with_a_plain_frame():
    expected = pd.DataFrame({"n": [1, 2]})
    pd.testing.assert_frame_equal(expected, transform(ketl.Transformer(), "n\n1\n2\n"), False)


def test_other_libraries_take_a_frame():
    import duckdb
    import pandera.pandas as pandera

    exact = given(EXACT, dtypes={"at": "time"})[["id", "price", "at"]].head(2)
    assert duckdb.from_df(exact).fetchall() == [(BIG, PRICE, time(9, 30)), (None, None, None)]
    with closing(sqlite3.connect(":memory:")) as connection:
        assert connection.execute("select ?, ?", exact.id.tolist()).fetchall() == [(BIG, None)]
    frame = given(GAPS)[["gap", "flag"]]
    assert pd.read_parquet(io.BytesIO(exact.iloc[:, :1].to_parquet())).iloc[0, 0].item() == BIG
    assert duckdb.from_df(frame[:3]).fetchall() == [(3, True), (None, None), (0, False)]
    column = pandera.Column(int, pandera.Check.ge(1), nullable=True)
    with pytest.raises(pandera.errors.SchemaError, match="failure cases: 0"):
        pandera.DataFrameSchema({"gap": column}).validate(frame)
