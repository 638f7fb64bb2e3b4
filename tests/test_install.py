"""Installed outside the checkout, ketl runs a user's own package."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.needs import ROOT, absent

PACKAGE = """
import json
from pathlib import Path

import ketl


class Sales(ketl.Source):
    url = "data/"

    def files(self):
        yield ketl.RemoteFile("sales.csv", meta={"shop": "north"})
        yield ketl.RemoteFile("draft.csv")


class Shops(ketl.API):
    def discover(self):
        yield Sales()


class Final(ketl.Extractor):
    def select(self, remote):
        return remote.name != "draft.csv"


class Scale(ketl.Transformer):
    by: int = 1

    def transform(self, frame, file):
        return frame.assign(amount=frame["amount"] * self.by, shop=file.meta["shop"])


class Dump(ketl.Loader):
    def load(self, frame, file):
        found = {"ketl": ketl.__file__, "rows": frame[["code", "amount", "shop"]].values.tolist()}
        Path("dump.json").write_text(json.dumps(found))


pipeline = ketl.Pipeline(
    Final(Shops())
    >> Scale(by=2)
    >> [Dump(), ketl.DatabaseLoader("sqlite:///test.db", table="sales")]
)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """The working tree's package, as a clone would have it."""
    folder = tmp_path_factory.mktemp("copy")
    shutil.copytree(ROOT / "ketl", folder / "ketl", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def wheel(copy, workdir):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", workdir, copy)
    return next(workdir.glob("ketl-*.whl"))


def git_url(copy, workdir):
    if not shutil.which("git"):
        absent("git is not installed")
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*who, "commit", "-m", "Test"]):
        run("git", *command, cwd=copy, env=env)
    return f"git+{copy.as_uri()}"


@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_a_users_package_subclasses_the_five_classes(requirement, copy, workdir, sqlite):
    # It borrows the dependencies, so nothing is downloaded. Their folder's .pth files are not
    # read, so the checkout stays out of sight.
    venv.create(workdir / "env", symlinks=True)
    python, command = workdir / "env/bin/python", workdir / "env/bin/ketl"
    (packages,) = workdir.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    options = [*offline, "--ignore-installed", "--no-compile", "--no-cache-dir"]
    run(python, "-m", "pip", "install", *options, requirement(copy, workdir))

    (packages / "shop").mkdir()
    (packages / "shop/__init__.py").touch()
    (packages / "shop/etl.py").write_text(PACKAGE)
    (workdir / "data").mkdir()
    (workdir / "data/sales.csv").write_text("Code,Amount\n007,21\n")
    run(command, "run", "shop.etl:pipeline")

    assert sqlite.table("sales") == [{"code": "007", "amount": 42, "shop": "north"}]
    dump = json.loads((workdir / "dump.json").read_text())
    assert dump["rows"] == [["007", 42, "north"]]
    assert Path(dump["ketl"]).resolve().is_relative_to(packages.resolve())
    # Templates and py.typed are installed along with the code.
    assert files(packages / "ketl") == files(copy / "ketl")


def files(folder):
    found = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    return {path for path in found if "__pycache__" not in path.parts}
