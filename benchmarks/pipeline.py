"""The pipeline that is timed: default settings, but for `na_values`."""

import os

import ketl

source = ketl.Source(url=os.environ["BENCH_SOURCE"], glob="*.csv")
# Only the baseline for downloads changes this.
one_at_a_time = {"concurrency": 1} if os.environ.get("BENCH_SERIAL") else {}

pipeline = ketl.Pipeline(
    ketl.Extractor(source, **one_at_a_time)
    >> ketl.CSVTransformer(na_values=["D"])
    >> ketl.DatabaseLoader(os.environ["BENCH_DB"], table="bench")
)
