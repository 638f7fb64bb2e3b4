import re
import runpy

from tests.support.commands import query
from tests.support.needs import ROOT

FOLDER = ROOT / "examples/register"


def test_the_readmes_query_gives_the_register_of_each_day():
    publisher = runpy.run_path(str(FOLDER / "publish.py"))
    pipeline = runpy.run_path(str(FOLDER / "pipeline.py"))["pipeline"]
    for days in ([1, 2, 4, 5], [3]):
        for day in days:
            publisher["publish"](day)
        (table,) = pipeline.run().tables
        assert (table.count("loaded"), table.table_rows) == (len(days), 208)

    (sql,) = re.findall("```sql\n(.*?)```", (FOLDER / "README.md").read_text(), re.DOTALL)
    for day in range(1, 6):
        found = query(sql.replace("03-03", f"03-0{day}"), "register.db")
        assert sorted(found) == sorted(publisher["register_on"](day).items())
