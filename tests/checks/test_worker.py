"""The process that runs Great Expectations."""

import pickle

import pytest

from larf_dagster.checks.expectations import SUM, bounded, no_rows
from larf_dagster.checks.worker import WORKER

CHECKS = {"small": [bounded("total", SUM, high=5, column="x")]}


def total(*values):
    ((finding,),) = WORKER.measure({"x": values}, CHECKS).values()
    return finding.observed, finding.passed


def test_an_error_is_raised_with_its_cause_and_spoils_no_later_table():
    assert total(1, 2) == (3, True)
    with pytest.raises(RuntimeError, match="expect_nothing"):
        WORKER.measure({"x": [1]}, {"unknown": [no_rows("rows", "expect_nothing")]})
    assert total(4, 2) == (6, False)


def test_the_reply_to_an_interrupted_request_is_never_used(monkeypatch):
    def interrupt(_file):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(pickle, "load", interrupt)
        with pytest.raises(KeyboardInterrupt):
            total(1)
    assert total(9) == (9, False)


def test_a_worker_that_dies_passes_nothing(monkeypatch):
    monkeypatch.setattr("sys.executable", "false")
    with pytest.raises(RuntimeError, match="runs the checks ended"):
        type(WORKER)().measure({"x": [1]}, CHECKS)


WATCHER = """
import pathlib, sys
log = pathlib.Path("sockets.txt")
log.touch()
def watch(event, _arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        log.write_text(event)
        raise OSError(event)
sys.addaudithook(watch)
"""


@pytest.mark.slow
def test_it_opens_no_connection(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(WATCHER)
    monkeypatch.syspath_prepend(tmp_path)
    worker = type(WORKER)()
    assert worker.measure({"x": [1]}, CHECKS)["small"][0].passed
    worker.start().communicate()  # analytics would be sent at the latest when it exits
    assert (tmp_path / "sockets.txt").read_text() == ""
