"""Writes the fixtures of a release, from a checkout of it. In the repository's root:

    python -m tests.released.write CHECKOUT tests/released/NAME

Fixtures are never written again by later code: they stand for what users have on their disks.
"""

import importlib
import json
import pkgutil
import sys
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path


@contextmanager
def empty_folder():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield folder


def write_projects(out):
    from tests.released import projects
    from tests.released.snapshots import save_database, save_folder
    from tests.support.servers.databases import Database, MariaDBServer, PostgresServer

    with PostgresServer() as postgres, MariaDBServer() as mariadb:
        for make in (
            lambda folder: Database("sqlite", f"sqlite:///{folder}/test.db"),
            lambda folder: Database("duckdb", f"duckdb:///{folder}/test.duckdb"),
            lambda folder: postgres.create(),
            lambda folder: mariadb.create(),
        ):
            with empty_folder() as folder:
                database = make(folder)
                projects.load_tables(database.url)
                save_database(database, out / f"tables.{database.kind}.sql")
    for name, load in {
        "routes": lambda: projects.load_routes("sqlite:///routes.db"),
        "downloads": lambda: projects.load_downloads("sqlite:///downloads.db"),
        "outputs": projects.load_outputs,
    }.items():
        with empty_folder():
            load()
            save_folder(out / f"{name}.json")


def write_versions(out):
    import ketl
    from tests.released.programs import part_of, programs

    (name,) = (m.name for m in pkgutil.walk_packages(ketl.__path__, "ketl.") if _is_versions(m))
    code_version = importlib.import_module(name).code_version
    versions = {}
    for name, program in programs().items():
        with empty_folder(), part_of(program) as part:
            versions[name] = code_version(part)
    (out / "versions.json").write_text(json.dumps(versions, indent=1) + "\n")


def _is_versions(module):
    return module.ispkg and module.name.endswith(".versions")


def write_samples(checkout, out):
    from tests.test_docs import FENCE

    (out / "docs").mkdir(exist_ok=True)
    for page in [checkout / "README.md", *checkout.glob("docs/*.md")]:
        blocks = FENCE.finditer(page.read_text(encoding="utf-8"))
        if samples := [block[0] for block in blocks if block[3] == "python"]:
            (out / "docs" / f"{page.stem}.txt").write_text("\n\n".join(samples) + "\n")


if __name__ == "__main__":
    checkout, out = (Path(argument).resolve() for argument in sys.argv[1:])
    # The helpers come from this tree, and ketl itself from the release.
    sys.path.insert(0, str(checkout))
    assert Path(importlib.import_module("ketl").__file__).is_relative_to(checkout)
    out.mkdir(exist_ok=True)
    write_projects(out)
    write_versions(out)
    write_samples(checkout, out)
