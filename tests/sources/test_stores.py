"""One contract for every place where files live, and then what is particular to each."""

import asyncio
import gzip
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ketl
from ketl.stores import open_filesystem
from tests.support.needs import ROOT
from tests.support.servers.stores import AZURE_KEY, PASSWORD, USER

BUCKETS = ["s3", "gcs", "azure"]
SERVERS = ["ftp", "ftps", "sftp", "dbfs"]
ODD = ["a[1].csv", "a1.csv", "a#b?c.csv", "a?b=1.csv", "50%25 +x.csv", "é ü/日本.csv", "-l x.csv"]


class Local:
    options = {}

    def __init__(self, folder):
        self.folder, self.url = folder, f"{folder}/"
        folder.mkdir(exist_ok=True)

    def put(self, key, content):
        (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / key).write_text(content)

    def delete(self, key):
        (self.folder / key).unlink()

    def cut(self):
        shutil.rmtree(self.folder)


@pytest.fixture
def local(tmp_path):
    return Local(tmp_path / "in")


@pytest.fixture
def http(web):
    place = Local(web.folder)
    place.url, place.cut = web.url, web.stop
    return place


@pytest.fixture
def place(request):
    return request.getfixturevalue(request.param)


def on(*kinds):
    return pytest.mark.parametrize("place", kinds, indirect=True)


everywhere = on("local", "http", *BUCKETS, *SERVERS)


@pytest.fixture
def impatient(monkeypatch):
    """The clients wait between their retries for a hundredth of the time."""
    pause, wait = time.sleep, asyncio.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: pause(seconds / 100))
    monkeypatch.setattr(asyncio, "sleep", lambda seconds, *a: wait(seconds / 100, *a))


def source(place, below="", **settings):
    return ketl.Source(url=place.url + below, storage_options=place.options, **settings)


def contents(place, below="", **settings):
    files = ketl.Extractor(source(place, below, **settings)).extract()
    return {file.path: file.local_path.read_text() for file in files}


def pipeline(place, sqlite, **settings):
    api = ketl.API(sources=[source(place, **settings)], retries=0)
    loader = ketl.DatabaseLoader(sqlite.url, table="t", on_missing="delete")
    return ketl.Pipeline(ketl.Extractor(api) >> ketl.Transformer() >> loader)


def values(sqlite):
    return sorted(row["n"] for row in sqlite.table("t"))


def age(place, seconds=60):
    """Make the files old enough for their times to be trusted."""
    for path in getattr(place, "folder", Path("nowhere")).rglob("*"):
        os.utime(path, (time.time() - seconds,) * 2)


def failure(url, options, **settings):
    with pytest.raises(ketl.KetlError) as caught:
        ketl.Extractor(ketl.Source(url=url, storage_options=options, **settings)).extract()
    return "".join(traceback.format_exception(caught.value))


@everywhere
def test_a_table_follows_files_that_come_change_and_vanish(place, sqlite):
    place.put("a.csv", "n\n1\n")
    place.put("deep/b.csv", "n\n2\n")
    run = pipeline(place, sqlite).run
    assert run().rows == 2
    assert run().rows == 0
    place.put("a.csv", "n\n3\n")  # the same size, and mostly in the same second
    place.put("deep/b.csv", "n\n2\n44\n")
    place.put("c.csv", "n\n5\n")
    run()
    assert values(sqlite) == [2, 3, 5, 44]
    place.delete("deep/b.csv")
    assert run().rows == 0
    assert values(sqlite) == [3, 5]


@everywhere
def test_globs_mean_the_same(place):
    paths = ["data.csv", "data.CSV", "my/path/data.csv", "my/path/data.txt", "my/path/x/y.txt"]
    for path in [*paths, "my/pathway.txt"]:
        place.put(path, "x")
    for glob, expected in {
        "my/path/*.txt": ["my/path/data.txt"],
        "**/*.csv": ["data.csv", "my/path/data.csv"],
        "*/**": [*paths[2:], "my/pathway.txt"],
        "m*/path/d?ta.[ct]*": paths[2:4],
        "none/such/*": [],
    }.items():
        assert sorted(remote.path for remote in source(place, glob=glob).files()) == expected
    assert list(contents(place, "my/path/", glob="*.csv")) == ["data.csv"]


@everywhere
def test_odd_names_are_taken_literally(place):
    for name in ODD:
        place.put(f"in/{name}", name)
    assert contents(place, "in/") == {name: name for name in ODD}
    assert contents(place, "in/", paths=ODD[:3]) == {name: name for name in ODD[:3]}


@on("local", "http", *BUCKETS, "ftp", "sftp", "dbfs")
def test_more_than_a_page_of_objects(place):
    names = [f"many/{n}.csv" for n in range(1001)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(place.put, names, names))
    assert sorted(remote.path for remote in source(place).files()) == sorted(names)
    assert contents(place, pattern=r"/999\.csv") == {"many/999.csv": "many/999.csv"}


@everywhere
def test_a_dead_connection_fails_and_costs_no_rows(place, sqlite, impatient):
    place.put("a.csv", "n\n1\n")
    run = pipeline(place, sqlite, allow_empty=True).run
    run()
    place.cut()
    with pytest.raises(ketl.RunFailed):
        run()
    assert values(sqlite) == [1]


@on(*BUCKETS, *SERVERS)
def test_an_unchanged_file_is_not_fetched_again(place):
    for name in ("a.csv", "b.csv"):
        place.put(name, "n\n1\n")
    age(place)
    for _ in range(2):
        contents(place)
    assert sorted(place.downloads) == ["a.csv", "b.csv"]
    assert not [url for method, url in place.requests[-1:] if ".csv" in url]
    assert contents(place, paths=["a.csv"]) == {"a.csv": "n\n1\n"}
    assert len(place.downloads) == 2


@on(*BUCKETS, *SERVERS)
def test_a_url_may_name_one_file_or_a_folder_without_a_slash(place):
    place.put("in/a.csv", "one")
    place.put("in/a.csv.bak", "other")
    place.put("inner/b.csv", "other")
    assert contents(place, "in/a.csv") == {"a.csv": "one"}
    assert list(contents(place, "in")) == ["a.csv", "a.csv.bak"]


@on(*BUCKETS, *SERVERS)
def test_a_missing_bucket_or_folder_fails(place):
    url = place.url.replace(place.name, "missing")
    assert "does not exist" in failure(url, place.options, glob="x/*.csv", allow_empty=True)
    assert "gone.csv" in failure(place.url, place.options, paths=["gone.csv"])


@on(*BUCKETS)
def test_listing_starts_at_the_narrowest_prefix(place):
    place.put("in/2020/sales_1.csv", "x")
    assert list(contents(place, "in/", glob="2020/sales_*.csv")) == ["2020/sales_1.csv"]
    lists = [url.replace("%2F", "/") for _, url in place.requests if "prefix=" in url]
    assert len(lists) == 1
    assert "prefix=in/2020/sales_" in lists[0]


@on("s3", "ftp")
def test_markers_outside_the_glob_are_seen(place):
    for name in ("x/sales_1.csv", "x/_SUCCESS", "y/sales_2.csv"):
        place.put(name, "x")
    assert list(contents(place, glob="*/sales_*.csv", marker="_SUCCESS")) == ["x/sales_1.csv"]
    assert list(contents(place, glob="x/sales_*.csv", marker="_SUCCESS")) == ["x/sales_1.csv"]


@on("ftp", "sftp")
def test_a_rewrite_in_the_same_second_is_not_missed(place):
    second = time.time() + 1
    for content in ("one", "two"):
        place.put("a.csv", content)
        os.utime(place.folder / "a.csv", (second, second))
        assert contents(place) == {"a.csv": content}


@on("s3", "azure", "ftp", "sftp")
def test_a_file_that_changes_after_the_listing_is_known_by_what_was_fetched(place):
    class Meddling(ketl.Extractor):
        def select(self, remote):
            place.put("a.csv", "newer")
            return True

    place.put("a.csv", "old")
    age(place)
    [file] = Meddling(source(place)).extract()
    assert file.local_path.read_text() == "newer"
    place.put("a.csv", "old")
    age(place)
    assert contents(place) == {"a.csv": "old"}


@on("ftp", "sftp")
def test_a_connection_that_drops_is_made_again(place):
    class Dropping(ketl.Extractor):
        def select(self, remote):
            place.relay.drop()
            return True

    place.put("a.csv", "whole")
    [file] = Dropping(source(place)).extract()
    assert file.local_path.read_text() == "whole"


@on(*BUCKETS, "ftp", "ftps", "sftp")
def test_filesystems_write_and_never_read_a_stale_size(place, tmp_path):
    fs, root = open_filesystem(place.url, place.options)
    for content in (b"short", b"a good deal longer"):
        (tmp_path / "out").write_bytes(content)
        fs.put_file(str(tmp_path / "out"), f"{root}/x/a#[1]?.csv")
        assert [info["size"] for info in fs.ls(f"{root}/x", detail=True)] == [len(content)]
        with fs.open(f"{root}/x/a#[1]?.csv") as stream:
            assert stream.read() == content
    fs.rm_file(f"{root}/x/a#[1]?.csv")
    assert place.keys() == []


def test_s3_takes_the_usual_credential_chain_a_region_and_public_buckets(s3, monkeypatch):
    s3.client.put_object(Bucket=s3.name, Key="a?versionId=1", Body=b"x", ACL="public-read")
    s3.put("folder/", "")
    s3.options = {"anon": True, "endpoint_url": s3.endpoint}
    assert contents(s3) == {"a?versionId=1": "x"}
    assert b"Authorization" not in s3.relay.sent
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "from-the-environment")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-secret")
    s3.options = {"region": "eu-west-2", "endpoint_url": s3.endpoint}
    assert contents(s3) == {"a?versionId=1": "x"}
    assert b"from-the-environment/" in s3.relay.sent
    assert b"/eu-west-2/s3/" in s3.relay.sent


def test_an_ftp_server_without_mlsd(ftp):
    ftp.server.unknown.add("MLSD")
    for name in ODD:
        ftp.put(name, name)
    age(ftp)
    for _ in range(2):
        assert contents(ftp) == {name: name for name in ODD}
    assert len(ftp.downloads) == len(ODD)


@pytest.mark.parametrize("glob", ["**", "closed/*", "closed/below/*"])
def test_a_forbidden_ftp_folder_is_not_an_empty_one(ftp, glob):
    ftp.put("closed/below/a.csv", "x")
    ftp.server.authorizer.override_perm(USER, str(ftp.folder / "closed"), "", recursive=True)
    assert "cannot be listed" in failure(ftp.url, {}, glob=glob, allow_empty=True)


@on("ftps", "dbfs")
def test_certificates_are_verified(place):
    del place.options["ca_file"]
    assert "`ca_file`" in failure(place.url, place.options)
    assert PASSWORD.encode() not in place.relay.sent


@on("ftps", "sftp", "dbfs")
def test_files_in_the_options_may_start_at_home_and_must_exist(place, monkeypatch):
    name = "ca_file" if "ca_file" in place.options else "known_hosts"
    monkeypatch.setenv("HOME", str(Path(place.options[name]).parent))
    place.put("a.csv", "x")
    options = place.options | {name: f"~/{Path(place.options[name]).name}"}
    assert ketl.Extractor(ketl.Source(url=place.url, storage_options=options)).extract()
    assert f"`{name}` in `storage_options` names no" in failure(place.url, options | {name: "no"})


def test_implicit_ftps(ftps, monkeypatch):
    monkeypatch.setattr(ftps.server, "implicit", True)
    ftps.put("a.csv", "x")
    ftps.options["tls"] = "implicit"
    assert contents(ftps) == {"a.csv": "x"}
    assert "not trusted" in failure(ftps.url, {"tls": "implicit"})


def test_a_server_that_allows_one_connection(ftp, monkeypatch):
    monkeypatch.setattr(ftp.server.itself, "max_cons_per_ip", 1)
    expected = {f"{n}.csv": str(n) for n in range(20)}
    for name, content in expected.items():
        ftp.put(name, content)
    assert contents(ftp) == expected


@on("s3", "ftp")
def test_a_store_that_dies_after_its_listing_fails_each_file(place, impatient):
    class Cutting(ketl.Extractor):
        def select(self, remote):
            place.cut()
            return True

    for n in range(30):
        place.put(f"{n}.csv", "x")
    with pytest.raises(ketl.SourceError, match="30 files"):
        Cutting(source(place), concurrency=2).extract()


def test_azure_urls_may_name_the_account(azure):
    azure.put("in/a.csv", "x")
    azure.url = f"abfss://{azure.name}@account.dfs.core.windows.net/"
    assert contents(azure, "in/") == {"a.csv": "x"}


def test_sftp_with_a_key_and_links(sftp, tmp_path):
    sftp.put("a.csv", "x")
    (sftp.folder / "link.csv").symlink_to("a.csv")
    (sftp.folder / "loop").symlink_to(".")
    sftp.server.client_key.write_private_key(tmp_path / "key")
    sftp.url = f"sftp://{USER}@{sftp.url.rpartition('@')[2]}"
    sftp.options["key_filename"] = str(tmp_path / "key")
    assert contents(sftp) == {"a.csv": "x", "link.csv": "x"}


def test_a_certificate_must_name_the_host(ftps):
    assert "not trusted" in failure(ftps.url.replace("127.0.0.1", "localhost"), ftps.options)


def test_unknown_and_changed_host_keys_are_refused(sftp):
    import asyncssh

    known = Path(sftp.options["known_hosts"])
    other = asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode()
    for content in (f"{known.read_text().split()[0]} {other}", ""):
        known.write_text(content)
        assert "host key is not trusted" in failure(sftp.url, sftp.options)


def test_dbfs_reads_a_file_larger_than_one_call_may(dbfs):
    dbfs.put("big.csv", content := "".join(map(str, range(400_000))))
    assert contents(dbfs) == {"big.csv": content}


@on("azure", "ftp", "sftp", "dbfs")
def test_secrets_are_neither_stored_nor_shown(place, sqlite, tmp_path, impatient):
    place.put("a.csv", "n\n1\n")
    pipeline(place, sqlite).run()
    contents(place, "a.csv")
    place.cut()
    shown = repr(source(place)) + failure(place.url, place.options)
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for secret in ("s3cret", AZURE_KEY):
        assert secret not in shown
        assert secret.encode() not in stored


def test_a_new_password_reloads_nothing_and_a_wrong_one_is_sent_once(ftp, sqlite):
    ftp.put("a.csv", "n\n1\n")
    pipeline(ftp, sqlite).run()
    ftp.url = f"ftp://{USER}@{ftp.url.rpartition('@')[2]}"
    ftp.options = {"password": PASSWORD}
    assert pipeline(ftp, sqlite).run().rows == 0
    assert "530" in failure(ftp.url, {"password": "mistaken"}, paths=["a.csv", "b.csv"])
    assert ftp.relay.sent.count(b"PASS mistaken") == 1


def test_other_fsspec_schemes_are_read_again_each_time(tmp_path):
    fs, root = open_filesystem(f"memory://{tmp_path.name}")
    for content in (b"one", b"two"):
        fs.pipe_file(f"{root}/x/a.csv", content)
        [file] = ketl.Extractor(f"memory://{tmp_path.name}/").extract()
        assert (file.path, file.local_path.read_bytes()) == ("x/a.csv", content)


@pytest.mark.parametrize(
    ("url", "driver", "extra"),
    [
        ("s3://b/", "s3fs", "s3"),
        ("gs://b/", "gcsfs", "gcs"),
        ("az://b/", "adlfs", "azure"),
        ("sftp://127.0.0.1/", "paramiko", "sftp"),
    ],
)
def test_a_missing_driver_names_its_extra(monkeypatch, url, driver, extra):
    monkeypatch.setitem(sys.modules, driver, None)
    assert f".[{extra}]" in failure(url, {})


def test_bad_urls_are_explained():
    assert "ketl's own schemes" in failure("s4://bucket/", {})
    assert "`instance`" in failure("dbfs:///x/", {})
    password = "hunter2"
    shown = failure(f"s3://id:{password}@bucket/", {})
    assert "storage_options" in shown
    assert password not in shown


def test_a_folder_that_vsftpd_cannot_read_keeps_its_rows(vsftpd, sqlite):
    place = Local(vsftpd.folder)
    place.url = vsftpd.url
    place.put("a.csv", "n\n1\n")
    place.put("locked/b.csv", "n\n2\n")
    run = pipeline(place, sqlite).run
    run()
    (vsftpd.folder / "locked").chmod(0o311)
    with pytest.raises(ketl.RunFailed, match="locked cannot be entered"):
        run()
    assert values(sqlite) == [1, 2]


def test_known_hosts_may_have_markers_and_bad_lines(sftp):
    sftp.put("a.csv", "x")
    known, key = Path(sftp.options["known_hosts"]), sftp.server.public_key
    line = known.read_text()
    known.write_text(f"# note\n@cert-authority *.example.com {key}cut ssh-rsa AAA\n\n{line}")
    assert contents(sftp) == {"a.csv": "x"}
    for content in (f"{line}@revoked * {key}", f"@cert-authority {line}"):
        known.write_text(content)
        assert "host key is not trusted" in failure(sftp.url, sftp.options)


@on(*BUCKETS)
def test_objects_stored_with_a_gzip_encoding(place):
    for name in ("a.csv", "b.csv.gz"):
        place.put_gzipped(name, gzip.compress(b"n\n1\n"))
    assert contents(place) == {"a.csv": "n\n1\n", "b.csv.gz": "n\n1\n"}


@pytest.mark.parametrize("scheme", ["ftp", "ftps", "sftp"])
def test_a_server_that_accepts_and_stays_silent(scheme):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"{scheme}://me:pw@127.0.0.1:{silent.getsockname()[1]}/in/"
        assert "cannot be listed" in failure(url, {"timeout": 0.2})


def test_a_silent_gcs_is_tried_three_times(monkeypatch):
    monkeypatch.setattr("ketl.stores.gcs._SILENCE", 0.05)
    monkeypatch.setattr("gcsfs.retry.min", lambda *waits: 0, raising=False)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        options = {"token": "anon", "endpoint_url": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        assert "cannot be listed" in failure("gs://bucket/in/", options)
        silent.setblocking(False)
        for _ in range(3):
            silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_a_store_is_one_module_and_an_entry_point(tmp_path):
    section = (ROOT / "docs/plugins.md").read_text().partition("## A store")[2]
    (info := Path("site/ketl_shelf-1.dist-info")).mkdir(parents=True)
    (info / "METADATA").write_text("Name: ketl-shelf\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[ketl.stores]\nshelf = ketl_shelf:Shelf\n")
    Path("site/ketl_shelf.py").write_text(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1])
    Local(tmp_path / "in").put("deep/a.csv", "x")
    code = f"import ketl; print(ketl.Extractor('shelf://{tmp_path}/in/').extract()[0].path)"
    env = os.environ | {"PYTHONPATH": os.pathsep.join(["site", str(ROOT)])}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.stdout == "deep/a.csv\n", done.stderr
