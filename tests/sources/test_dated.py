from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta

import fsspec
import pytest

import ketl
from tests.support import commands

DAYS = {"path": "{date:%Y/%m-%d}.csv", "start": "2020-01-30", "end": "2020-02-02"}


def pipeline(sqlite, factor=1, **settings):
    class Stamp(ketl.Transformer):
        times = factor

        def transform(self, frame, file):
            return frame.assign(n=frame["n"] * self.times, day=f"on {file.meta['date']}")

    extractor = ketl.Extractor(ketl.API(sources=[ketl.DatedSource(**settings)], retries=0))
    return ketl.Pipeline(extractor >> Stamp() >> ketl.DatabaseLoader(sqlite.url, table="t"))


def days(sqlite):
    return sorted((row["day"][3:], row["n"]) for row in sqlite.table("t"))


@pytest.mark.parametrize("place", ["web", "workers", "folder", "store"])
def test_gaps_hold_nothing_back_and_are_asked_for_again(web, sqlite, place):
    url = {"folder": f"{web.folder}/", "store": f"memory://{web.folder.name}/"}.get(place, web.url)

    def put(path, n):
        web.put(path, f"n\n{n}\n")
        fsspec.filesystem("memory").pipe(f"{web.folder.name}/{path}", f"n\n{n}\n".encode())

    def run(factor=1):
        with ThreadPoolExecutor(2) as pool:
            options = {"executor": pool} if place == "workers" else {}
            return pipeline(sqlite, factor, url=url, **DAYS).run(**options)

    for n, path in enumerate(["2020/01-29.csv", "2020/01-30.csv", "2020/02-02.csv"]):
        put(path, n)
    assert list(run().gaps.values()) == [["2020/01-31.csv", "2020/02-01.csv"]]
    assert run().rows == 0
    run(10)
    assert days(sqlite) == [("2020-01-30", 10), ("2020-02-02", 20)]
    put("2020/01-31.csv", 3)
    report = run(10)
    assert (report.rows, list(report.gaps.values())) == (1, [["2020/02-01.csv"]])


def test_only_a_date_that_is_absent_is_a_gap(web, sqlite):
    web.put("2020/01-30.csv", "n\n1\n")
    for status in (500, 403):
        web.fail("2020/01-31.csv", status)
        with pytest.raises(ketl.RunFailed, match=str(status)):
            pipeline(sqlite, url=web.url, **DAYS).run()
    web.fail("2020/01-31.csv", 403)
    assert pipeline(sqlite, url=web.url, gap_statuses=[403, 404], **DAYS).run().ok
    with pytest.raises(ketl.RunFailed, match="no file matches"):
        pipeline(sqlite, url=f"{web.url}typo/", **DAYS).run()


def test_recheck_leaves_old_dates_alone_once_they_were_seen(web, sqlite):
    ago = [str(date.today() - timedelta(days=n)) for n in range(7)]
    settings = {"url": web.url, "path": "{date}.csv", "start": ago[6], "recheck": "3d"}
    for day in (ago[6], ago[1]):
        web.put(f"{day}.csv", "n\n1\n")
    first = pipeline(sqlite, **settings).run()
    for day in (ago[6], ago[5], ago[1]):
        web.put(f"{day}.csv", "n\n2\n")
    web.requests.clear()
    assert pipeline(sqlite, **settings).run().gaps == first.gaps
    asked = {request.path[:-4] for request in web.requests}
    assert asked >= set(ago[:3]) and asked.isdisjoint(ago[5:])
    assert days(sqlite) == [(ago[6], 1), (ago[1], 2)]
    assert pipeline(sqlite, **settings).run(offline=True).rows == 0
    pipeline(sqlite, **settings).run(force=True)
    assert days(sqlite) == [(ago[6], 2), (ago[5], 2), (ago[1], 2)]


def test_where_and_newest_ask_for_few_dates(web, sqlite):
    for path in ("2020/01-30.csv", "2020/02-01.csv"):
        web.put(path, "n\n1\n")
    pipeline(sqlite, url=web.url, **DAYS).run(where={"date": "2020-01-30..2020-01-31"})
    assert (len(web.requests), days(sqlite)) == (2, [("2020-01-30", 1)])
    [file] = ketl.Extractor(ketl.DatedSource(url=web.url, newest=True, **DAYS)).extract()
    assert file.meta == {"date": "2020-02-01"}


def test_a_date_in_the_query(web, sqlite):
    web.routes["get.csv"] = lambda request: (200, {}, f"n\n{request.query['d']}\n")
    settings = DAYS | {"path": "get.csv?d={date:%d}", "start": "2020-02-01"}
    pipeline(sqlite, url=f"{web.url}?key=k", **settings).run()
    assert [day for day, _ in days(sqlite)] == ["2020-02-01", "2020-02-02"]
    assert sorted(r.target for r in web.requests) == [f"/get.csv?d=0{n}&key=k" for n in (1, 2)]


@pytest.mark.parametrize(
    ("step", "start", "end", "count", "first", "last"),
    [
        ("year", 2019, date(2021, 1, 1), 3, "2019", "2021"),
        ("month", "2019-12-31", "2020", 13, "2019-12", "2020-12"),
        ("day", "2020-02", "2020-02", 29, "2020-02-01", "2020-02-29"),
        ("day", datetime(2020, 1, 1, 9), "2020-01-02T00:00", 2, "2020-01-01", "2020-01-02"),
        (
            "hour",
            "2020-01-01T23:30+01:00",
            "2020-01-02",
            26,
            "2020-01-01T22:00",
            "2020-01-02T23:00",
        ),
    ],
)
def test_steps(web, step, start, end, count, first, last):
    source = ketl.DatedSource(url=web.url, path="{date:%F-%H}", step=step, start=start, end=end)
    dates = [remote.meta["date"] for remote in source.files()]
    assert (len(dates), dates[0], dates[-1]) == (count, first, last)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"start": None}, "`start` must be an ISO date"),
        ({"end": "2020-02-30"}, "`end` must be an ISO date"),
        ({"end": "2020-01-29"}, "before `start`"),
        ({"start": "1000", "step": "hour"}, "more than 200,000"),
        ({"step": "days"}, "Did you mean 'day'"),
        ({"path": "a.csv"}, "must be a template"),
        ({"path": "{day}.csv"}, "must be a template"),
        ({"path": "{date:%m}.csv"}, "two dates the same file"),
        ({"recheck": "a week"}, "not a length of time"),
        ({"glob": "*.csv"}, "no `paths`"),
    ],
)
def test_settings_that_cannot_work(settings, message):
    with pytest.raises(ketl.DefinitionError, match=message):
        ketl.Extractor(ketl.DatedSource(url="in/", **DAYS | settings)).extract()


def test_the_commands_show_the_gaps_of_a_source_in_yaml(web):
    web.put("2020-01-01.csv", "id\n1\n")
    web.put("page.html", '<a href="2020-01-01.csv">January</a>')
    commands.write(
        "pipeline.yaml",
        f"""
        sources:
          daily:
            class: ketl.DatedSource
            url: {web.url}
            tables:
              sales:
                path: "{{date:%Y-%m-%d}}.csv"
                start: 2020-01-01
                end: 2020-01-02
          page:
            url: {web.url}page.html
            tables:
              linked: {{links: "*.csv"}}
        loaders:
          out:
            url: sqlite:///out.db
        """,
    )
    assert commands.ketl_json("ls", "pipeline.yaml")["gaps"] == ["2020-01-02.csv"]
    assert "2020-01-01.csv" not in web.downloads
    for command in ("plan", "run", "status"):
        assert "has 1 gap: 2020-01-02.csv" in commands.ketl(command, "pipeline.yaml").out
    assert commands.ids() == commands.ids("linked") == [1]
