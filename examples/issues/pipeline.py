"""Follow an issue tracker's API: each run asks only for the issues that were updated since."""

import os

import ketl

issues = ketl.RESTSource(
    url=os.environ.get("ISSUES_URL") or "http://127.0.0.1:8321/issues",
    incremental="updated_at",
    since_param="since",
    lag="1h",
    refresh_every="7d",
)
table = ketl.DatabaseLoader("sqlite:///issues.db", table="issues", mode="merge", key="id")
pipeline = ketl.Pipeline(ketl.Extractor(issues) >> ketl.Transformer(children=["labels"]) >> table)
