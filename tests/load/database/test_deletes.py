import random

import pytest

import ketl
from tests.load.database.conftest import on

DELETES = {"mode": "merge", "key": "id", "deleted": "gone", "on_missing": "delete"}


def ids(site):
    return [id for (id,) in site.db.rows("SELECT id FROM t ORDER BY id")]


def test_the_winning_row_removes_its_key(site):
    site.settings |= DELETES | {"order_by": "n"}
    site.put(b="id,n,gone 1,1,false 2,1, 3,1,false")
    site.run()
    site.put(c="id,n,gone 1,5,true 9,5,true")
    assert site.run().tables[0].table_rows == 2
    site.put(d="id,n,gone 1,4,false")
    site.run()
    assert ids(site) == [2, 3]
    site.put(a="id,n,gone 1,6,false")
    assert site.run().tables[0].table_rows == 3
    site.put(a=None, c=None)
    site.run()
    assert site.rows() == [(1, 4, False), (2, 1, None), (3, 1, False)]


def test_any_value_of_another_type_deletes_and_the_column_may_come_later(native, caplog):
    native.settings |= DELETES
    native.put(a="id,v 1,a 2,b")
    native.run()
    assert "no column 'gone'" in caplog.text
    native.put(b="id,gone 1,2031-01-01")
    native.run()
    assert native.rows() == [(2, "b", None)]


@pytest.mark.parametrize("flags", ["0 1", "N Y", "no yes"])
def test_a_flag_that_is_not_boolean_deletes_only_where_it_is_set(native, flags):
    native.settings |= DELETES
    native.put(a="id,gone 1,{} 2,{} 3,".format(*flags.split()))
    native.run()
    assert ids(native) == [1, 3]


def test_a_table_with_every_key_deleted_is_not_taken_for_emptied(native):
    native.settings |= DELETES
    native.put(a="id,gone 1,false", b="id,gone 1,true")
    native.run()
    assert ids(native) == []
    assert native.settled()
    native.put(c="id,gone 2,false")
    native.run()
    native.db.execute("DELETE FROM t")
    native.run()
    assert ids(native) == [2]


@on("sqlite")
def test_setting_deleted_later_reads_no_file(site):
    site.put(a="id,gone 1,true 2,false")
    site.run(mode="merge", key="id")
    assert site.run(**DELETES).rows == 0
    assert ids(site) == [2]
    site.run(mode="merge", key="id")
    assert ids(site) == [1, 2]


@on("postgres", "mysql")
def test_a_deleted_key_leaves_a_table_that_others_refer_to(site):
    site.db.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, gone BOOLEAN)")
    site.db.execute(
        "CREATE TABLE child (id INTEGER, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)"
    )
    site.put(a="id,gone 1,false 2,false")
    site.run(**DELETES)
    site.db.execute("INSERT INTO child VALUES (1), (2)")
    site.put(b="id,gone 1,true 2,false")
    assert site.run(**DELETES).tables[0].table_rows == 1
    assert ids(site) == [2]
    assert site.db.rows("SELECT id FROM child") == [(2,)]


@on("sqlite")
def test_a_misspelt_or_misplaced_setting_is_refused(site):
    site.put(a="id,is_deleted 1,true")
    assert "Did you mean 'is_deleted'" in site.fail(**DELETES | {"deleted": "is_delted"})
    with pytest.raises(ketl.DefinitionError, match='mode="merge"'):
        site.run(deleted="is_deleted")


def test_random_changes_agree_with_a_model(native):
    chance, files = random.Random(native.kind), {}
    native.settings |= DELETES | {"order_by": "n"}
    for _ in range(12):
        name = chance.choice("abcd")
        if name in files and len(files) > 1 and chance.random() < 0.3:
            del files[name]
            native.put(**{name: None})
        else:
            keys = chance.sample(range(6), 3)
            files[name] = [(id, chance.randrange(3), chance.random() < 0.4) for id in keys]
            columns = map(list, zip(*files[name], strict=True))
            native.put(**{name: dict(zip(("id", "n", "gone"), columns, strict=True))})
        ranked = sorted((n, name, id, gone) for name in files for id, n, gone in files[name])
        winners = {id: (id, n, gone) for n, _, id, gone in ranked}
        expected = sorted(row for row in winners.values() if not row[2])
        assert native.run().tables[0].table_rows == len(expected)
        assert native.rows() == expected, files
    assert native.settled()
