import bz2
import gzip
import hashlib
import io
import lzma
import os
import pickle
import random
import sqlite3
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib
from contextlib import closing
from pathlib import Path

import inflate64
import pandas
import pyarrow
import pytest

import ketl
from ketl.extract.archives import ArchiveReader

COMPRESS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
}
ROWS = b"".join(b"%d\n" % n for n in range(3000))


def zipped(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(members, links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
        for name, kind, target in links:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = kind, target
            archive.addfile(info)
    return buffer.getvalue()


def unpack(name, content, **settings):
    Path(name).write_bytes(content)
    files = ketl.Extractor(name, **settings).extract()
    return {file.member: file.local_path.read_bytes() for file in files}


@pytest.mark.parametrize("kind", COMPRESS)
def test_each_compression_whole_and_cut(kind):
    compress = COMPRESS[kind]
    assert unpack(f"a.csv.{kind.upper()}", compress(b"1") + compress(b"2")) == {"a.csv": b"12"}
    for name in (f"a.tar.{kind}", f"a.t{kind}"):
        assert unpack(name, compress(tarred({"./d/a.csv": b"1"}))) == {"d/a.csv": b"1"}
    for content in (compress(ROWS)[:-9], b"plain text, and not packed at all"):
        with pytest.raises(ketl.SourceError, match=rf"a\.csv\.{kind} is damaged"):
            unpack(f"a.csv.{kind}", content)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_each_method_of_zip(method):
    members = {"é.csv": ROWS, "empty.csv": b""}
    assert unpack("a.zip", zipped(members, method)) == members


def test_members_are_chosen_by_glob_and_litter_is_left():
    names = ["a.csv", "b.txt", "d/", "d/c.csv", "__MACOSX/._a.csv", "d/.DS_Store", "~$b.xlsx"]
    content = zipped(dict.fromkeys(names, b""))
    assert list(unpack("a.zip", content)) == ["a.csv", "b.txt", "d/c.csv"]
    assert list(unpack("a.zip", content, members="**/*.csv")) == ["a.csv", "d/c.csv"]
    assert unpack("a.xlsx", content) == {"": content}
    for members in (["a.csv", "gone.csv"], "gone*"):
        with pytest.raises(ketl.SourceError, match=r"no member that matches 'gone.*b\.txt"):
            unpack("a.zip", content, members=members)


def test_nested_archives():
    inner = gzip.compress(tarred({"a.csv": b"1", "b.txt": b"2"}))
    content = zipped({"in.tgz": inner, "c.csv.gz": gzip.compress(b"3")})
    assert unpack("a.zip", content, members="**/*.csv") == {
        "c.csv.gz/c.csv": b"3",
        "in.tgz/a.csv": b"1",
    }
    assert list(unpack("a.zip", content, members="in.tgz")) == ["in.tgz/a.csv", "in.tgz/b.txt"]


def test_no_name_or_link_reaches_outside(tmp_path):
    links = [("link.csv", tarfile.SYMTYPE, "/etc/hostname"), ("same.csv", tarfile.LNKTYPE, "a.csv")]
    outside = tmp_path / "outside.csv"
    members = unpack("a.tar", tarred({"a.csv": b"1", str(outside): b"2"}, links))
    assert members == {"a.csv": b"1", "same.csv": b"1", str(outside)[1:]: b"2"}
    with pytest.raises(ketl.SourceError, match="leads outside"):
        unpack("a.zip", zipped({"../../../outside.csv": b"1"}))
    assert not outside.exists()


def test_an_unchanged_archive_is_not_unpacked_again(web, monkeypatch):
    content = zipped({"a.csv": b"1", "b.csv": b"2"})
    Path("a.zip").write_bytes(content)
    extractor = ketl.Extractor("a.zip", web.put("a.zip", content))
    first = extractor.extract()
    with monkeypatch.context() as patch:
        patch.delattr(ArchiveReader, "unpack")
        assert extractor.extract() == first
    first[0].local_path.unlink()
    web.put("a.zip", zipped({"a.csv": b"1", "b.csv": b"3"}))
    again = extractor.extract()
    assert [file.local_path.read_bytes() for file in again] == [b"1", b"2", b"1", b"3"]
    assert again[:3] == first[:3]


def test_a_republished_archive_reloads_only_what_changed(web):
    read = []

    class Noted(ketl.Transformer):
        version = "1"

        def transform(self, frame, file):
            read.append(file.name)
            return frame

    def run(**members):
        web.put("all.zip", zipped({f"{name}.csv": f"id\n{n}\n" for name, n in members.items()}))
        read.clear()
        loader = ketl.DatabaseLoader("sqlite:///t.db", table="t")
        ketl.Pipeline(ketl.Extractor(web.url) >> Noted() >> loader).run()
        with closing(sqlite3.connect("t.db")) as db:
            return [row[0] for row in db.execute("select id from t order by id")]

    assert run(a=1, b=2, c=3) == [1, 2, 3]
    assert (run(a=1, b=5), read) == ([1, 5], ["b.csv"])


def flagged(content, offset, value):
    """Change a field of the first entry in a zip's directory."""
    at = content.index(b"PK\x01\x02") + offset
    return content[:at] + struct.pack("<H", value) + content[at + 2 :]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.zip", zipped({"a.csv": ROWS})[:-30], "damaged"),
        ("a.zip", zipped({"a.csv": ROWS}, 0).replace(b"2999", b"0000"), "damaged"),
        ("a.zip", flagged(zipped({"a.csv": ROWS}), 8, 1), "encrypted"),
        ("a.zip", flagged(zipped({"a.csv": ROWS}), 10, 98), "cannot be unpacked"),
        ("a.zip", zipped({"a.csv": b"1", "./a.csv": b"2"}), "two different members"),
        ("a.zip", zipped({}), "holds no files"),
        ("a.tar", tarred({"a.csv": b"1", "b.csv": b"2"})[:1024], "damaged"),
        ("a.tar", tarred({"a.csv": ROWS})[:2000], "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_archives(name, content, words):
    with pytest.raises(ketl.SourceError, match=words):
        unpack(name, content)


@pytest.mark.parametrize(
    "limit", [{"max_unpacked_size": 999}, {"max_members": 2}, {"max_nesting": 1}]
)
def test_limits_name_their_setting(limit):
    content = zipped({"a.csv": ROWS, "in.zip": zipped({"b.csv": b"1"})})
    with pytest.raises(ketl.SourceError, match=f"`{next(iter(limit))}`"):
        unpack("a.zip", content, **limit)
    assert len(unpack("a.zip", content)) == 2


def test_bombs_are_refused_by_default_under_a_memory_cap():
    Path("data").mkdir()
    Path("data/a.csv.gz").write_bytes(gzip.compress(bytes(2**24)) * 40)
    header = tarfile.TarInfo("long")
    header.type, header.size = tarfile.GNUTYPE_LONGNAME, 2**32
    Path("data/b.tar").write_bytes(header.tobuf() + bytes(1024))
    code = """
import resource, ketl
resource.setrlimit(resource.RLIMIT_DATA, (200 * 2**20,) * 2)
ketl.Extractor("data").extract()
"""
    env = {**os.environ, "PYTHONPATH": str(Path(ketl.__file__).parent.parent)}
    result = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert "`max_ratio`" in result.stderr and "impossibly large" in result.stderr
    assert sum(path.stat().st_size for path in Path(".ketl").rglob("*")) < 2**20


def test_an_own_unpack():
    class Sections(ketl.Extractor):
        def unpack(self, file):
            for member in super().unpack(file):
                for n, section in enumerate(member.local_path.read_bytes().split(b"--")):
                    yield f"{n}.csv", section

    Path("a.txt.gz").write_bytes(gzip.compress(b"1--2"))
    files = Sections("a.txt.gz").extract()
    assert {f.label: f.local_path.read_text() for f in files} == {
        "a.txt.gz/0.csv": "1",
        "a.txt.gz/1.csv": "2",
    }


@pytest.mark.parametrize("kind", ["gz", "bz2", "xz"])
def test_later_streams_may_be_padded_but_not_damaged(kind):
    first, second = COMPRESS[kind](b"1"), COMPRESS[kind](ROWS)
    padded = first + bytes(2**20 + 4) + second + bytes(4)
    assert unpack(f"a.bin.{kind}", padded) == {"a.bin": b"1" + ROWS}
    for damaged in (b"?" + second[1:], second[:20] + b"???" + second[23:], second[:3]):
        with pytest.raises(ketl.SourceError, match="is damaged"):
            unpack(f"a.bin.{kind}", first + damaged)


def test_deflate64():
    rows = random.Random(0).randbytes(50_000) * 3  # repeats further back than Deflate reaches
    deflater = inflate64.Deflater()
    content = zipped({"a.csv": deflater.deflate(rows) + deflater.flush()}, zipfile.ZIP_STORED)
    directory = content.index(b"PK\x01\x02")

    def described(crc):
        changed = bytearray(flagged(content, 10, 9))
        struct.pack_into("<I", changed, directory + 16, crc)
        struct.pack_into("<I", changed, directory + 24, len(rows))
        return changed

    assert unpack("a.zip", described(zlib.crc32(rows))) == {"a.csv": rows}
    with pytest.raises(ketl.SourceError, match="is damaged"):
        unpack("a.zip", described(0))


def test_notes_for_people_are_taken_only_by_name():
    notes = [
        "README",
        "README.txt",
        "d/Read me.md",
        "boats_readme.pdf",
        "LISEZMOI.txt",
        "LICENSE.txt",
    ]
    data = ["boats.txt", "license.txt", "readme.csv", "spreadme.txt"]
    content = zipped(dict.fromkeys(notes + data, b""))
    assert list(unpack("a.zip", content)) == data
    assert list(unpack("a.zip", content, members=["b*", "README.txt"])) == ["README.txt", data[0]]
    with pytest.raises(ketl.SourceError, match="holds no files but README"):
        unpack("a.zip", zipped({"README": b""}))


def test_gzipped_text_is_read_with_no_copy():
    Path("a.csv.gz").write_bytes(gzip.compress(ROWS))
    for _ in range(2):
        [file] = pickle.loads(pickle.dumps(ketl.Extractor("a.csv.gz").extract()))
        with file.open() as stream:
            assert (stream.read(), file.size) == (ROWS, len(ROWS))
    assert file.sha256 == hashlib.sha256(ROWS).hexdigest()
    assert not list(Path(".ketl").rglob("*.csv"))
    assert file.local_path.read_bytes() == ROWS
    Path("a.csv.gz").write_bytes(gzip.compress(b"other"))
    for use in (file.open, file.check_unchanged):
        with pytest.raises(ketl.SourceError, match="changed while"):
            use()


@pytest.mark.parametrize("by_path", [False, True])
def test_a_hook_that_reads_a_gzip_runs_once(by_path, sqlite):
    class Lines(ketl.Transformer):
        def read(self, file):
            with file.local_path.open("rb") if by_path else file.open() as stream:
                return pandas.read_csv(stream, names=["n"])

    Path("data").mkdir()
    loader = ketl.DatabaseLoader(sqlite.url, table="t")
    run = ketl.Pipeline(ketl.Extractor("data") >> Lines() >> loader).run
    for name in "ab":
        Path(f"data/{name}.txt.gz").write_bytes(gzip.compress(b"1\n2\n"))
        assert (run().rows, run().rows) == (2, 0)
