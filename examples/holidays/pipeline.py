"""One JSON file of UK bank holidays holds three datasets, and each gets a table."""

import os

import ketl

URL = os.environ.get("HOLIDAYS_URL") or "https://www.gov.uk/"
DATABASE = os.environ.get("HOLIDAYS_DB") or "sqlite:///holidays.db"


class Holidays(ketl.JSONTransformer):
    """What the three datasets share."""

    min_rows = 1


class EnglandAndWales(Holidays):
    records = "england-and-wales.events"


class Scotland(Holidays):
    records = "scotland.events"


class NorthernIreland(Holidays):
    records = "northern-ireland.events"


feed = ketl.Extractor(ketl.Source(url=URL, paths=["bank-holidays.json"]))

pipeline = ketl.Pipeline(
    feed
    >> [
        EnglandAndWales() >> ketl.DatabaseLoader(DATABASE, table="england_and_wales"),
        Scotland() >> ketl.DatabaseLoader(DATABASE, table="scotland"),
        NorthernIreland() >> ketl.DatabaseLoader(DATABASE, table="northern_ireland"),
    ]
)

if __name__ == "__main__":
    pipeline.run()
