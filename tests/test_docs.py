"""The manual's code runs, its links lead somewhere, and it has every setting and hook."""

import importlib.util
import inspect
import re
import sys
import textwrap
from urllib.parse import unquote

import pytest

import ketl
from ketl.settings import setting_names
from tests.support.needs import ROOT

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [*MANUAL, *sorted(ROOT.glob("examples/*/README.md"))]
PAGES += [ROOT / "benchmarks/README.md", ROOT / "CHANGELOG.md"]
# ketl builds these and hands them to users. The manual names only the members that are of use.
RECORDS = {"CachedFile", "Ledger"}
# 0.1.0 documented these, so they stay, though no program should need them.
RELEASED_INTERNALS = ["content", "stamp", "check_unchanged"]
FENCE = re.compile(r"^( *)(`{3,})(\w*).*\n((?:.*\n)*?)\1\2$", re.MULTILINE)
SALES = """\
id,region,amount,day
1,North,120.5,2024-01-05
2,South,75.25,2024-01-09
3,North,310,2024-02-14
"""


def label(page):
    return page.relative_to(ROOT).as_posix()


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def code(page):
    """A page's Python blocks as one module, each line under the number that it has in the page."""
    text, lines = page.read_text(encoding="utf-8"), []
    for block in FENCE.finditer(text):
        if block[3] == "python":
            lines += [""] * (text.count("\n", 0, block.start(4)) - len(lines))
            lines += textwrap.dedent(block[4]).splitlines()
    return "".join(f"{line}\n" for line in lines)


@pytest.mark.parametrize("page", [page for page in MANUAL if code(page)], ids=label)
def test_the_python_blocks_run(page, workdir, monkeypatch):
    (workdir / "data").mkdir()
    (workdir / "data/sales.csv").write_text(SALES)
    for name in re.findall(r"""environ\[["'](\w+)["']\]""", code(page)):
        monkeypatch.setenv(name, "sqlite:///docs.db" if "URL" in name else "made-up-secret")
    script = workdir / f"docs_{page.stem.replace('-', '_')}.py"
    script.write_text(code(page), encoding="utf-8")

    # Imported, as `ketl run` would: a pipeline is built, and contacts no source.
    spec = importlib.util.spec_from_file_location(script.stem, script)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, script.stem, module)
    spec.loader.exec_module(module)

    for name, test in list(vars(module).items()):
        if name.startswith("test_") and callable(test) and not inspect.signature(test).parameters:
            test()


def anchors(page):
    headings = re.findall(r"^#+ +(.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_relative_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`]+`", "", prose(page))):
        if re.match(r"[a-z]+:", link):
            continue
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (
            anchor and target.suffix == ".md" and anchor not in anchors(target)
        ):
            broken.append(link)
    assert not broken


def test_the_readme_links_to_every_page():
    readme = prose(ROOT / "README.md")
    assert [label(page) for page in MANUAL[1:] if f"({label(page)}" not in readme] == []


def members(cls):
    """The settings, hooks and other public members that ketl gives a class."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("ketl.")]
    names = {name for base in ours for name in [*vars(base), *inspect.get_annotations(base)]}
    if hasattr(cls, "_secret_settings"):
        names |= set(setting_names(cls))
    elif cls.__init__ is not object.__init__ and inspect.isfunction(cls.__init__):
        parameters = inspect.signature(cls).parameters.values()
        names |= {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    return {name for name in names if not name.startswith("_")}


def test_every_setting_and_hook_is_in_the_manual():
    spans = [span for page in MANUAL for span in re.findall(r"`([^`]+)`", prose(page))]
    mentioned = set(re.findall(r"\w+", " ".join(spans)))
    assert "Pipeline" in ketl.__all__

    missing = [name for name in ketl.__all__ if name not in mentioned]
    for name in set(ketl.__all__) - RECORDS:
        if inspect.isclass(cls := getattr(ketl, name)):
            missing += [f"{name}.{member}" for member in members(cls) - mentioned]
    assert not missing, "No page has these in backticks: " + ", ".join(sorted(missing))


def test_the_members_of_a_file_in_the_manual_exist_and_so_do_the_released_ones():
    table = prose(ROOT / "docs/extracting.md").partition("## Files")[2].partition("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| (`.+?) \|", table, re.MULTILINE))
    documented = set(re.findall(r"`(\w+)", first_cells))
    assert {"name", "meta", "open", "identity"} <= documented
    assert documented | set(RELEASED_INTERNALS) <= members(ketl.CachedFile)
