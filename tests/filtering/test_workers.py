import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from larf_dagster.data.formats import detect_file
from larf_dagster.data.layouts import hints_for
from larf_dagster.filtering import samples, workers
from larf_dagster.filtering.results import Source
from larf_dagster.model.encoding import Encoder
from larf_dagster.settings.fields import ReadingSettings
from tests import tiny
from tests.files import example_rows, write_lines
from tests.ui import eventually

# A user's script, with no `__main__` guard. Workers wait for as long as the file `hold` is there.
SCRIPT = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
import multiprocessing, os, sys, time
from pathlib import Path
from larf_dagster.filtering import workers

print("started", flush=True)
workers.SECONDS_ALONE = workers.SECONDS_WORTH_WORKERS = 0
workers._MOST_ROWS_A_PART, workers.loky.cpu_count = 10, lambda: 2

def main():
    try:
        parts = list(workers.in_parts(__import__("job").job, 300, Path("scratch")))
    except KeyboardInterrupt:
        sys.exit("interrupted")
    print([n for _, rows in parts for n in rows] == list(range(300)), parts[-1][0] != os.getpid())

if sys.argv[1:]:
    is_daemon = sys.argv[1] == "daemon"
    process = multiprocessing.get_context("fork").Process(target=main, daemon=is_daemon)
    process.start()
    process.join()
else:
    main()
"""
JOB = """
import multiprocessing, os, pathlib, time

def job(part):
    if multiprocessing.current_process().name.startswith("Loky"):
        pathlib.Path(f"{os.getpid()}.pid").touch()
        while os.path.exists("hold"):
            time.sleep(0.02)
    return os.getpid(), list(range(300)[part.start : part.stop])
"""


@pytest.fixture
def start():
    Path("script.py").write_text(SCRIPT)
    Path("job.py").write_text(JOB)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    yield lambda *arguments: psutil.Popen(
        [sys.executable, "script.py", *arguments],
        env=environment,
        text=True,
        start_new_session=True,
        **pipes,
    )
    Path("hold").unlink(missing_ok=True)


@pytest.fixture
def held(start):
    Path("hold").touch()
    return start()


def busy_workers():
    eventually(lambda: len(list(Path().glob("*.pid"))) == 2)
    return [psutil.Process(int(path.stem)) for path in Path().glob("*.pid")]


def outputs(script):
    """The pipes close only when every worker has ended too."""
    return script.communicate(timeout=120)


@pytest.mark.parametrize("arguments", [(), ("child",)])
def test_workers_do_not_run_the_users_script_again(start, arguments):
    assert outputs(start(*arguments)) == ("started\nTrue True\n", "")
    assert list(Path("scratch").iterdir()) == []


def test_a_process_that_may_have_no_children_works_alone(start):
    out, error = outputs(start("daemon"))
    assert (out, error.count("\n")) == ("started\nTrue False\n", 1)
    assert error.startswith("Going on without worker processes")


def test_a_killed_worker_costs_no_row(held):
    busy_workers()[0].kill()
    out, error = outputs(held)
    assert (out, "Traceback" in error) == ("started\nTrue False\n", False)
    assert error.startswith("Going on without worker processes")


@pytest.mark.parametrize("moment", ["starting", "working"])
def test_ctrl_c_ends_the_workers_without_a_word_from_them(held, moment):
    if moment == "working":
        busy_workers()
    else:
        while len(held.children()) < 3:  # two of them only track resources
            assert held.poll() is None
    os.killpg(held.pid, signal.SIGINT)
    assert outputs(held) == ("started\n", "interrupted\n")
    assert list(Path("scratch").iterdir()) == []


def test_workers_do_not_outlive_a_killed_parent(held):
    busy_workers()
    held.kill()
    assert outputs(held)[0] == "started\n"


def test_a_small_job_starts_no_workers(monkeypatch):
    monkeypatch.setattr(workers, "SECONDS_ALONE", 0)
    monkeypatch.setattr(workers.loky, "cpu_count", lambda: 8)
    assert set(workers.in_parts(lambda _: os.getpid(), 100, Path("scratch"))) == {os.getpid()}
    assert not Path("scratch").exists()


def test_workers_import_no_torch():
    code = "import sys, larf_dagster.filtering.tokenizing; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize("kind", ["jsonl", pytest.param("parquet", marks=pytest.mark.slow)])
def test_the_samples_do_not_depend_on_who_read_which_rows(kind, workspace, monkeypatch, capsys):
    rows = [row | {"early": "a", "late": "b" * (n > 30)} for n, row in enumerate(example_rows(60))]
    rows[40]["output"], rows[50] = "", rows[0]
    path, reading, artifacts = Path(f"data.{kind}"), ReadingSettings(), workspace.artifacts
    write_lines(path, rows) if kind == "jsonl" else pq.write_table(pa.Table.from_pylist(rows), path)
    erased = {position: f"{position:064}" for position in (0, 23, 24, 63)}
    data = detect_file(path, hints_for(reading))
    file = artifacts.save(path.suffix, path.rename)
    source = Source(path=path.name, format=data.format, rows=64, erased=erased, file=file)
    encoder = Encoder(tiny.renderer(), 2000)
    monkeypatch.setattr(samples, "_ROWS_AT_ONCE", 25)
    monkeypatch.setattr(workers, "_FIRST_ROWS", 64)
    alone = samples.prepare_samples(source, reading, encoder, artifacts)

    for name in ("SECONDS_ALONE", "SECONDS_WORTH_WORKERS"):
        monkeypatch.setattr(workers, name, 0)
    for name in ("_FIRST_ROWS", "_MOST_ROWS_A_PART"):
        monkeypatch.setattr(workers, name, 3)
    monkeypatch.setattr(workers.loky, "cpu_count", lambda: 2)
    read_here, encode = [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda *given: read_here.append(1) or encode(*given))

    assert samples.prepare_samples(source, reading, encoder, artifacts) == alone
    assert len(read_here) == 2, capsys.readouterr().err
    assert (alone.rows, alone.valid, alone.duplicates) == (64, 59, 1)
    assert alone.unread_fields(artifacts)[-2:] == ["early", "late"]
