"""Serve a made-up release on this machine, load it, query it, and load it again."""

import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import sample

PIPELINE = Path(__file__).with_name("pipeline.py")
QUERY = """\
SELECT fage, firms, emp, job_destruction, job_destruction_flag
FROM bds_fa WHERE year = 2023 ORDER BY fage"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


def say(text):
    print(f"\n== {text}\n", flush=True)


def run(settings):
    # The demo keeps clear of any database, cache or store that the environment names.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("CENSUS_", "KETL_"))}
    command = [sys.executable, "-m", "ketl", "run", PIPELINE]
    if code := subprocess.call(command, env=inherited | settings):
        sys.exit(code)


def show(database):
    with closing(sqlite3.connect(database)) as connection:
        cursor = connection.execute(QUERY)
        names = [column[0] for column in cursor.description]
        rows = [names, *(["NULL" if v is None else str(v) for v in row] for row in cursor)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(QUERY, end="\n\n")
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def main(folder):
    site, home, database = folder / "made-up", folder / "made-up.ketl", folder / "made-up.db"
    shutil.rmtree(home, ignore_errors=True)
    for leftover in folder.glob(f"{database.name}*"):
        leftover.unlink()
    sample.write(site)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        settings = {
            "CENSUS_URL": f"http://127.0.0.1:{server.server_port}/",
            "CENSUS_DB": f"sqlite:///{database}",
            "CENSUS_TABLES": "*",
            "KETL_HOME": str(home),
            "no_proxy": "127.0.0.1",
        }
        say(f"Loading a made-up sample in the Census layout from {settings['CENSUS_URL']}")
        run(settings)
        say(f"Querying {database} (the numbers are made up)")
        show(database)
        say("Running again: nothing has changed, so nothing is downloaded or written")
        run(settings)
        server.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo"))
