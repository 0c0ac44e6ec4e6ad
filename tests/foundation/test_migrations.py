"""A store is upgraded wholly or not at all."""

import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from ramet.errors import RametError
from ramet.store import migrations
from ramet.store.database import SCHEMA_VERSION, Store
from ramet.store.locks import FileLock

# Opens copies of FOLDER/store, each in a fork that dies one point later, until one survives.
KILLER = """\
import itertools, os, resource, shutil, signal, sqlite3, sys
from pathlib import Path
from ramet.store import migrations
from ramet.store.database import Store

def die_at_statement(point):
    passed = itertools.count()
    def reach(*_):
        if next(passed) == point:
            os.kill(os.getpid(), signal.SIGKILL)
    class Watched(sqlite3.Connection):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            self.set_trace_callback(reach)
        def close(self):
            reach()
            super().close()
            reach()
    sqlite3.connect = Watched

def die_at_write(point):
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (point * 2048,) * 2)

for point in itertools.count():
    copy = shutil.copytree("store", Path("killed", str(point)))
    if not os.fork():
        globals()[f"die_at_{sys.argv[1]}"](point)
        Store(copy).close()
        os._exit(0)
    if (code := os.waitstatus_to_exitcode(os.wait()[1])) >= 0:
        sys.exit(code)
"""


def store_of_format(version, folder):
    folder.mkdir()
    if version:
        migrations.migrate(folder / "ramet.db", version, FileLock(folder / "lock"))
        with closing(sqlite3.connect(folder / "ramet.db")) as db, db:
            db.execute(
                "INSERT INTO runs (id, name, mode, options, status, notes, base, created_at)"
                " VALUES ('r', 'n', 'mapreduce', '{}', 'running', '{}', 'b', 0)"
            )
            db.executemany(
                "INSERT INTO run_items (run, number, label, value) VALUES ('r', ?, 'l', '1')",
                [(number,) for number in range(500)],
            )
    return folder


def dump(folder):
    with closing(sqlite3.connect(folder / "ramet.db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return db.execute("PRAGMA user_version").fetchone()[0], list(db.iterdump())


def opened(folder):
    with closing(Store(folder)) as store:
        assert store.query("PRAGMA journal_mode")[0][0] == "wal"
        assert store.query("PRAGMA foreign_key_check") == []
    return dump(folder)


def test_every_format_has_steps():
    found = {file.parent.name for file in migrations.SCHEMA.rglob("*.sql")}
    assert found == {str(number + 1) for number in range(SCHEMA_VERSION)}


@pytest.mark.parametrize("point", ["statement", "write"])
@pytest.mark.parametrize("version", range(SCHEMA_VERSION))
def test_a_kill_at_any_point_leaves_one_format_or_the_other(version, point, tmp_path):
    store = store_of_format(version, tmp_path / "store")
    before = dump(shutil.copytree(store, tmp_path / "before"))
    after = opened(shutil.copytree(store, tmp_path / "after"))
    assert after[0] == SCHEMA_VERSION
    assert sum('INTO "run_items"' in line for line in after[1]) == (500 if version else 0)

    subprocess.run([sys.executable, "-c", KILLER, point], check=True)
    killed = list((tmp_path / "killed").iterdir())
    assert len(killed) > 10
    for folder in killed:
        # A copy, because looking would repair what the next Ramet has to cope with.
        seen = shutil.copytree(folder, tmp_path / "seen" / folder.name)
        assert dump(seen) in (before, after), folder.name
        assert opened(folder) == after, folder.name


def test_a_step_that_fails_undoes_the_others(tmp_path, monkeypatch):
    store = store_of_format(1, tmp_path / "store")
    before = dump(store)
    monkeypatch.setattr(migrations, "SCHEMA", shutil.copytree(migrations.SCHEMA, tmp_path / "sql"))
    (tmp_path / f"sql/{SCHEMA_VERSION}/zz.sql").write_text("DROP TABLE missing;")
    with pytest.raises(RametError, match="no such table"):
        Store(store)
    assert dump(store) == before


@pytest.mark.parametrize("version", range(SCHEMA_VERSION))
def test_many_can_open_it_at_once_and_keep_it_open(version, tmp_path):
    folder, together = store_of_format(version, tmp_path / "store"), threading.Barrier(12)

    def use(_):
        together.wait(60)
        with closing(Store(folder)) as store:
            together.wait(60)
            return store.query("PRAGMA user_version")[0][0]

    with ThreadPoolExecutor(12) as threads:
        assert set(threads.map(use, range(12))) == {SCHEMA_VERSION}


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    store = store_of_format(SCHEMA_VERSION + 1, tmp_path / "store")
    before = dump(store)
    with pytest.raises(RametError, match="A newer Ramet wrote"):
        Store(store)
    assert dump(store) == before
