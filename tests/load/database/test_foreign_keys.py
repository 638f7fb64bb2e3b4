"""A row whose key comes back is updated in place, so its children stay."""

import random
from itertools import product

import pytest
import sqlalchemy as sa

import ketl
from tests.load.database.conftest import on

MERGE = {"mode": "merge", "key": "id"}
MODES = [{"mode": "sync"}, {"mode": "replace"}, MERGE]
one_of_each = on("sqlite", "postgres", "mysql")


def family(site, columns="id BIGINT PRIMARY KEY", key="id", action="ON DELETE CASCADE"):
    site.db.execute(f"CREATE TABLE t ({columns}, _ketl_file BIGINT)")
    site.db.execute(f"CREATE TABLE child (n BIGINT, FOREIGN KEY (n) REFERENCES t ({key}) {action})")
    if site.kind == "sqlite":
        site.url = sa.create_engine(site.url, poolclass=sa.NullPool)
        sa.event.listen(site.url, "connect", lambda raw, _: raw.execute("PRAGMA foreign_keys = 1"))


def adopt(site, *keys):
    site.db.execute(f"INSERT INTO child VALUES {', '.join(f'({key})' for key in keys)}")


def children(site):
    return [n for (n,) in site.rows("child")]


@pytest.mark.parametrize(
    ("site", "settings"),
    [*product(["sqlite", "postgres", "mysql"], MODES), ("mariadb", {}), ("unknownpg", {})],
    indirect=["site"],
)
def test_only_keys_that_are_gone_lose_their_children(site, settings):
    family(site)
    site.settings |= settings
    site.put(a="id,v 1,a 2,a 3,a", b="id,v 4,b")
    site.run()
    adopt(site, 1, 2, 3, 4)
    site.run(force=True)
    assert children(site) == [1, 2, 3, 4]
    site.put(a="id,v 1,x 5,x", c="id,v 2,c")
    site.run()
    assert site.rows() == [(1, "x"), (2, "c"), (4, "b"), (5, "x")]
    assert children(site) == [1, 2, 4]
    assert site.settled()


@one_of_each
def test_set_null_and_changes_of_mode(site):
    family(site, action="ON DELETE SET NULL")
    site.db.execute("INSERT INTO t (id) VALUES (1), (9)")
    adopt(site, 1, 9)
    site.put(a="id,v 1,a 2,b")
    for settings in ({"mode": "replace"}, MERGE, {}, {"mode": "merge", "key": "v"}):
        site.run(**settings)
        assert (site.rows(), children(site)) == ([(1, "a"), (2, "b")], [1, None])
    # The merge's own key changes, and the one that is referred to does not.
    site.put(a="id,v 1,c 2,b", b="id,v 3,b")
    site.run(mode="merge", key="v")
    assert (site.rows(), children(site)) == ([(1, "c"), (3, "b")], [1, None])


@on("sqlite", "postgres", "mysql", "duckdb")
def test_a_plain_foreign_key_refuses_only_the_loss_of_a_key(site):
    family(site, "id BIGINT PRIMARY KEY, code BIGINT UNIQUE, v TEXT", action="")
    site.put(a="id,code,v 1,10,a 2,20,b")
    site.run()
    adopt(site, 1)
    site.put(a="id,code,v 1,10,x 3,30,y")
    site.run()
    site.put(a="id,code,v 3,30,z")
    assert "a.csv" in site.fail()
    assert site.rows() == [(1, 10, "x"), (3, 30, "y")]


@one_of_each
def test_a_repeated_key_is_refused_as_on_a_first_run(site):
    family(site)
    site.put(a="id,v 1,a", b="id,v 2,b")
    site.run()
    for rows, key in (("id,v 1,x 1,y", "id=1"), ("id,v 1,x 2,y", "id=2")):
        site.put(a=rows)
        assert key in site.fail()
        assert site.rows() == [(1, "a"), (2, "b")]


@on("sqlite", "postgres")
@pytest.mark.parametrize("bad", ["id,n 2,0", "id,n 2,1 3,1,1"], ids=["refused", "unreadable"])
def test_a_key_that_moves_to_a_failed_file_keeps_its_children(site, bad):
    family(site, "id BIGINT PRIMARY KEY, n BIGINT CHECK (n > 0)")
    site.put(a="id,n 1,1 2,1", b="id,n 4,1")
    site.run()
    adopt(site, 2)
    site.put(a="id,n 1,1", b=bad)
    site.fail()
    site.put(b="id,n 2,5")
    site.run()
    assert (site.rows(), children(site)) == ([(1, 1), (2, 5)], [2])


@one_of_each
def test_a_generated_key_survives_if_another_identifies_the_row(site):
    serial = "INTEGER" if site.kind == "sqlite" else "BIGINT"
    serial += {"postgres": " GENERATED ALWAYS AS IDENTITY", "mysql": " AUTO_INCREMENT"}.get(
        site.kind, ""
    )
    family(site, f"id {serial} PRIMARY KEY, code BIGINT")
    site.put(a="code,v 7,a")
    site.run()
    adopt(site, 1)
    site.put(a="code,v 8,b 7,x")
    assert "UNIQUE" in site.fail()
    site.db.execute("CREATE UNIQUE INDEX by_code ON t (code)")
    site.run()
    assert (site.rows(), children(site)) == ([(1, 7, "x"), (2, 8, "b")], [1])


@one_of_each
def test_other_unique_keys_and_defaults(site):
    family(site, "id BIGINT PRIMARY KEY, code BIGINT UNIQUE, note VARCHAR(9) DEFAULT 'none'")
    site.put(a="id,code,note 1,10,x 2,20,y", b="id,code,note 4,40,z")
    site.run()
    adopt(site, 1)
    site.put(a="id,code 1,11 3,20 5,10")
    site.run()
    assert site.rows() == [(1, 11, "none"), (3, 20, "none"), (4, 40, "z"), (5, 10, "none")]
    site.db.execute(
        "CREATE TABLE coded (n BIGINT, FOREIGN KEY (n) REFERENCES t (code) ON DELETE CASCADE)"
    )
    site.db.execute("INSERT INTO coded VALUES (20)")
    site.put(a="id,code 1,11 6,20")
    assert "coded" in site.fail()
    assert (site.rows("coded"), children(site)) == ([(20,)], [1])


@one_of_each
def test_a_table_that_refers_to_itself(site):
    boss = "boss BIGINT, FOREIGN KEY (boss) REFERENCES t (id) ON DELETE CASCADE"
    site.db.execute(f"CREATE TABLE t (id BIGINT PRIMARY KEY, {boss})")
    site.db.execute("CREATE TABLE child (n BIGINT, FOREIGN KEY (n) REFERENCES t (id))")
    site.put(a="id,boss 1, 2,1")
    site.run()
    adopt(site, 2)
    site.put(a="id,boss 3, 2,3")
    site.run()
    site.put(a="id,boss 2,3")
    assert "boss refers to 3" in site.fail()
    assert (site.rows(), children(site)) == ([(2, 3), (3, None)], [2])


@on("sqlite")
@pytest.mark.parametrize("settings", MODES)
def test_keys_that_wander_between_files(site, settings):
    chance = random.Random(1)
    family(site)
    site.settings |= settings
    staying = set()
    for edition in range(6):
        keys = chance.sample(range(10), 8)
        files = {name: keys[i::3] for i, name in enumerate("abc")}
        site.put(**{name: {"id": ids, "v": [edition] * len(ids)} for name, ids in files.items()})
        site.run()
        assert site.rows() == [(key, edition) for key in sorted(keys)]
        assert children(site) == sorted(staying & set(keys))
        adopt(site, *set(keys) - staying or ["NULL"])
        site.db.execute("DELETE FROM child WHERE n IS NULL")
        staying = set(keys)


@on("sqlite", "postgres")
@pytest.mark.parametrize("settings", MODES)
@pytest.mark.parametrize("referred", [False, True])
def test_a_trigger_that_keeps_deleted_rows_fails_the_load(site, settings, referred):
    if referred:
        family(site)
    site.put(a="id 1 2")
    site.run(**settings)
    action = "BEGIN SELECT RAISE(IGNORE); END"
    if site.kind == "postgres":
        site.db.execute(
            "CREATE FUNCTION f() RETURNS trigger AS 'BEGIN RETURN NULL; END' LANGUAGE plpgsql"
        )
        action = "EXECUTE FUNCTION f()"
    site.db.execute(f"CREATE TRIGGER keep BEFORE DELETE ON t FOR EACH ROW {action}")
    site.put(a="id 1 3")
    assert "trigger" in site.fail(**settings)
    assert site.rows() == [(1,), (2,)]


def before_update(site, condition):
    """A trigger that passes over the rows for which the condition holds."""
    action = "BEGIN SELECT RAISE(IGNORE); END"
    if site.kind == "postgres":
        site.db.execute(
            "CREATE FUNCTION f() RETURNS trigger AS 'BEGIN RETURN NULL; END' LANGUAGE plpgsql"
        )
        action = "EXECUTE FUNCTION f()"
    site.db.execute(
        f"CREATE TRIGGER keep BEFORE UPDATE ON t FOR EACH ROW WHEN ({condition}) {action}"
    )


@on("sqlite", "postgres")
@pytest.mark.parametrize("settings", [MERGE, {"mode": "sync"}, {"mode": "history", "key": "id"}])
def test_a_trigger_that_passes_over_updates_fails_the_load(site, settings):
    if settings["mode"] == "sync":
        family(site, "id BIGINT PRIMARY KEY, v TEXT")
    site.put(a="id,v 1,a 2,b")
    site.run(**settings)
    before = site.rows()
    before_update(site, "OLD.id = 2")
    site.put(a="id,v 1,x 2,y")
    assert "an UPDATE passed over 1 of its rows" in site.fail(**settings)
    edited = ketl.Transformer(na_values=["b"])
    site.put(a="id,v 1,a 2,b")
    if settings["mode"] != "history":
        assert "an UPDATE passed over 1 of its rows" in site.fail(edited, **settings)
    assert site.rows() == before


@on("postgres")
def test_triggers_may_skip_idle_updates_and_rewrite_values(site):
    site.put(a="id,v 1,a 2,b")
    site.run(**MERGE)
    trigger = "CREATE TRIGGER {0} BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION {0}()"
    site.db.execute(trigger.format("suppress_redundant_updates_trigger"))
    site.run(force=True, **MERGE)
    site.db.execute(
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql "
        "AS 'BEGIN NEW.v = upper(NEW.v); RETURN NEW; END'"
    )
    site.db.execute(trigger.format("f"))
    site.put(a="id,v 1,a 2,c")
    site.run(**MERGE)
    assert site.rows() == [(1, "a"), (2, "C")]
