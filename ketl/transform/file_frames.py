"""What `combine` is given."""

from collections.abc import Sequence
from typing import overload

import pandas as pd

from ketl.files import CachedFile
from ketl.frames import to_frame
from ketl.globs import natural
from ketl.rows import Rows
from ketl.settings import suggest
from ketl.transform.inputs import tables_of


class Frames(Sequence[pd.DataFrame]):
    """One frame for each file, in natural order of paths. A path or a file's name picks one."""

    def __init__(self, files: Sequence[CachedFile], rows: Sequence[Rows]) -> None:
        order = sorted(range(len(files)), key=lambda i: (natural(files[i].label), files[i].source))
        self.files = [files[place] for place in order]
        self._rows = [rows[place] for place in order]
        self._frames: dict[int, pd.DataFrame] = {}

    def __len__(self) -> int:
        return len(self.files)

    @overload
    def __getitem__(self, key: int | str) -> pd.DataFrame: ...
    @overload
    def __getitem__(self, key: slice) -> list[pd.DataFrame]: ...
    def __getitem__(self, key: int | str | slice) -> pd.DataFrame | list[pd.DataFrame]:
        if isinstance(key, slice):
            return [self[place] for place in range(len(self))[key]]
        place = self._place(key) if isinstance(key, str) else range(len(self))[key]
        if place not in self._frames:
            self._frames[place] = to_frame(next(tables_of(self._rows[place], streaming=False)))
        return self._frames[place]

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and bool(self._places(key))

    def _places(self, key: str) -> list[int]:
        exact = [place for place, file in enumerate(self.files) if file.label == key]
        named = (p for p, f in enumerate(self.files) if key in (f.path, f.member or f.path, f.name))
        return exact or list(named)

    def _place(self, key: str) -> int:
        places = self._places(key)
        if not places:
            raise KeyError(f"No file is called {key!r}. {suggest(key, self.keys())}")
        if len(places) > 1:
            urls = ", ".join(self.files[place].url for place in places[:5])
            raise KeyError(f"Several files are called {key!r}: {urls}. Use the whole path.")
        return places[0]

    def keys(self) -> list[str]:
        return [file.label for file in self.files]

    def values(self) -> list[pd.DataFrame]:
        return list(self)

    def items(self) -> list[tuple[str, pd.DataFrame]]:
        return list(zip(self.keys(), self, strict=True))
