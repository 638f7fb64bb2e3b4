"""Load a transit feed: a table for each member of its zip, all changing together."""

import sqlalchemy as sa

import ketl

engine = sa.create_engine("sqlite:///transit.db")
sa.event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA foreign_keys = ON"))
tables = ketl.DatabaseLoader(
    engine,
    table="{stem}",
    primary_key={"stop_times": ["trip_id", "stop_sequence"]},
    indexes={"stop_times": ["stop_id"], "trips": ["route_id"]},
)
pipeline = ketl.Pipeline(ketl.Extractor("feed.zip") >> ketl.Transformer() >> tables, atomic=True)
