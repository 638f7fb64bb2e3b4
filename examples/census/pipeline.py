"""Keep a database in step with the US Census Bureau's Business Dynamics Statistics."""

import os

import ketl

BUREAU = "https://www2.census.gov/programs-surveys/bds/tables/time-series/2023/"
URL = os.environ.get("CENSUS_URL") or BUREAU
DATABASE = os.environ.get("CENSUS_DB") or "sqlite:///census.db"
TABLES = os.environ.get("CENSUS_TABLES", "").replace(",", " ").split()
PARQUET = os.environ.get("CENSUS_PARQUET")

# Counties, metro areas and industry codes: crossed with anything, they run to millions of rows.
HUGE = {"cty", "msa", "vcn3", "vcn4"}
FLAGS = ["D", "S", "X", "N", "(D)", "(S)", "(X)", "."]


class Release(ketl.Source):
    """The US tables on one release's index page, such as bds2023_sec_fa.csv."""

    url = URL
    # The table bds_st is in bds2023_st.csv, or bds2022_st.csv, and so on.
    glob = [table.replace("bds", "bds????") + ".csv" for table in TABLES or ["*"]]
    pattern = r"^bds(?P<release>\d{4})(?P<codes>(?:_[a-z0-9]+)*)\.csv$"


class BusinessDynamics(ketl.API):
    sources = [Release()]
    rate_limit = 5


class Tables(ketl.Extractor):
    """Tables with a given number of dimensions: the small ones, unless others are asked for."""

    ways: tuple[int, ...] = ()

    def select(self, remote):
        # A county's code includes its state's, so the two are one dimension.
        codes = remote.meta["codes"].replace("st_cty", "cty").split("_")[1:]
        small = len(codes) < 2 or (len(codes) == 2 and HUGE.isdisjoint(codes))
        return len(codes) in self.ways and (small or bool(TABLES))


class Measures(ketl.CSVTransformer):
    """Dimensions stay text. Each measure becomes a number, and a flag for why it is missing."""

    dtypes = "string"
    streaming = True

    def transform(self, frame, file):
        measures = frame.loc[:, "firms":]
        flagged = measures.isin(FLAGS)
        numbers = measures.mask(flagged).astype(
            {name: "double[pyarrow]" if "rate" in name else "int64[pyarrow]" for name in measures}
        )
        flags = measures.where(flagged).apply(lambda cells: cells.str.strip("()"))
        dimensions = frame.drop(columns=measures.columns).astype({"year": "int64[pyarrow]"})
        return dimensions.join([numbers, flags.add_suffix("_flag")])


api = BusinessDynamics()
extractors = [
    Tables(api, name="one-way", ways=(0, 1)),
    Tables(api, name="two-way", ways=(2,)),
    Tables(api, name="three-way", ways=(3,)),
    Tables(api, name="four-way", ways=(4,)),
]

# Each release revises the whole history, so the previous one's rows must go.
loaders = [ketl.DatabaseLoader(DATABASE, table="bds{codes}", on_missing="delete")]
if PARQUET:
    loaders.append(ketl.ParquetLoader(PARQUET, path="bds{codes}.parquet", on_missing="delete"))

# The name says whose rows these are, so that they stay its own if this file is moved.
pipeline = ketl.Pipeline(extractors >> Measures() >> loaders, name="census")

if __name__ == "__main__":
    pipeline.run()
