"""Everyday pandas on the frames that hooks and loaders get."""

import numpy as np
import pandas as pd
import pytest

import ketl
from ketl.testing import transform
from tests.support.collecting import publish

SAMPLE = """n,gap,word,day,seen
1,3,a b,2031-07-04,2031-07-04T09:30:05.25Z
-7,,,,
10,0,12,2031-01-31,2031-01-31T00:00:00Z
"""
T, F = True, False


def result(code):
    class Custom(ketl.Transformer):
        version = 1

        def transform(self, frame, file):
            return pd.DataFrame({"v": eval(code, {"np": np, "pd": pd, "f": frame})})

    return [None if pd.isna(v) else v for v in transform(Custom(), SAMPLE)["v"]]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("f[f.word != '12'].n", [1, -7]),
        ("f[f.gap != 3].n", [-7, 10]),
        ("f[~f.word.str.contains('a')].n", [-7, 10]),
        ("f.n.mask(f.gap > 2, 0)", [0, -7, 10]),
        ("np.where(f.gap > 2, 'a', 'b')", ["a", "b", "b"]),
        ("f.day == '2031-07-04'", [T, F, F]),
        ("f.day < pd.Timestamp('2031-02-01')", [F, F, T]),
        ("f.seen > '2031-02-01'", [T, F, F]),
        ("f.day == f.seen.dt.tz_localize(None)", [F, F, T]),
        ("f.gap.fillna(f.gap.mean())", [3, 1.5, 0]),
        ("f.merge(f, on='n').gap_x.fillna(0.5)", [3, 0.5, 0]),
        ("f.n.clip(0.5, 2.5)", [1, 0.5, 2.5]),
        ("f.n.shift(fill_value=0.5)", [0.5, 1, -7]),
        ("f.n % 3", [1, 2, 1]),
        ("7 % f.gap", [1, None, None]),
        ("(f.n + 2**60) % 10", [7, 9, 6]),
        ("f.seen.dt.strftime('%H:%M:%S')", ["09:30:05", None, "00:00:00"]),
        ("f.day.dt.strftime('%Y-%m') + f.word", ["2031-07a b", None, "2031-0112"]),
        ("pd.to_datetime(f.day).dt.isocalendar().week", [27, None, 5]),
        ("pd.to_datetime(f.day).dt.to_period('M')", ["2031-07", None, "2031-01"]),
        ("f.replace(['a b', '', '-'], None).word", [None, None, "12"]),
        ("f.replace('a b', 'x').word", ["x", None, "12"]),
        ("f.word.str.split().str[0]", ["a", None, "12"]),
        ("pd.to_numeric(f.word, errors='coerce').fillna(0)", [0, 0, 12]),
    ],
)
def test_everyday_pandas_is_right(code, expected):
    assert result(code) == expected


@pytest.mark.parametrize("code", ["f.n.replace(1, 0.5)", "f.loc.__setitem__(([0], 'n'), [0.5])"])
def test_a_fraction_is_never_cut_to_fit_integers(code):
    with pytest.raises(ketl.KetlError, match="Float64"):
        result(code)


def test_a_file_without_rows_needs_no_types():
    class Yearly(ketl.Transformer):
        def transform(self, frame, file):
            return frame.assign(year=frame.day.dt.year)

    assert transform(Yearly(), "n,day\n").empty
    with pytest.raises(ketl.KetlError, match="'day' can only get a type from `dtypes`"):
        transform(Yearly(), "n,day\n1,\n")


def test_loaders_get_the_same_frames():
    seen = []

    class Odd(ketl.Loader):
        def load(self, frame, file):
            seen.extend(frame[(frame.n % 2 == 1) & (frame.word != "a b")].to_dict("records"))

    publish(SAMPLE)
    ketl.Pipeline(ketl.Extractor("in/") >> ketl.Transformer() >> Odd(), name="odd").run()
    assert seen == [{"n": -7, "gap": None, "word": None, "day": None, "seen": None}]
