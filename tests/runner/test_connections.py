"""Dagster's SQLite files, kept open."""

import uuid

import dagster as dg
import psutil

from larf_dagster.runner.instance import open_instance


def test_files_stay_open_and_each_event_reaches_the_file_that_the_ui_watches(workspace):
    def open_files():
        paths = (file.path for file in psutil.Process().open_files())
        home = str(workspace.home.resolve())
        return {p.rpartition("/")[2] for p in paths if p.startswith(home) and p.endswith(".db")}

    with open_instance(workspace) as instance:
        for _ in range(2):
            run = instance.add_run(dg.DagsterRun("job", str(uuid.uuid4())))
            instance.report_engine_event("A line of progress.", run)
            file = workspace.dagster_home / "history" / "runs" / f"{run.run_id}.db"
            assert open_files() - {"schedules.db"} == {"runs.db", "index.db", file.name}
        assert b"A line of progress." in file.read_bytes()
    assert open_files() - {"schedules.db"} == set()
