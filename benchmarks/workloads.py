"""Everything that is timed: the data, ketl's pipeline, the plain way, the peers and the targets."""

from functools import partial

from benchmarks.commands import ketl, own_loader, peer, python
from benchmarks.data import Data
from benchmarks.model import Step, Target, Trial, Workload
from benchmarks.shapes import CENSUS, ORDERS, SALES, SPARSE, TEXT, TICKETS, WIDE
from benchmarks.sites import Site

MILLION = 1_000_000
CSV = Data(ORDERS, "csv", MILLION)
SNAPSHOT = Data(ORDERS, "csv", MILLION, files=1)
MERGE = {"mode": "merge", "key": "id"}
HISTORY = ketl(
    source={"pattern": r"(?P<date>[\d-]+)\.csv"},
    loader={"mode": "history", "key": "id", "as_of": "{date}"},
)
INCREMENTAL = ketl(source={"incremental": "id"}, loader=MERGE)
MANY_TABLES = {"source": {"pattern": r"(?P<n>\d+)\.csv"}, "loader": {"table": "bench_{n}"}}
READ_CSV = peer("duckdb_read", reader="read_csv")
READ_JSON = peer(
    "duckdb_read",
    reader="read_json",
    columns="* EXCLUDE address, address.zip AS address_zip, address.city AS address_city",
)
READ_SPARSE = peer(
    "duckdb_read",
    reader="read_json",
    options="sample_size = -1, field_appearance_threshold = 0, map_inference_threshold = -1",
)
RERUN = Step("rerun", ketl(), idle=True)
IMPORTS = Step("import pandas, sqlalchemy", python("import pandas, sqlalchemy"), idle=True)
# A first load's time as a multiple of the database's own loader's.
OF_OWN = {"sqlite": 1.15, "postgres": 1.7, "duckdb": 1.7, "mariadb": 1.5}


def trial(name, command, *then, before=None, needs=None):
    return Trial((Step(name, command, before), *then), needs)


def slow(name, command, *then, **more):
    return trial(name, command, *then, needs="slow", **more)


def versus(name, data, plain, at_most=None, *, pipeline=None, dlt=None, **where):
    """A first load against the plain way, and against dlt at twice its speed."""
    label, command = plain
    trials = [trial("ketl", pipeline or ketl()), trial(label, command)]
    targets = [Target("ketl", label, at_most)]
    if dlt:
        trials.append(slow("dlt", dlt))
        targets.append(Target("ketl", "dlt", 1 / 2))
    return Workload(name, data, trials, targets, **where)


def streaming(into):
    """DuckDB's cache is in the same process, and cannot be told from ketl's memory."""
    return [] if into == "duckdb" else [Target("ketl", at_most=500, figure="memory")]


def against_own(name, data, into, *, then=(), peers=(), targets=()):
    trials = [trial("ketl", ketl(), *then), trial("own loader", own_loader), *peers]
    targets = [Target("ketl", "own loader", OF_OWN[into]), *targets, *streaming(into)]
    return Workload(f"{name}-{into}", data, trials, targets, into)


def census(into, peers=(), targets=()):
    targets = [*targets, Target("rerun", IMPORTS.name, 1)]
    data = Data(CENSUS, "csv", MILLION, 8)
    return against_own("census", data, into, then=[RERUN, IMPORTS], peers=peers, targets=targets)


def tenfold(name, data, into):
    smaller = f"{name}-{into}: ketl"
    targets = [Target("ketl", smaller, 11), Target("ketl", smaller, 1.2, "memory")]
    trials = [trial("ketl", ketl())]
    return Workload(
        f"tenfold-{name}-{into}", data, trials, targets + streaming(into), into, once=True
    )


def one_changed(name, data, into, target, **parts):
    again = Step("one changed", ketl(**parts), Site.change_a_file)
    trials = [trial("ketl", ketl(**parts), again, before=Site.link_files)]
    return Workload(f"{name}-{into}", data, trials, [target], into, once=data.rows > MILLION)


def inspections(**parts):
    commands = {"rerun": "run", "plan": "plan", "status": "status", "report": "report"}
    return [Step(name, ketl(command, **parts), idle=True) for name, command in commands.items()]


def history(into):
    publish, scd2 = Site.publish_snapshots, peer("dlt_scd2")
    trials = [
        trial("plain load", ketl()),
        trial("day 1", HISTORY, Step("day 2", HISTORY, publish), before=publish),
        slow(
            "days 1 to 30",
            HISTORY,
            Step("day 31", HISTORY, publish),
            before=partial(publish, count=30),
        ),
        slow("dlt, day 1", scd2, Step("dlt, day 2", scd2, publish), before=publish),
    ]
    targets = [
        Target("day 2", "plain load", 2),
        Target("day 31", "plain load", 2),
        Target("day 2", "dlt, day 2", 1 / 2),
        Target("day 2", "plain load", 2, "stored"),
        Target("day 31", "plain load", 2, "stored"),
    ]
    return Workload(f"history-{into}", SNAPSHOT, trials, targets, into)


def start(into):
    """A load so small that only starting and exiting count."""
    script = ketl(command=None)
    trials = [
        trial("ketl", ketl(), RERUN, IMPORTS),
        trial("run()", script, Step("run() again", script, idle=True)),
    ]
    targets = [Target(step, IMPORTS.name) for step in ("ketl", "rerun", "run()", "run() again")]
    return Workload(f"start-{into}", Data(SALES, "csv", 100, 1), trials, targets, into)


WORKLOADS = [
    # Formats and sources
    versus(
        "jsonl",
        Data(ORDERS, "jsonl", MILLION),
        ("read_json", READ_JSON),
        1.7,
        dlt=peer("dlt_json_lines"),
    ),
    versus("json", Data(ORDERS, "json", MILLION), ("read_json", READ_JSON), 2.0),
    versus("xlsx", Data(ORDERS, "xlsx", 200_000), ("polars", peer("polars_excel")), 1.5),
    versus("xml", Data(ORDERS, "xml", 200_000), ("pandas.read_xml", peer("pandas_xml")), 0.5),
    versus(
        "parquet",
        Data(ORDERS, "parquet", MILLION),
        ("read_parquet", peer("duckdb_read", reader="read_parquet")),
        1.5,
    ),
    versus("csv", CSV, ("read_csv", READ_CSV), 1.5, dlt=peer("dlt_arrow")),
    Workload(
        "csv-script",
        CSV,
        [trial("run()", ketl(command=None))],
        [Target("run()", "csv: read_csv", 1.5)],
    ),
    versus("csv-gzip", Data(ORDERS, "csv.gz", MILLION), ("read_csv", READ_CSV), 1.3),
    versus("csv-hook", CSV, ("pandas", peer("pandas_hook")), 1.4, pipeline=ketl(hook="priced")),
    versus(
        "csv-postgres", CSV, (r"\copy", own_loader), 1.3, dlt=peer("dlt_arrow"), into="postgres"
    ),
    versus(
        "csv-merge-postgres",
        CSV,
        (r"\copy, ON CONFLICT", partial(own_loader, key="id")),
        1.0,
        pipeline=ketl(loader=MERGE),
        dlt=peer("dlt_arrow", write_disposition="merge", primary_key="id"),
        into="postgres",
    ),
    versus("from-postgres", CSV, ("ADBC", peer("adbc")), 1.3, origin="postgres"),
    versus("from-mariadb", CSV, ("pandas.read_sql", peer("pandas_sql")), origin="mariadb"),
    versus(
        "from-sqlite", Data(ORDERS, "sqlite", MILLION, 1), ("ADBC", peer("adbc")), origin="sqlite"
    ),
    versus(
        "from-rest",
        Data(ORDERS, "json", 200_000, 2000),
        ("requests", peer("requests_loop")),
        origin="rest",
    ),
    # Files and lakes as destinations
    versus("to-parquet", CSV, ("pyarrow", peer("pyarrow_write")), into="parquet"),
    versus("to-csv", CSV, ("pyarrow", peer("pyarrow_write")), into="csv"),
    versus("to-delta", CSV, ("write_deltalake", peer("delta_write")), 1.5, into="delta"),
    versus("to-iceberg", CSV, ("pyiceberg", peer("iceberg_write")), 1.5, into="iceberg"),
    # History, increments and child tables
    *map(history, OF_OWN),
    Workload(
        "incremental",
        CSV,
        [
            trial(
                "ketl",
                INCREMENTAL,
                Step("rerun", INCREMENTAL, idle=True),
                Step("100 new", INCREMENTAL, Site.add_records),
                before=Site.index_source,
            )
        ],
        [Target("100 new", "rerun", 2)],
        origin="postgres",
    ),
    Workload(
        "children",
        Data(TICKETS, "jsonl", 250_000),
        [
            trial("ketl", ketl(transformer={"children": ["labels"]})),
            slow("dlt", peer("dlt_records")),
        ],
        [Target("ketl", "dlt", 1 / 3)],
    ),
    # One changed file of 100
    *(
        one_changed(
            "changed-merge",
            Data(ORDERS, "csv", 5 * MILLION, 100),
            into,
            Target("one changed", "ketl", 0.05),
            loader=MERGE,
        )
        for into in ("duckdb", "postgres")
    ),
    *(
        one_changed(
            "changed",
            Data(ORDERS, "csv", MILLION, 100),
            into,
            Target("one changed", "ketl", 1.02, "stored"),
        )
        for into in ("delta", "iceberg")
    ),
    *(
        one_changed(
            "changed",
            Data(CENSUS, "csv", 10 * MILLION, 100),
            into,
            Target("one changed", "ketl", 0.04),
        )
        for into in ("sqlite", "postgres")
    ),
    # Many columns, tables and files
    versus("wide", Data(WIDE, "csv", 5000), ("read_csv", READ_CSV)),
    versus("sparse", Data(SPARSE, "jsonl", 50_000, 1), ("read_json", READ_SPARSE)),
    Workload(
        "many-tables",
        Data(SALES, "csv", 100_000, 1000),
        [trial("ketl", ketl(**MANY_TABLES), *inspections(**MANY_TABLES))],
        [Target(step) for step in ("ketl", "rerun", "plan", "status", "report")],
        "sqlite",
        once=True,
    ),
    Workload(
        "many-hooks",
        Data(SALES, "csv", 40_000, 10_000),
        [trial("ketl", ketl(hook="tidy"))],
        [Target("ketl")],
        "sqlite",
        once=True,
    ),
    Workload(
        "many-files",
        Data(SALES, "csv", 200_000, 50_000),
        [
            trial("ketl", ketl(), *inspections()),
            trial(
                "release",
                ketl(release=True),
                Step("release, rerun", ketl(release=True), idle=True),
                needs="release",
            ),
        ],
        [Target("rerun", "release, rerun", 1 / 2), *map(Target, ("plan", "status", "report"))],
        "sqlite",
        once=True,
    ),
    *map(start, ("sqlite", "duckdb", "postgres")),
    # Each database against its own loader
    census(
        "sqlite",
        [
            trial("polars", peer("polars")),
            slow("dlt", peer("dlt_arrow")),
            slow("pandas", peer("pandas")),
        ],
        [Target("ketl", "polars", 1), Target("ketl", "dlt"), Target("ketl", "pandas")],
    ),
    census(
        "postgres",
        [
            slow("polars", peer("polars")),
            slow("dlt", peer("dlt_arrow")),
            slow("dlt, ADBC", peer("dlt_arrow", file_format="parquet")),
        ],
        [Target("ketl", "polars"), Target("ketl", ("dlt", "dlt, ADBC"), 1 / 2)],
    ),
    census("duckdb", [slow("dlt", peer("dlt_arrow"))], [Target("ketl", "dlt", 1 / 1.6)]),
    census("mariadb"),
    *(against_own("single", Data(CENSUS, "csv", MILLION, 1), into) for into in OF_OWN),
    *(against_own("text", Data(TEXT, "csv", 300_000, 8), into) for into in OF_OWN),
    *(
        Workload(
            f"small-{into}",
            Data(CENSUS, "csv", MILLION, 10_000),
            [trial("ketl", ketl(), RERUN, IMPORTS)],
            [Target("ketl", f"census-{into}: ketl", 3), Target("rerun", IMPORTS.name, 2)],
            into,
        )
        for into in ("sqlite", "postgres")
    ),
    Workload(
        "downloads",
        Data(CENSUS, "csv", 20_000, 200),
        [trial("ketl", ketl()), trial("one at a time", ketl(extractor={"concurrency": 1}))],
        [Target("ketl", "one at a time", 1 / 6)],
        "sqlite",
        origin="web",
    ),
    tenfold("census", Data(CENSUS, "csv", 10 * MILLION, 8), "sqlite"),
    tenfold("census", Data(CENSUS, "csv", 10 * MILLION, 8), "postgres"),
    tenfold("single", Data(CENSUS, "csv", 10 * MILLION, 1), "sqlite"),
    tenfold("text", Data(TEXT, "csv", 3 * MILLION, 8), "sqlite"),
]
