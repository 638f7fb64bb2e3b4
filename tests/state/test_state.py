"""ketl's own folder, the stores behind it, and how they are chosen."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ketl
from ketl import testing
from ketl.state import history
from ketl.state.home import Home
from tests.support.needs import ROOT, free_port
from tests.support.projects import put

EXAMPLE = ROOT / "examples/redis_store"


def pipeline(url="in/", name="p"):
    wiring = ketl.Extractor(url) >> ketl.Transformer() >> ketl.JSONLinesLoader("out")
    return ketl.Pipeline(wiring, name=name)


def python(code, *arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code, *arguments], **pipes)


@pytest.fixture(autouse=True)
def data(workdir):
    put("in/a.csv", "n\n1\n")


def test_the_home_ignores_itself_and_keeps_no_scratch():
    pipeline().run()
    assert Path(".ketl/.gitignore").read_text() == "*\n"
    assert not list(Path(".ketl/scratch").iterdir())


def test_a_home_that_holds_other_things_keeps_them(monkeypatch):
    put("shared/scratch/notes.txt", "mine")
    monkeypatch.setenv("KETL_HOME", "shared")
    pipeline().run()
    assert Path("shared/scratch/notes.txt").read_text() == "mine"
    assert not Path("shared/.gitignore").exists()
    assert not Path(".ketl").exists()


def test_a_newer_home_is_refused():
    put(".ketl/format", "2\n")
    with pytest.raises(ketl.StateError, match=r"format 2, from a newer ketl.*Upgrade"):
        pipeline().run()
    assert os.listdir(".ketl") == ["format"]


def test_a_damaged_index_says_what_to_delete():
    pipeline().run()
    Path(".ketl/meta.db").write_bytes(b"not a database" * 100)
    with pytest.raises(ketl.KetlError, match=r"meta.db cannot be used.*delete it or its whole"):
        pipeline().run()
    shutil.rmtree(".ketl")
    assert pipeline().run().rows == 0


def test_a_home_that_cannot_be_made_is_named(monkeypatch):
    monkeypatch.setenv("KETL_HOME", "in/a.csv/home")
    with pytest.raises(ketl.StateError, match="name another in KETL_HOME"):
        pipeline().run()


def test_a_dead_runs_lock_and_scratch_free_themselves():
    holder = python(
        "from ketl.state.home import Home\n"
        "with Home() as home, home.lock('p'): print(home.scratch, flush=True); input()"
    )
    with holder:
        scratch = Path(holder.stdout.readline().strip())
        for wait in (False, 0.05):
            with pytest.raises(ketl.Busy, match="Another run of p"):
                pipeline().run(wait=wait)
        pipeline(name="other").run()
        assert scratch.is_dir()
        holder.kill()
    pipeline().run()
    assert not list(scratch.parent.iterdir())


def test_processes_can_share_a_home_from_its_first_moment():
    code = (
        "import sys, sqlalchemy; from ketl.state.home import Home\n"
        "print(flush=True); input()\n"
        "with Home() as home:\n"
        "    for n in range(10): home.meta.write('s', {sys.argv[1] + str(n): n, 'all': n})\n"
        "    (home.scratch / 'x').touch()"
    )
    processes = [python(code, name) for name in "abcd"]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    for process in processes:
        process.communicate()
        assert process.returncode == 0
    with Home() as home:
        assert len(home.meta.read("s")) == 41


def test_history_is_bounded_but_keeps_each_tables_last_success(monkeypatch):
    monkeypatch.setattr(history, "KEPT_RUNS", 4)
    flow = pipeline()
    loaded = flow.run().run
    idle = [flow.run().run for _ in range(4)]
    assert [report.run for report in flow.history()] == [loaded, *idle[-2:]]
    put("in/a.csv", "")
    for _ in range(4):
        with pytest.raises(ketl.RunFailed):
            flow.run()
    assert [report.ok for report in flow.history()] == [True, True, False, False]
    monkeypatch.setattr(history, "KEPT_BYTES", 1)
    with pytest.raises(ketl.RunFailed):
        flow.run()
    assert [(r.run == idle[-1], r.ok) for r in flow.history()] == [(True, True), (False, False)]


def test_the_nearest_setting_wins_and_says_where_it_is(monkeypatch):
    assert ketl.meta_store_in_force()[::2] == (ketl.SQLMetaStore, "default")
    assert ketl.data_store_in_force().cls is ketl.LocalDataStore
    put("pyproject.toml", '[tool.ketl]\ndata_store = "ketl.FsspecDataStore"')
    found = ketl.data_store_in_force()
    assert (found.cls, found.origin) == (ketl.FsspecDataStore, "[tool.ketl] in pyproject.toml")
    put("ketl.toml", 'data_store = "ketl:LocalDataStore"\nmeta_store_url = "sqlite:///x.db"')
    assert ketl.data_store_in_force()[::2] == (ketl.LocalDataStore, "ketl.toml")
    monkeypatch.setenv("KETL_META_STORE_URL", "postgresql://me:hunter2@db/x")
    found = ketl.meta_store_in_force()
    assert found.url == "postgresql://me@db/x"
    assert "KETL_META_STORE_URL" in found.url_origin
    assert not Path(".ketl").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('meta_stor = "x"', "Did you mean 'meta_store'"),
        ('meta_store = "nowhere.Store"', "ketl.toml names 'nowhere.Store', which cannot be"),
        ('meta_store = "ketl.LocalDataStore"', "must be a subclass of ketl.MetaStore"),
        ("meta_store = 1", "must be text"),
        ("meta_store = ", "ketl.toml cannot be read as TOML"),
    ],
)
def test_a_wrong_setting_is_explained(text, message):
    put("ketl.toml", text)
    with pytest.raises(ketl.DefinitionError, match=message):
        pipeline().run()


@pytest.mark.parametrize("key", ["../x", "/x", "a/../../x", ""])
def test_a_key_cannot_leave_the_store(key):
    with pytest.raises(ketl.StateError, match="stays inside"):
        ketl.LocalDataStore("store").open(key, "wb")


def test_an_unreachable_index_shows_no_password(monkeypatch):
    monkeypatch.setenv("KETL_META_STORE_URL", f"postgresql://me:hunter2@127.0.0.1:{free_port()}/x")
    with pytest.raises(ketl.KetlError, match="ketl config") as caught:
        pipeline().run()
    assert "hunter2" not in str(caught.value)


@pytest.fixture
def redis_class(monkeypatch):
    shutil.copy(EXAMPLE / "redis_store.py", ".")
    shutil.copy(EXAMPLE / "ketl.toml", ".")
    yield ketl.meta_store_in_force().cls
    del sys.modules["redis_store"]


def test_a_run_on_redis_and_s3(redis_class, redis_url, s3, web, monkeypatch):
    put(
        "bucket.py",
        f"import ketl\nclass Cache(ketl.FsspecDataStore):\n storage_options={s3.options}",
    )
    monkeypatch.setenv("KETL_META_STORE_URL", redis_url)
    monkeypatch.setenv("KETL_DATA_STORE", "bucket.Cache")
    monkeypatch.setenv("KETL_DATA_STORE_URL", s3.url + "cache")
    web.put("a.csv", b"n\n7\n")
    flow = pipeline(web.url.rstrip("/") + "/a.csv")
    assert flow.run().downloads == 1
    assert [s3.get(key) for key in s3.keys()] == [b"n\n7\n"]  # noqa: SIM118
    shutil.rmtree(".ketl")
    shutil.rmtree("out")
    assert flow.run(offline=True).rows == 1
    assert json.loads(Path("out/a.jsonl").read_text()) == {"n": 7}
    assert len(flow.history()) == 2
    assert not Path(".ketl/meta.db").exists()
    del sys.modules["bucket"]


def test_a_users_store_fails_with_a_ketl_error(redis_class, monkeypatch):
    monkeypatch.setenv("KETL_META_STORE_URL", f"redis://127.0.0.1:{free_port()}")
    with pytest.raises(ketl.KetlError, match=r"RedisMetaStore.read\(\) raised ConnectionError"):
        pipeline().history()


class TestRedisMetaStore(testing.MetaStoreContract):
    @pytest.fixture(autouse=True)
    def _store(self, redis_class, redis_url):
        self.make_store = lambda folder: redis_class(redis_url)


class TestSQLMetaStoreOnServers(testing.MetaStoreContract):
    @pytest.fixture(autouse=True, params=["postgres", "mariadb"])
    def _store(self, request):
        url = request.getfixturevalue(request.param).url
        self.make_store = lambda folder: ketl.SQLMetaStore(url)


class TestFsspecDataStore(testing.DataStoreContract):
    @pytest.fixture(autouse=True)
    def _store(self, s3):
        self.make_store = lambda folder: ketl.FsspecDataStore(s3.url + "cache", s3.options)
