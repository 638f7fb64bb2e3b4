import gzip
import hashlib
import io
import os
import sqlite3
import ssl
import threading
import time
import zipfile
from contextlib import closing
from email.utils import formatdate

import pytest
import responses
import trustme

import ketl
from ketl.extract import extract, fingerprints, offline
from ketl.sources.http import client
from ketl.sources.http.limits import RequestContext
from ketl.state.home import Home

ROWS = "id\n" + "".join(f"{n}\n" for n in range(2000))


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(client, "FIRST_BACKOFF", 0)


def texts(*given, offline=False, force=False, **settings):
    files = ketl.Extractor(*given, **settings).extract(offline=offline, force=force)
    return {file.path: file.local_path.read_text() for file in files}


def run(*extractors, **options):
    with Home() as home:
        return [found for listings in extract(extractors, home, **options) for found in listings]


def publish(web, path, text, at=1_000_000):
    url = web.put(path, text)
    os.utime(web.folder / path, (at, at))
    return url


def test_a_glob_reads_only_the_index_pages_that_it_needs(web):
    for path in ("top.csv", "pub/a.csv", "pub/a.txt", "pub/2020/b.csv", "pub/2020/deep/c.csv"):
        web.put(path, path)
    assert list(texts(f"{web.url}pub/")) == ["2020/b.csv", "2020/deep/c.csv", "a.csv", "a.txt"]
    web.requests.clear()
    assert texts(ketl.Source(url=f"{web.url}pub", glob="2020/*.csv")) == {
        "2020/b.csv": "pub/2020/b.csv"
    }
    assert [request.path for request in web.requests] == ["pub/2020/", "pub/2020/b.csv"]
    assert list(texts(f"{web.url}pub/*.csv")) == list(texts(f"{web.url}pub/a.csv")) == ["a.csv"]


def test_odd_names(web):
    names = ["a b.csv", "a%20b.csv", "a#1.csv", "a+b.csv", "a[1].csv", "é?.csv", "x y/a&b:c.csv"]
    urls = [web.put(name, name) for name in names]
    expected = {name: name for name in names}
    assert texts(web.url) == texts(ketl.Source(url=web.url, paths=names)) == expected
    assert list(texts(urls).values()) == names


def test_links_that_leave_the_source_are_not_followed(web, other_web):
    web.put("pub/a.csv", "a")
    links = ["a.csv", "../top.csv", "%2e%2e/top.csv", "/public/b.csv", f"{other_web.url}pub/c.csv"]
    links += ["mailto:x", "http://[", "#top", "..%5Ctop.csv"]
    web.routes["pub/"] = lambda _: (200, {}, "".join(f'<a href="{to}">x</a>' for to in links))
    assert texts(f"{web.url}pub/") == {"a.csv": "a"}
    assert not other_web.requests


def test_an_index_may_redirect_sideways_but_not_up(web):
    web.put("2023/a.csv", "a")
    web.routes["latest/"] = lambda _: (302, {"Location": "/2023/"}, "")
    web.routes["gone/"] = lambda _: (302, {"Location": "/"}, "")
    assert texts(f"{web.url}latest/") == {"a.csv": "a"}
    with pytest.raises(ketl.SourceError, match="redirects up"):
        texts(f"{web.url}gone/")


def test_an_error_page_is_no_index_but_an_empty_folder_is(web):
    assert texts(web.url) == {}
    web.put("sub/a.csv", "a")
    for folder in ("", "sub/"):
        web.fail(folder, *["page"] * 4)
        [found] = run(ketl.Extractor(web.url))
        assert "index page" in str(found.error)
    assert "404" in str(run(ketl.Extractor(f"{web.url}absent/"))[0].error)


@pytest.mark.parametrize("validator", ["etag", "last_modified", None])
def test_only_changes_are_downloaded(web, validator):
    web.etag, web.last_modified = validator == "etag", validator == "last_modified"
    url = publish(web, "a.csv", "one")
    assert texts(url) == texts(url) == {"a.csv": "one"}
    assert len(web.downloads) == (1 if validator else 2)
    # Put back to an older time, and then changed with no change of time.
    for text in ("two", "three"):
        publish(web, "a.csv", text, at=500)
        assert texts(url) == {"a.csv": text}


@pytest.mark.parametrize("etag", [None, '"f4240-3"'])
def test_a_file_republished_within_the_second_is_not_missed(etag):
    url, now = "http://127.0.0.1/a.csv", formatdate(0xF4240, usegmt=True)
    headers = {"Date": now, "Last-Modified": now} | ({"ETag": etag} if etag else {})
    with responses.RequestsMock() as mock:
        for text in ("one", "two"):
            mock.get(url, text, headers=headers)
        assert [texts(url)["a.csv"] for _ in range(2)] == ["one", "two"]
        assert not [name for name in mock.calls[1].request.headers if name.startswith("If-")]


def test_a_server_without_head_gets_a_conditional_get(web):
    web.etag = False
    web.routes["a.csv"] = lambda request: (405, {}, "") if request.method == "HEAD" else None
    url = publish(web, "a.csv", "one")
    assert texts(url) == texts(url)
    assert [request.status for request in web.requests] == [200, 405, 304]


def test_max_age_and_force(web):
    url = web.put("a.csv", "one")
    texts(url, max_age=60)
    web.put("a.csv", "two")
    assert (texts(url, max_age=60), len(web.requests)) == ({"a.csv": "one"}, 1)
    assert texts(url, max_age=60, force=True) == {"a.csv": "two"}


@pytest.mark.parametrize("fault", [503, "cut", "page", "drop"])
def test_the_table_is_right_after_a_fault(web, fault):
    def ids():
        with closing(sqlite3.connect("t.db")) as db:
            return [row[0] for row in db.execute("select id from t order by id")]

    url = web.put("a.csv", "id\n1\n2\n")
    loader = ketl.DatabaseLoader("sqlite:///t.db", table="t")
    pipeline = ketl.Pipeline(ketl.Extractor(url) >> ketl.Transformer() >> loader)
    web.fail("a.csv", fault)
    pipeline.run()
    assert ids() == [1, 2]
    web.put("a.csv", ROWS)
    web.fail("a.csv", *[fault] * 4)
    with pytest.raises(ketl.RunFailed, match=r"a\.csv"):
        pipeline.run()
    assert ids() == [1, 2]
    assert texts(url, offline=True) == {"a.csv": "id\n1\n2\n"}
    pipeline.run()
    assert ids() == list(range(2000))


def test_only_passing_faults_and_safe_requests_are_retried(web):
    web.put("a.csv", "a")
    web.fail("a.csv", 403, 503, 503, 200)
    api = ketl.API()
    for method in (api.get, api.post):
        with pytest.raises(ketl.SourceError):
            method(f"{web.url}a.csv")
    api.post(f"{web.url}a.csv", safe=True)
    assert [request.status for request in web.requests] == [403, 503, 503, 200]


@pytest.fixture
def pauses(monkeypatch):
    """A clock that moves only when ketl waits."""
    waits = []
    monkeypatch.setattr(RequestContext, "pause", lambda self, seconds=0: waits.append(seconds))
    monkeypatch.setattr(
        "ketl.sources.http.limits.time", type("Clock", (), {"monotonic": lambda: sum(waits)})
    )
    return waits


def test_retry_after_is_honoured_within_reason(web, pauses):
    url = web.put("a.csv", "a")
    web.fail("a.csv", (429, {"Retry-After": "7"}, ""))
    assert (texts(url), sum(pauses)) == ({"a.csv": "a"}, 7)
    web.fail("a.csv", (503, {"Retry-After": "9000"}, ""))
    with pytest.raises(ketl.SourceError, match="9000 seconds"):
        texts(url)


def test_the_rate_limit_covers_every_object_of_an_api(web, pauses):
    class Slow(ketl.API):
        rate_limit = 2

    run(*(ketl.Extractor(Slow(sources=[web.put(f"{n}.csv", "a")])) for n in range(9)))
    assert (len(web.requests), sum(pauses)) == (9, 4)


def test_downloads_overlap(web):
    together = threading.Barrier(12, timeout=10)
    for n in range(12):
        web.put(f"{n}.csv", "a")
        web.routes[f"{n}.csv"] = lambda _: together.wait() and None
    assert len(texts(ketl.API(sources=[web.url], retries=0))) == 12


def test_a_cut_download_resumes_in_the_run_and_in_the_next(web):
    url = web.put("a.csv", ROWS)
    web.fail("a.csv", "cut", "cut")
    api = ketl.API(sources=[url], retries=1)
    with pytest.raises(ketl.SourceError, match="cut short"):
        texts(api)
    assert texts(api) == {"a.csv": ROWS}
    assert [request.status for request in web.requests] == [200, 206, 206]
    assert int(web.requests[2].headers["Range"][6:-1]) > len(ROWS) * 0.7
    assert not os.listdir(".ketl/partial")


@pytest.mark.parametrize("honours_if_range", [True, False])
def test_halves_of_two_versions_are_never_joined(web, honours_if_range):
    api = ketl.API(sources=[web.put("a.csv", ROWS)], retries=0)
    web.fail("a.csv", "cut")
    assert run(ketl.Extractor(api))[0].failed
    web.put("a.csv", ROWS[::-1])
    if not honours_if_range:
        web.routes["a.csv"] = lambda request: request.headers.__delitem__("If-Range")
    assert texts(api) == {"a.csv": ROWS[::-1]}


def test_content_encoding_neither_truncates_nor_unzips_twice(web):
    web.gzip, packed = True, gzip.compress(ROWS.encode())
    web.put("a.csv", ROWS)
    web.put("twice.csv.gz", packed)
    web.put("once.csv.gz", "")
    web.routes["once.csv.gz"] = lambda _: (200, {"Content-Encoding": "gzip"}, packed)
    web.fail("a.csv", "cut", (200, {"Content-Encoding": "gzip"}, packed[:-20]))
    assert texts(web.url) == dict.fromkeys(["a.csv", "once.csv.gz", "twice.csv.gz"], ROWS)
    with pytest.raises(ketl.SourceError, match="max_unpacked_size"):
        texts(f"{web.url}a.csv", max_unpacked_size=100, force=True)


def test_markup_is_data_where_it_was_asked_for(web):
    web.put("a.html", "<html></html>")
    web.put("b.xml", "<title>x</title>")
    web.put("c.csv", "<5,x")
    web.routes["c.csv"] = lambda _: (200, {"Content-Type": "text/html"}, "<5,x")
    assert len(texts(web.url)) == 3


@pytest.mark.parametrize(
    ("kind", "error"),
    [("application/json", '{"error": "slow down"}'), ("text/xml; charset=utf-8", "<Error/>")],
)
def test_an_error_message_is_not_taken_for_a_table(web, kind, error):
    web.routes["a.csv"] = lambda _: (200, {"Content-Type": kind}, ROWS)
    assert texts(web.url + "a.csv") == {"a.csv": ROWS}
    web.routes["a.csv"] = lambda _: (200, {"Content-Type": kind}, error)
    with pytest.raises(ketl.SourceError, match="probably an error message"):
        texts(web.url + "a.csv")
    assert texts(web.url + "a.csv", offline=True) == {"a.csv": ROWS}


def test_checksums_that_pin_nothing_are_refused(web):
    source = ketl.Source(url=web.put("a.csv", "one"), checksums={"pub/a.csv": "md5:" + "0" * 32})
    with pytest.raises(ketl.SourceError, match="names none of its files"):
        texts(source)


@pytest.mark.parametrize("algorithm", ["sha256", "md5"])
def test_a_pinned_checksum(web, algorithm):
    def pinned(text):
        checksum = f"{algorithm}:{hashlib.new(algorithm, text.encode()).hexdigest()}"
        return ketl.Source(url=web.url, paths=["a.csv"], checksums={"a.csv": checksum})

    web.put("a.csv", "one")
    assert texts(pinned("one")) == texts(pinned("one")) == {"a.csv": "one"}
    assert len(web.requests) == 1
    with pytest.raises(ketl.SourceError, match=hashlib.new(algorithm, b"one").hexdigest()):
        texts(pinned("two"))


def test_a_file_is_fetched_once_however_many_extractors_name_it(web):
    web.etag = web.last_modified = False
    web.put("a.csv", "a")
    found = run(
        ketl.Extractor(web.url),
        ketl.Extractor(ketl.Source(url=web.url, paths=["a.csv"])),
        ketl.Extractor(ketl.API(sources=[web.url])),
    )
    assert [len(each.files) for each in found] == [1, 1, 1]
    assert (web.downloads, sum(each.downloads for each in found)) == (["a.csv"], 1)


@pytest.mark.parametrize("name", ["state", "api_key"])
def test_apis_with_other_params_get_their_own_bytes(web, name):
    web.routes["a.csv"] = lambda request: (
        304 if request.headers["If-None-Match"] else 200,
        {"ETag": '"1"'},
        "" if request.headers["If-None-Match"] else request.query[name],
    )
    source = ketl.Source(url=web.url, paths=["a.csv"])
    apis = [ketl.API(sources=[source], params={name: value}) for value in "xy"]
    for _ in range(2):
        files = ketl.Extractor(*apis, max_age=60).extract()
        assert [file.local_path.read_text() for file in files] == ["x", "y"]


def test_markers_and_newest_over_http(web):
    for at, path in enumerate(["b.csv", "b.done", "a.csv", "a.csv.done", "c.csv"]):
        publish(web, path, path, at=at + 1000)
    assert list(texts(ketl.Source(url=web.url, marker=".done"))) == ["a.csv", "b.csv"]
    named = ketl.Source(url=web.url, paths=["a.csv", "b.csv", "c.csv"], marker=".done")
    assert list(texts(named)) == ["a.csv", "b.csv"]
    assert list(texts(ketl.Source(url=web.url, marker=".done", newest="modified"))) == ["a.csv"]


def test_offline_uses_what_was_discovered_and_listed_before(web):
    class Catalogue(ketl.API):
        def discover(self):
            for name in self.get(f"{web.url}list.txt").text.split():
                yield ketl.Source(url=f"{web.url}{name}/", pattern=r"(?P<n>\d)")

    web.put("list.txt", "x y")
    web.put("x/1.csv", "one")
    web.put("y/2.csv", "two")
    extractor = ketl.Extractor(Catalogue(), f"{web.url}x/*.csv", f"{web.url}list.txt")
    with pytest.raises(ketl.SourceError, match="offline"):
        extractor.extract(offline=True)
    assert not web.requests
    files = extractor.extract()
    web.requests.clear()
    assert sorted(map(repr, extractor.extract(offline=True))) == sorted(map(repr, files))
    assert (len(files), web.requests) == (4, [])


@pytest.mark.parametrize("upgrade", ["to another folder", "from format 1"])
def test_offline_outlives_an_upgrade(web, monkeypatch, upgrade):
    web.put("a.csv", "one")
    extractor = ketl.Extractor(f"{web.url}*.csv", ketl.RESTSource(url=web.put("api", "[1]")))
    with monkeypatch.context() as before:
        if upgrade == "from format 1":
            definition = fingerprints.definition
            for module in (fingerprints, offline):
                before.setattr(module, "definition", lambda x, format_1=True: definition(x, True))
        else:
            for method in (ketl.Source.files, ketl.API.discover):
                before.setattr(method, "__code__", method.__code__.replace(co_filename="old.py"))
        extractor.extract()
    assert [file.name for file in extractor.extract(offline=True)] == ["a.csv", "records.jsonl"]


def test_a_validator_from_the_listing_spares_the_request(web):
    class Versioned(ketl.Source):
        edition = "1"

        def files(self):
            yield ketl.RemoteFile("a.csv", validator=self.edition)

    web.put("a.csv", "one")
    assert texts(Versioned(url=web.url)) == texts(Versioned(url=web.url))
    web.put("a.csv", "two")
    assert texts(Versioned(url=web.url, edition="2")) == {"a.csv": "two"}
    assert len(web.requests) == 2


def test_a_fetch_hook_can_build_on_the_usual_one(web):
    class Trimmed(ketl.Extractor):
        def fetch(self, remote, target):
            super().fetch(remote, target)
            target.write_text(target.read_text().strip())

    api = ketl.API(sources=[web.put("a.csv", " a ")], headers={"X-Key": "k"})
    files = [found.files[0] for found in run(Trimmed(api), ketl.Extractor(api))]
    assert [file.local_path.read_text() for file in files] == ["a", " a "]
    assert [request.headers["X-Key"] for request in web.requests] == ["k", "k"]


def test_one_failure_holds_back_nothing_else(web, other_web):
    class Broken(ketl.API):
        def discover(self):
            raise KeyError("x")

    other_web.stop()
    web.put("a.csv", "a")
    source = ketl.Source(url=web.url, paths=["a.csv", "b.csv"])
    broken, dead, good = run(ketl.Extractor(Broken(), other_web.url, source))
    assert broken.source is None and "Broken.discover()" in str(broken.error)
    assert "refused" in str(dead.error)
    assert (len(good.files), "404" in str(good.failed[0][1])) == (1, True)


def test_certificates_are_verified(web, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    web._server.socket = context.wrap_socket(web._server.socket, server_side=True)
    url = web.put("a.csv", "a").replace("http:", "https:")
    with pytest.raises(ketl.SourceError, match="REQUESTS_CA_BUNDLE"):
        texts(url)
    authority.cert_pem.write_to_path("authority.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "authority.pem")
    assert texts(url) == {"a.csv": "a"}


def test_a_silent_server_meets_the_timeout_or_the_stop(web):
    stop, release = threading.Event(), threading.Event()
    url = web.put("a.csv", "a")
    web.routes["a.csv"] = lambda _: stop.set() or (release.wait(30) and None)
    try:
        [found] = run(ketl.Extractor(url), stop=stop)
        assert "stopped" in str(found.failed[0][1])
        with pytest.raises(ketl.SourceError, match="`timeout`"):
            texts(ketl.API(sources=[url], timeout=0.05, retries=0))
    finally:
        release.set()


@pytest.mark.parametrize(
    ("name", "good", "notice"),
    [
        ("a.csv", "n\n1\n2\n", "Service unavailable, try later"),
        ("a.json", '[{"n": 1}, {"n": 2}]', '{"error": "slow down", "code": 7}'),
    ],
)
def test_an_error_message_that_reads_as_data_replaces_no_rows(web, sqlite, name, good, notice):
    url = web.put(name, good)
    loader = ketl.DatabaseLoader(sqlite.url, table="t")
    pipeline = ketl.Pipeline(ketl.Extractor(url) >> ketl.Transformer() >> loader)
    pipeline.run()
    web.put(name, notice)
    for _ in range(2):
        with pytest.raises(ketl.RunFailed, match="looks like an error message"):
            pipeline.run()
        assert sqlite.table("t") == [{"n": 1}, {"n": 2}]
    pipeline.run(force=True)
    assert len(sqlite.table("t")) < 2


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (403, lambda now: {"Retry-After": 40}),
        (403, lambda now: {"x-ratelimit-remaining": 0, "x-ratelimit-reset": now + 40}),
        (429, lambda now: {"X-RateLimit-Reset": (now + 40) * 1000}),
        (429, lambda now: {"RateLimit-Reset": 40}),
    ],
)
def test_a_spent_rate_limit_is_waited_out(web, pauses, status, headers):
    url = web.put("a.csv", "a")
    web.fail("a.csv", (status, headers(int(time.time())), ""))
    assert texts(url) == {"a.csv": "a"}
    assert 35 <= sum(pauses) <= 40


def test_a_403_with_requests_to_spare_is_final(web):
    url = web.put("a.csv", "a")
    web.fail("a.csv", (403, {"x-ratelimit-remaining": 9, "x-ratelimit-reset": 40}, ""))
    with pytest.raises(ketl.SourceError, match="credentials"):
        texts(url)


@pytest.mark.parametrize(
    "reply",
    [
        (200, {}, '<h1>About these data</h1><a href="../">Home</a>'),
        (200, {}, '<title>Index of Prices</title><a href="notes.pdf">Notes</a>'),
        (302, {"Location": "/elsewhere/welcome.html"}, ""),
    ],
)
def test_a_subfolder_that_stops_listing_its_files_keeps_its_rows(web, sqlite, reply):
    def pipeline(**settings):
        source = ketl.Source(url=f"{web.url}pub/", glob="**/*.csv", **settings)
        loader = ketl.DatabaseLoader(sqlite.url, table="t", on_missing="delete")
        return ketl.Pipeline(ketl.Extractor(source) >> ketl.Transformer() >> loader)

    web.put("pub/a.csv", "n\n1\n")
    web.put("pub/sub/b.csv", "n\n2\n")
    web.put("elsewhere/welcome.html", "<h1>Welcome</h1>")
    pipeline().run()
    web.routes["pub/sub/"] = lambda _: reply
    with pytest.raises(ketl.RunFailed, match='add "sub/" to `exclude`'):
        pipeline().run()
    assert sqlite.table("t") == [{"n": 1}, {"n": 2}]
    pipeline(exclude="sub/").run()
    assert sqlite.table("t") == [{"n": 1}]


def test_a_listing_with_no_title(web):
    web.put("a.csv", "a")
    web.routes[""] = lambda _: (200, {}, '<pre><a href="a.csv">a.csv</a> <a href="sub/">sub/</a>')
    web.routes["sub/"] = lambda _: (200, {}, '<pre><a href="../">../</a></pre>')
    assert texts(web.url) == {"a.csv": "a"}


def test_names_that_are_not_utf_8_stay_apart(web):
    def page(*links):
        return 200, {}, b"<h1>Index of /</h1>" + b"".join(b'<a href="%s">x</a>' % x for x in links)

    web.routes[""] = lambda _: page(b"caf%E9.csv", b"caf\xe8.csv", b"caf%C3%A9.csv", b"%FF/")
    web.routes["\ufffd/"] = lambda _: page(b"a.csv")
    for path in ("caf\ufffd.csv", "café.csv", "\ufffd/a.csv"):
        web.routes[path] = lambda request: (200, {}, request.target)
    assert texts(web.url) == {
        "%FF/a.csv": "/%FF/a.csv",
        "caf%E8.csv": "/caf%E8.csv",
        "caf%E9.csv": "/caf%E9.csv",
        "café.csv": "/caf%C3%A9.csv",
    }


@pytest.mark.parametrize("etag", [True, False])
def test_a_validator_is_not_sent_on_to_another_file(web, etag):
    def file(request):
        unchanged = etag and request.headers["If-None-Match"] == '"1"'
        headers = {"ETag": '"1"'} if etag else {"Last-Modified": formatdate(1000, usegmt=True)}
        return (304, headers, "") if unchanged else (200, headers, request.path)

    web.routes |= {"1.csv": file, "2.csv": file}
    for name in ("1.csv", "1.csv", "2.csv", "2.csv"):
        web.routes["latest.csv"] = lambda _, to=name: (
            302,
            {"Location": f"{to}?sig={time.time()}"},
            "",
        )
        assert texts(f"{web.url}latest.csv") == {"latest.csv": name}
    assert web.downloads == ["1.csv", "2.csv"]


def test_the_etag_of_a_reply_that_apache_compressed(web):
    def apache(request):
        if '"7-a"' in (request.headers["If-None-Match"] or "").split(", "):
            return 304, {"ETag": '"7-a"'}, ""
        return 200, {"ETag": '"7-a-gzip"', "Content-Encoding": "gzip"}, gzip.compress(b"a")

    web.routes["a.csv"] = apache
    assert texts(f"{web.url}a.csv") == texts(f"{web.url}a.csv") == {"a.csv": "a"}
    assert web.downloads == ["a.csv"]


def zipped(name, text):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(name, text)
    return content.getvalue()


@pytest.mark.parametrize(
    ("path", "disposition", "content", "name"),
    [
        ("export", 'attachment; filename="a b.csv"', "n\n1\n", "a b.csv"),
        ("get.php", "inline; filename=../x/a.json", '[{"n": 1}]', "a.json"),
        ("v1.2", "attachment; filename=e.bin; filename*=UTF-8''%C3%A9.csv", "n\n1\n", "é.csv"),
        ("export", "attachment; filename=a.zip", zipped("b.csv", "n\n1\n"), "b.csv"),
        ("export", "attachment; filename=a.csv.gz", gzip.compress(b"n\n1\n"), "a.csv"),
        ("a.csv", "attachment; filename=a.json", "n\n1\n", "a.csv"),
    ],
    ids=["csv", "script", "encoded", "zip", "gzip", "has an extension"],
)
def test_a_url_with_no_extension_takes_the_servers_name(
    web, sqlite, path, disposition, content, name
):
    extractor = ketl.Extractor(web.put(path, content))
    web.fail(path, (200, {"Content-Disposition": disposition, "ETag": '"1"'}, content))
    loader = ketl.DatabaseLoader(sqlite.url, table="t")
    ketl.Pipeline(extractor >> ketl.Transformer() >> loader).run()
    assert sqlite.table("t") == [{"n": 1}]
    web.fail(path, (304, {}, ""))
    [file] = extractor.extract()
    assert (file.path, file.name) == (path, name)


def test_links_on_a_page(web, other_web):
    for path in ("pub/a.csv", "pub/2030/a.csv", "files/b.csv"):
        web.put(path, path)
    web.routes["pub/c.csv"] = lambda request: (200, {}, request.query["year"])
    links = ["a.csv", "a.csv?view=1", "2030/a.csv#top", "../files/b.csv", "a.pdf", "mailto:a.csv"]
    links += [other_web.put("d.csv", "far"), "c.csv?year=1", "c.csv?year=2"]
    url = web.put("pub/get.html", "".join(f'<a href="{to}">x</a>' for to in links))
    found = texts(ketl.Source(url=f"{url}?token=abcdef", links="*.csv"))
    assert sorted(found.values()) == ["1", "2", "far", "files/b.csv", "pub/2030/a.csv", "pub/a.csv"]
    assert {"a.csv", "2030/a.csv", "files/b.csv", "127.0.0.1/d.csv"} < found.keys()
    assert [request.query for request in other_web.requests] == [{}]
    assert texts(ketl.Source(url=f"{url}?token=abcdef", links="*.csv"), offline=True) == found
    assert list(texts(ketl.Source(url=url, links=["files/*", "2030/*"]))) == [
        "2030/a.csv",
        "files/b.csv",
    ]
    web.fail("pub/get.html", *["page"] * 4)
    with pytest.raises(ketl.SourceError, match="error page"):
        texts(ketl.Source(url=url, links="*.csv"))
    with pytest.raises(ketl.DefinitionError, match="`links`"):
        texts(ketl.Source(url="data/", links="*.csv"))
