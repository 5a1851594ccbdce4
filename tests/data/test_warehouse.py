"""A table or a query in a DuckDB file, as a source."""

import subprocess
import sys
import traceback
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

from larf_dagster.basics.errors import InputError
from larf_dagster.data.sources import locate, open_origin, warehouse
from larf_dagster.store.homes import moved
from tests.files import SECRET, write_lines

FILE = "my warehouse.duckdb"


def execute(sql):
    with duckdb.connect(FILE) as db:
        db.execute(sql)


def origin(rows, file=FILE):
    return open_origin(locate(f"duckdb://{file}?{rows}"))


def read(rows):
    (file,) = origin(rows).fetch(Path()).values()
    return pq.read_table(file).to_pylist()


@pytest.fixture(autouse=True)
def _warehouse(_in_an_empty_folder):
    execute(f"""
        CREATE TABLE chats (id INT, prompt TEXT, response TEXT);
        INSERT INTO chats VALUES (2, 'Who?', '{SECRET}'), (1, '100% a+b & c?', 'Yes.');
        CREATE SCHEMA a; CREATE SCHEMA b; CREATE VIEW a.chats AS FROM main.chats LIMIT 1;
        CREATE TABLE a.twice (id INT); CREATE TABLE b.twice (id INT);
        CREATE TABLE "odd "" name; --" AS SELECT 7 AS id;
    """)


@pytest.mark.parametrize(
    ("rows", "ids"),
    [
        ("table=chats", [2, 1]),
        ("table=A.Chats", [2]),
        ('table=odd " name; --', [7]),
        ("query=SELECT * FROM chats\nWHERE prompt <> 'é;' ORDER BY id; -- oldest first", [1, 2]),
        ("query=FROM chats WHERE prompt = '100% a+b & c?' -- as it was typed", [1]),
    ],
)
def test_rows_are_read_in_order_and_the_file_is_left_alone(rows, ids):
    before = Path(FILE).read_bytes()
    assert [row["id"] for row in read(rows)] == ids
    assert origin(rows).signature() == origin(rows).signature()
    assert Path(FILE).read_bytes() == before
    execute("DELETE FROM chats")  # an open reader would refuse this


def test_only_a_change_of_the_rows_changes_the_signature():
    seen = [origin("table=chats").signature()]
    execute("CREATE OR REPLACE TABLE chats AS FROM chats ORDER BY id; CREATE TABLE other (a INT)")
    assert origin("table=chats").signature() == seen[0]
    for change in (
        "UPDATE chats SET response = 'No.' WHERE id = 1",
        "INSERT INTO chats FROM chats",
        "ALTER TABLE chats RENAME response TO answer",
    ):
        execute(change)
        seen.append(origin("table=chats").signature())
    assert len(set(seen)) == 4


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "needs a file and its rows"),
        ("table= ", "needs a file and its rows"),
        ("table=chats WHERE id = 1", "has no table or view called 'chats WHERE id = 1'"),
        ("table=rows.jsonl", "has no table or view called 'rows.jsonl'"),
        ("table=twice", "give a.twice or b.twice"),
        ("query=SELEC 1", "syntax error"),
        ("query=SELECT answer FROM chats", 'column "answer" not found'),
        ("query=SELECT response::INT FROM chats", "ConversionException"),
        ("query=DELETE FROM chats", "must be one SELECT"),
        ("query=FROM chats; COPY chats TO 'copy.csv'", "must be one SELECT"),
    ],
)
def test_a_mistake_is_one_sentence_that_quotes_no_row(rows, message):
    write_lines("rows.jsonl", [{"id": 3}])
    with pytest.raises(InputError, match=message) as raised:
        origin(rows).signature()
    assert "\n" not in str(raised.value)
    assert SECRET not in "".join(traceback.format_exception(raised.value))


def test_no_extension_installs_itself():
    setting = "query=SELECT current_setting('autoinstall_known_extensions') AS is_on"
    assert read(setting) == [{"is_on": False}]


def test_a_file_that_is_missing_foreign_or_open_is_explained(monkeypatch):
    with pytest.raises(InputError, match=r"missing\.duckdb: no such file"):
        origin("table=chats", "missing.duckdb").signature()
    with pytest.raises(InputError, match="not a valid DuckDB database"):
        origin("table=chats", write_lines("text.db", ["text"] * 5000)).signature()
    with duckdb.connect(Path(FILE).absolute()), pytest.raises(InputError, match="close that conn"):
        read("table=chats")

    code = f"import duckdb, sys; db = duckdb.connect({FILE!r}); print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as writer:
        writer.stdout.readline()
        with monkeypatch.context() as patch:
            patch.setattr(warehouse, "SECONDS_TO_WAIT_FOR_A_WRITER", 0)
            with pytest.raises(InputError, match="is locked by another program"):
                read("table=chats")
        writer.stdin.close()
        assert len(read("table=chats")) == 2, "it waits for a writer that is about to finish"


def test_the_commands_take_it(larf, run):
    assert larf("check", f"duckdb://{FILE}?table=chats", "--json").report["valid"] == 2
    long_query = f"duckdb://{FILE}?query=FROM chats WHERE prompt <> '{'x' * 5000}'"
    assert run(long_query, "--out", "clean", "--drop", 0).status == 0
    assert pq.read_table("clean/kept.parquet").to_pylist() == read("table=chats")


def test_it_moves_with_its_project(tmp_path):
    rows = "?query=FROM chats WHERE prompt <> 'a//b'"
    now = moved(f"duckdb:///old/{FILE}{rows}", Path("/old/.larf"), tmp_path / ".larf")
    assert now == f"duckdb://{tmp_path}/{FILE}{rows}"
