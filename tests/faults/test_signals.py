"""A real process is killed or interrupted, and run again."""

import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.faults.conftest import EVERYTHING
from tests.ui import LARF

slow = pytest.mark.slow
SCAN, SCORING = (
    "larf_dagster.model.generation:_generate_batch",
    "larf_dagster.filtering.executors.tasks:Scored",
)
WRITING, TRAINING = (
    "larf_dagster.publishing.out_folder:publish",
    "larf_dagster.training.trainer:learning_rate",
)


def stopped(name, target, nth):
    victim = [sys.executable, Path(__file__).with_name("victim.py"), name, target, str(nth)]
    result = subprocess.run([*victim, *EVERYTHING], capture_output=True, text=True)
    if name == "SIGKILL":
        assert result.returncode == -signal.SIGKILL, result.stderr
    else:
        assert_one_line(result.returncode, result.stderr)


def assert_one_line(status, stderr):
    assert (status, "Traceback" in stderr) == (130, False), stderr
    assert stderr.endswith("Interrupted: run it again to resume.\n")


@slow
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_during_the_scan(name, recover):
    stopped(name, SCAN, 4)
    resumed = recover().stderr
    assert resumed.startswith("Scanning blocks 0, 1, 2, 3 (48 answers)"), "of 96, 48 were done"


@pytest.mark.parametrize(
    "name", ["SIGKILL", *(pytest.param(n, marks=slow) for n in ("SIGINT", "SIGTERM"))]
)
def test_during_scoring(name, recover):
    stopped(name, SCORING, 20)
    assert 12 <= recover().report["reused"] < 20


# The outbox takes the first five calls, and --out the next.
@slow
@pytest.mark.parametrize(
    ("name", "nth"), [("SIGKILL", 3), ("SIGKILL", 6), ("SIGKILL", 10), ("SIGINT", 8)]
)
def test_while_writing_outputs(name, nth, recover):
    stopped(name, WRITING, nth)
    assert not Path("clean/kept.jsonl").exists()
    assert recover().report["scored"] == 0


@slow
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_during_training(name, recover, workspace):
    stopped(name, TRAINING, 6)
    assert not workspace.released.exists()
    assert "Resuming from step 5 of 8" in recover().stderr


@slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_again_and_again_at_any_moment(number, recover):
    rng = random.Random(0)
    for _ in range(8):
        with subprocess.Popen(
            [*LARF, *EVERYTHING],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            time.sleep(rng.uniform(2, 16))
            process.send_signal(number)
            stderr = process.stderr.read()
        if number == signal.SIGINT and process.returncode not in (0, -number):
            assert_one_line(process.returncode, stderr)
        assert "Traceback" not in stderr
    recover()


INTERRUPTED = """
import duckdb, signal, sqlalchemy, threading, time, weakref, typer
from larf_dagster.cli.exits import exit_after

def in_a_finalizer():
    weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
    time.sleep(20)

def while_a_database_closes():
    engine = sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool)
    engine.dialect.do_close = lambda _: signal.raise_signal(signal.SIGINT)
    engine.connect().close()

def during_a_query():
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    duckdb.connect().execute("SELECT sum(hash(range)) FROM range(100_000_000_000)")

signal.signal(signal.SIGINT, signal.default_int_handler)
typer.run(lambda: exit_after({place}, as_json=False))
"""


@pytest.mark.parametrize("place", ["in_a_finalizer", "while_a_database_closes", "during_a_query"])
def test_a_ctrl_c_stops_the_command_with_one_line_wherever_it_lands(place):
    command = [sys.executable, "-c", INTERRUPTED.format(place=place)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (130, "Interrupted: run it again to resume.\n")
