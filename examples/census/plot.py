"""Plot the start-up rate from the loaded tables: python plot.py [startups.png]"""

import sys

import sqlalchemy
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from pipeline import DATABASE

STARTUP_RATE = """
    SELECT year, 100.0 * sum(CASE WHEN fage = 'a) 0' THEN firms END) / sum(firms)
    FROM bds_fa GROUP BY year ORDER BY year
"""


def startup_rates():
    with sqlalchemy.create_engine(DATABASE).connect() as connection:
        if not sqlalchemy.inspect(connection).has_table("bds_fa"):
            sys.exit("The database has no table bds_fa. Run the pipeline first, or set CENSUS_DB.")
        return {year: float(rate) for year, rate in connection.exec_driver_sql(STARTUP_RATE)}


def plot(rates, path):
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(list(rates), list(rates.values()), linewidth=2)
    for year in (min(rates), max(rates)):
        label = f"{year}: {rates[year]:.1f}%"
        place = {"xytext": (0, 8), "textcoords": "offset points", "ha": "center"}
        axes.annotate(label, (year, rates[year]), **place)
    axes.set_title("Start-up rate: firms in their first year, as a share of all firms", loc="left")
    axes.set_xlabel("Source: US Census Bureau, Business Dynamics Statistics", loc="right", size=8)
    axes.margins(x=0.08)
    axes.set_ylim(0, 1.15 * max(rates.values()))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(decimals=0))
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)


if __name__ == "__main__":
    path = sys.argv[1] if len(sys.argv) > 1 else "startups.png"
    plot(startup_rates(), path)
    print(f"Wrote {path}")
