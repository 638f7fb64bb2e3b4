import os
import shutil
from pathlib import Path

import pytest

import ketl as library
from ketl.report.page import render
from tests.support.browser import Browser
from tests.support.commands import ketl, project, write

PAGE = Path("report.html")
MARKUP = "</script><img src=x onerror=window.owned=1><!--<script>"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


def assert_self_contained(browser):
    requests = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    assert [url for url in requests if not url.startswith("data:")] == [PAGE.absolute().as_uri()]
    assert browser.seen("Runtime.exceptionThrown") + browser.seen("Log.entryAdded") == []


def troubled():
    """Two runs: the second has a kept file, a failed one and a rejected row, full of markup."""
    extra = f"extra={{'maintainer': {MARKUP!r}}}"
    project("max_bad_rows = 1", source=f'glob="**/*.csv", name={MARKUP!r}', pipeline=extra)
    ketl("run")
    os.remove("data/b.csv")
    write("data/c.csv", f"id,amount\n4,40\n5,{MARKUP}\n")
    write(f"data/{MARKUP}.csv", "id,amount\n6,many\n7,more\n")
    ketl("run", code=1)
    assert ketl("report", "--output", PAGE, "--quiet").all == ""


def test_the_page_explains_a_failure_and_data_stays_text(browser):
    troubled()
    browser.open(PAGE)
    assert_self_contained(browser)
    assert browser.value("[window.owned, document.images.length]") == [None, 0]
    assert browser.value("document.querySelector('main').firstElementChild.id") == "failures"
    [failure] = browser.texts("#failures article")
    assert MARKUP in failure and "amount" in failure
    assert browser.texts("h1 .badge, #tables .badge") == ["failed", "failed"]
    assert browser.texts(".extra dd") == [MARKUP]
    assert browser.texts("#rows b") == [f"{MARKUP}.csv", "b.csv", "a.csv", "c.csv"]
    assert browser.texts("#rows .badge") == ["failed", "kept", "loaded", "loaded"]
    [reject] = browser.texts("#rejects tbody tr")
    assert all(part in reject for part in ("c.csv", "amount", MARKUP))
    assert browser.texts("#wiring .kind") == ["extractor", "transformer", "loader", "source"]
    assert len(browser.texts("#wiring .edge")) == 3
    bars = browser.texts("#runs .rows rect")
    assert "3 rows" in bars[0] and "1 row in" in bars[1] and "failed" in bars[1]

    browser.open(PAGE, width=360, scheme="dark")
    assert browser.value("document.documentElement.scrollWidth") <= 360
    assert browser.value("getComputedStyle(document.body).backgroundColor") == "rgb(17, 21, 27)"

    # Even markup that got into the page could neither run nor fetch.
    browser.value("document.body.append(Object.assign(document.createElement('script'), "
                  "{textContent: 'window.owned = 1'}))")  # fmt: skip
    assert browser.value("window.owned") is None


def test_it_works_before_any_run_and_without_history(browser):
    project()
    ketl("report")
    browser.open(PAGE)
    assert_self_contained(browser)
    assert browser.texts("h1 .badge, #range") == ["never run", "No files"]
    ketl("run")
    shutil.rmtree(".ketl")
    ketl("report", "--max-age", "0s")
    browser.open(PAGE)
    assert browser.texts("#tables .badge, #range") == ["stale", "1 to 2 of 2"]


def test_ten_thousand_files_are_paged_and_searchable(browser):
    Path("data").mkdir()
    for number in range(10_000):
        Path(f"data/part-{number}.csv").write_text(f"id\n{number}\n")
    loader = library.DatabaseLoader("sqlite:///out.db", table="parts")
    pipeline = library.Pipeline(library.Extractor("data/") >> library.Transformer() >> loader)
    pipeline.run()
    PAGE.write_text(render(pipeline), encoding="utf-8")
    assert PAGE.stat().st_size < 4e6

    browser.open(PAGE)
    assert browser.value("document.querySelectorAll('*').length") < 2000
    browser.value("document.getElementById('next').click()")
    assert browser.texts("#range") == ["51 to 100 of 10,000"]
    assert browser.texts("#rows b")[0] == "part-50.csv"
    browser.value("document.getElementById('search').focus()")
    browser.call("Input.insertText", text="PART-9876")
    assert browser.texts("#rows b") == ["part-9876.csv"]
    assert_self_contained(browser)


def test_the_wiring_shows_which_files_a_source_takes():
    project(source='paths=["a.csv"], glob="b*.csv"')
    ketl("report")
    assert "data/ a.csv b*.csv" in PAGE.read_text()
