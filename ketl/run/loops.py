"""Refuses a route that would take its own outputs for inputs on the next run."""

import os
from dataclasses import replace

from ketl.errors import DefinitionError
from ketl.extract.listing import Listing
from ketl.files import CachedFile, RemoteFile
from ketl.load.files.loaders import FileLoader
from ketl.run.routes import Route
from ketl.settings import label_of
from ketl.sources.local import local_path


def refuse_loop(route: Route, listing: Listing, file: CachedFile) -> None:
    loader = route.loader
    if not isinstance(loader, FileLoader):
        return
    folder = (local_path(os.fspath(loader.url)) or loader._place) + "/"
    origin = listing.origin.rstrip("/") + "/"
    if not (folder.startswith(origin) or origin.startswith(folder)):
        return
    output = folder + loader._layout.output(file)
    path = output.removeprefix(origin)
    again = replace(file, path=path, member="")
    if path != output and listing.selects(RemoteFile(path), "") and route.takes(again):
        raise DefinitionError(
            f"{label_of(loader)} would write {path} into its source {listing.url}, and read it "
            "back on the next run. Write elsewhere, or set the source's `glob` or `exclude`."
        )
