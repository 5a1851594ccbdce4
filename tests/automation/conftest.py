import time
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import pytest

from larf_dagster.definitions import defs
from larf_dagster.runner.instance import open_instance
from tests.files import as_toml

STORE = {"larf_store": defs.resources["larf_store"]}


@dataclass
class Daemon:
    """The real sensor, schedule and job, with a clock that a test moves."""

    instance: dg.DagsterInstance
    settings: dict
    ahead: float = 0
    asked_at: float = 0
    cursor: str | None = None
    remark: str | None = None
    run_keys: set = field(default_factory=set)

    def configure(self, tables="", **changes):
        Path("larf.toml").write_text(as_toml(self.settings | changes) + tables)

    def tick(self, after=20):
        self.ahead += after
        repository = defs.get_repository_def()
        with dg.build_sensor_context(
            cursor=self.cursor,
            instance_ref=self.instance.get_ref(),
            repository_def=repository,
            resources=STORE,
        ) as context:
            result = repository.get_sensor_def("changed_datasets").evaluate_tick(context)
        self.cursor, self.remark = result.cursor, result.skip_message
        for request in result.run_requests:
            assert request.run_key not in self.run_keys, "Dagster would drop this run"
            self.run_keys.add(request.run_key)
        return result.run_requests

    def settle(self):
        return [*self.tick(), *self.tick()]

    def schedule(self, after=20):
        self.asked_at = time.time()
        self.ahead += after
        repository = defs.get_repository_def()
        with dg.build_schedule_context(
            self.instance, repository_def=repository, resources=STORE
        ) as context:
            return repository.get_schedule_def("stale_datasets").evaluate_tick(context).run_requests

    def execute(self, requests):
        """Whether each run succeeded, by partition."""
        return {
            request.partition_key: defs.resolve_job_def("refresh_dataset")
            .execute_in_process(
                instance=self.instance,
                partition_key=request.partition_key,
                asset_selection=request.asset_selection,
                raise_on_error=False,
            )
            .success
            for request in requests
        }


@pytest.fixture
def daemon(workspace, tiny_settings, monkeypatch):
    workspace.inbox.mkdir(parents=True)
    with open_instance(workspace) as instance:
        daemon = Daemon(instance, tiny_settings)
        daemon.configure()
        # Only the sensor goes by nothing but its own clock, so only that can stand still.
        clocks = {"sensor": lambda: 1e9, "schedule": lambda: daemon.asked_at, "liveness": time.time}
        for module, now in clocks.items():
            clock = SimpleNamespace(time=lambda now=now: now() + daemon.ahead)
            monkeypatch.setattr(f"larf_dagster.automation.{module}.time", clock)
        yield daemon
