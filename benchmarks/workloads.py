"""What is loaded, and by whom and where unless the command line says otherwise."""

from dataclasses import dataclass

from benchmarks.contestants import CONTESTANTS, DATABASES


@dataclass(frozen=True)
class Workload:
    shape: str
    rows: int
    files: int
    databases: tuple = DATABASES
    contestants: tuple = ("ketl", "own")
    # Too long to repeat by default.
    once: bool = False

    def size(self, scale):
        """The rows and files at a scale. Where the files are many, they scale as well."""
        files = max(round(self.files * scale), 1) if self.files > 1000 else self.files
        return max(round(self.rows * scale), files), files

    def describe(self, scale):
        rows, files = self.size(scale)
        shape = {"census": "Census-shaped", "text": "text-heavy"}[self.shape]
        return f"{rows:,} {shape} rows in {files:,} file{'s' * (files > 1)}"


# In the order of running: those that most targets rest on come first.
WORKLOADS = {
    "census": Workload("census", 1_000_000, 8, contestants=tuple(CONTESTANTS)),
    "small": Workload("census", 1_000_000, 10_000, ("sqlite", "postgres"), ("ketl",)),
    "http": Workload("census", 20_000, 200, ("sqlite",), ("ketl",)),
    "changed": Workload("census", 10_000_000, 100, ("sqlite", "postgres"), ("ketl",), once=True),
    "census10": Workload("census", 10_000_000, 8, ("sqlite", "postgres"), ("ketl",), once=True),
    "single": Workload("census", 1_000_000, 1),
    "text": Workload("text", 300_000, 8),
    "single10": Workload("census", 10_000_000, 1, ("sqlite",), ("ketl",), once=True),
    "text10": Workload("text", 3_000_000, 8, ("sqlite",), ("ketl",), once=True),
}
# These run once by default, and the pairs, which take minutes, only when asked for.
SLOW = {"dlt", "dlt-adbc", "pandas"}
SLOWEST = {("dlt", "mariadb"), ("pandas", "postgres"), ("pandas", "mariadb")}
