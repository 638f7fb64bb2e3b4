"""Where ketl's own folder is, and what it holds."""

import os
from pathlib import Path

# A folder with a higher number was written by a newer ketl, and is refused.
HOME_FORMAT = 1

FORMAT_FILE = "format"
META_FILE = "meta.db"
CACHE_FOLDER = "cache"
LOCK_FOLDER = "locks"
SCRATCH_FOLDER = "scratch"


def home_folder() -> Path:
    return Path(os.environ.get("KETL_HOME") or ".ketl").expanduser().absolute()
