"""Keep the history of a register that is published as one whole file a day."""

import ketl

snapshots = ketl.Source(url="snapshots/", pattern=r"register-(?P<date>.+)\.csv")
members = ketl.DatabaseLoader(
    "sqlite:///register.db", table="members", mode="history", key="id", as_of="{date}"
)
pipeline = ketl.Pipeline(ketl.Extractor(snapshots) >> ketl.Transformer() >> members)
