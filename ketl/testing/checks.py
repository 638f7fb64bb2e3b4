"""What the contracts share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest import MonkeyPatch

ODD_NAMES = ("with space.csv", "a[1].csv", "a1.csv", "50%25 #1+.csv", "zürich/東京.csv")


def expect(rule: str, found: object, expected: object) -> None:
    # pytest explains only the asserts in test files, so this one explains itself.
    if found != expected:
        raise AssertionError(f"{rule}\n  expected: {expected!r:.500}\n  found:    {found!r:.500}")


def isolate(tmp_path: Path, monkeypatch: MonkeyPatch) -> Path:
    """Keep a test away from the project's own state. Returns the hooks' folder."""
    for name in ("META_STORE", "META_STORE_URL", "DATA_STORE", "DATA_STORE_URL"):
        monkeypatch.delenv(f"KETL_{name}", raising=False)
    monkeypatch.setenv("KETL_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    return tmp_path / "folder"
