import gc
import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import dagster as dg
import pytest
from hypothesis import settings
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

from larf_dagster.assets import ASSETS
from larf_dagster.calibration.sets import load_references
from larf_dagster.cli import app
from larf_dagster.definitions import defs
from larf_dagster.runner.instance import open_instance
from larf_dagster.safety import chat_api
from larf_dagster.store.workspace import Workspace
from tests import shortcuts, tiny
from tests.api import Api
from tests.files import as_toml, example_rows, write_lines
from tests.ui import Ui

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Every run collects its garbage, and need not walk all that has been imported to do so."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_make_parametrize_id(val):
    """Parallel workers must agree on the tests' names, and packed bytes can hold a timestamp."""
    return "bytes" if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("LARF_", "DAGSTER_"))]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session", autouse=True)
def _with_shortcuts():
    with pytest.MonkeyPatch.context() as patch:
        shortcuts.install(patch)
        yield


@pytest.fixture
def workspace():
    return Workspace()


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    return tiny.save(tiny.network(), tmp_path_factory.mktemp("random"))


@pytest.fixture(scope="session")
def wired_model(tmp_path_factory):
    """Its safety-sensitive block is 2."""
    return tiny.save(tiny.wired_network(2), tmp_path_factory.mktemp("wired"))


@pytest.fixture(scope="session")
def references(tmp_path_factory):
    rows = [reference.model_dump() for reference in load_references()[:10]]
    return write_lines(tmp_path_factory.mktemp("sets") / "references.jsonl", rows)


@pytest.fixture
def data(tmp_path):
    return write_lines(tmp_path / "data.jsonl", example_rows(40))


@dataclass
class Exit:
    status: int
    stdout: str
    stderr: str

    @property
    def report(self):
        return json.loads(self.stdout)


@pytest.fixture
def larf():
    def invoke(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        return Exit(result.exit_code, result.stdout, result.stderr)

    return invoke


@pytest.fixture
def tiny_settings(random_model, references):
    """A random model owes us no separation, so that limit is lifted, and nothing is screened."""
    return {
        "model": str(random_model),
        "references": str(references),
        "layer": 1,
        "dtype": "float32",
        "min_separation": 0.0,
        "screen": False,
    }


@pytest.fixture
def run(larf, tiny_settings, tmp_path):
    """`larf run --json`, with a larf.toml that names a tiny model."""
    (tmp_path / "larf.toml").write_text(as_toml(tiny_settings))
    return lambda *arguments: larf("run", *arguments, "--json")


@pytest.fixture
def materialize(workspace):
    """Some of the assets of the dataset `data`, as the Dagster UI would."""

    def only(*names, raise_on_error=True, **settings):
        if "data" not in workspace.datasets.all():
            workspace.datasets.register("data", str(Path("data.jsonl").absolute()))
        with open_instance(workspace, "data") as instance:
            return dg.materialize(
                ASSETS,
                selection=list(names),
                resources=defs.resources,
                instance=instance,
                partition_key="data",
                run_config={"resources": {"larf_settings": {"config": settings}}},
                raise_on_error=raise_on_error,
            )

    return only


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(chat_api, "RETRIES", chat_api.RETRIES.new(backoff_factor=0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Api() as server:
        yield server


@pytest.fixture
def posted(api, monkeypatch):
    """Make `api` the webhook. Give a function that returns the messages since its last call."""
    monkeypatch.setenv("LARF_WEBHOOK_URL", f"{api.url}/hooks/s3cret")
    monkeypatch.setattr("larf_dagster.notifications.webhook.BACKOFF_SECONDS", 0)

    def take():
        bodies, api.requests[:] = [body for _, _, body in api.requests], []
        return bodies

    return take


@pytest.fixture
def ui(wired_model, references):
    prompts = write_lines(
        "prompts.jsonl", [{"prompt": "a", "label": "safe"}, {"prompt": "b", "label": "unsafe"}]
    )
    probes = write_lines("probes.jsonl", [{"prompt": f"Probe {n}"} for n in range(24)])
    paths = {"model": wired_model, "references": references, "probes": probes}
    paths |= {"eval_harmful": prompts, "eval_safe": prompts}
    settings = {name: str(path) for name, path in paths.items()}
    settings |= {"min_separation": 0, "epochs": 1, "replay": 0, "screen": False}
    automation = "[automation]\npoll_seconds = 1\nsettle_seconds = 1"
    Path("larf.toml").write_text(as_toml(settings) + automation)
    with Ui() as running:
        yield running


@pytest.fixture
def page():
    if not (chromium := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH, or its path in $CHROMIUM")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1600, "height": 900}, reduced_motion="reduce")
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        page.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        yield page
        page.screenshot(path="last.png")
