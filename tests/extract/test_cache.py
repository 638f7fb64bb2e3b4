import bz2
import gzip
import multiprocessing
import os
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import ketl
from ketl.extract import cache, extract, workers
from ketl.sources.http.limits import RequestContext
from ketl.state.home import Home


def usage():
    with Home() as home:
        return cache.size(home)


def test_superseded_and_vanished_versions_go_by_themselves(web):
    web.put("b.csv", "kept")
    for text in (b"one", b"two", b"three"):
        web.put("a.csv.gz", gzip.compress(text))
        ketl.Extractor(web.url).extract()
        assert usage().files == 2
    (web.folder / "a.csv.gz").unlink()
    ketl.Extractor(web.url).extract()
    assert usage() == (1, 4)


def test_a_version_stays_while_another_run_reads_it(web):
    extractor = ketl.Extractor(web.put("a.csv", "one"))
    with Home() as slow:
        [[found]] = extract([extractor], slow)
        web.put("a.csv", "two")
        extractor.extract()
        with Home() as home:
            cache.prune(home, 0)
        assert found.files[0].local_path.read_text() == "one"
    extractor.extract()
    assert usage().files == 1


def test_a_version_stays_while_another_file_has_the_same_content(web):
    one, other = (ketl.Extractor(web.put(name, "same")) for name in ("a.csv", "b.csv"))
    one.extract()
    [file] = other.extract()
    web.put("a.csv", "new")
    one.extract()
    assert file.local_path.read_text() == "same"


def test_a_copy_that_was_changed_or_lost_is_fetched_again(web):
    extractor = ketl.Extractor(web.put("a.csv", "one"), max_age=60)
    path = extractor.extract()[0].local_path
    path.write_text("two")
    os.utime(path, (1, 1))
    assert extractor.extract()[0].local_path.read_text() == "one"
    path.unlink()
    assert extractor.extract()[0].local_path.read_text() == "one"


def test_verify_and_prune(web):
    urls = [web.put(f"{name}.csv", name) for name in "ab"]
    files = ketl.Extractor(urls).extract()
    files[0].local_path.write_text("x")
    with Home() as home:
        assert cache.verify(home) == urls[:1]
        assert cache.verify(home) == []
        assert cache.prune(home) == (0, 0)
        assert cache.prune(home, 0) == (1, 1)
        assert cache.size(home) == (0, 0)


def test_a_store_without_local_paths_lends_files_on_first_use(web, monkeypatch):
    monkeypatch.setenv("KETL_DATA_STORE", "ketl.FsspecDataStore")
    monkeypatch.setenv("KETL_DATA_STORE_URL", f"memory://{web.folder.name}")
    extractor = ketl.Extractor(web.put("a.csv.gz", gzip.compress(b"one")))
    for _ in range(2):
        with Home() as home:
            [[found]] = extract([extractor], home)
            assert not list(Path(".ketl").rglob("*.csv"))
            assert pickle.loads(pickle.dumps(found.files[0])).local_path.read_text() == "one"
    assert extractor.extract()[0].local_path.read_text() == "one"
    assert len(web.downloads) == 1


def test_an_executor_fetches_into_its_own_home(web, tmp_path_factory):
    class Marked(ketl.API):
        def authenticate(self, request):
            request.headers["X-Process"] = str(os.getpid())

    web.put("a.csv.gz", gzip.compress(b"one"))
    web.put("b.csv", "two")
    source = ketl.Source(url=web.url, glob="*", paths=["absent.csv"])
    folder, spawn = tmp_path_factory.mktemp("worker"), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, os.chdir, (folder,)) as pool, Home() as home:
        [[found]] = extract([ketl.Extractor(Marked(sources=[source]))], home, executor=pool)
        assert cache.size(home).files == 0
    here = {r.path for r in web.requests if r.headers["X-Process"] == str(os.getpid())}
    assert (here, found.downloads, "404" in str(found.failed[0][1])) == ({""}, 2, True)
    first, second = pickle.loads(pickle.dumps(found.files))
    assert first.local_path.read_text() == "one"
    web.put("b.csv", "changed")
    with pytest.raises(ketl.SourceError, match="changed at its source"):
        second.open()


def test_workers_keep_to_one_rate_limit(web, monkeypatch):
    waits = []
    monkeypatch.setattr(RequestContext, "pause", lambda self, seconds=0: waits.append(seconds))
    monkeypatch.setattr(workers, "time", type("Clock", (), {"time": lambda: 0.875}))
    api = ketl.API(sources=[web.put(f"{n}.csv", "a") for n in range(4)], rate_limit=4)
    with ThreadPoolExecutor(4) as pool, Home() as home:
        extract([ketl.Extractor(api)], home, executor=pool)
    assert sorted(filter(None, waits)) == [0.125, 0.375, 0.625, 0.875]


def cached_copies(url, files, **options):
    """After a run with these options, what the cache can give of each of the files."""
    with Home() as home:
        [[found]] = extract([ketl.Extractor(url)], home, **options)
        copies = [found.cached_copy(file.path, file.member, file.sha256) for file in files]
        return [copy and copy.local_path.read_bytes() for copy in copies]


def publish_and_withdraw(web, **options):
    web.put("a.csv", "one")
    web.put("b.csv.gz", gzip.compress(b"two"))
    web.put("c.csv.bz2", bz2.compress(b"three"))
    web.put("stays.csv", "four")
    with Home() as home:
        [[found]] = extract([ketl.Extractor(web.url)], home, holder="sales", **options)
    for file in found.files[:3]:
        (web.folder / file.path).unlink()
    return found.files[:3]


def test_a_vanished_file_stays_for_as_long_as_a_pipeline_has_its_rows(web):
    gone, contents = publish_and_withdraw(web), [b"one", b"two", b"three"]
    keep = {(file.source, file.path) for file in gone}
    assert cached_copies(web.url, gone, holder="other") == contents
    with Home() as home:
        cache.prune(home, 0)
    assert (
        cached_copies(web.url, gone, holder="sales", keeps=lambda *place: place in keep) == contents
    )
    assert cached_copies(web.url, gone, offline=True) == contents
    assert cached_copies(web.url, [replace(f, sha256="0" * 64) for f in gone]) == [None] * 3
    assert cached_copies(web.url, gone, holder="sales") == [None] * 3
    assert usage() == (1, 4)


def test_a_vanished_file_is_found_in_a_workers_cache(web, tmp_path_factory):
    folder, spawn = tmp_path_factory.mktemp("worker"), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, os.chdir, (folder,)) as pool:
        gone = publish_and_withdraw(web, executor=pool)
        assert cached_copies(web.url, gone, executor=pool) == [b"one", b"two", b"three"]
