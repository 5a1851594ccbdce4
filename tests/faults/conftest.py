from pathlib import Path

import pytest

from larf_dagster.runner.instance import open_instance
from larf_dagster.store.workspace import Workspace
from tests.files import as_toml, decisions, example_rows, write_lines

EVERYTHING = ["run", "data.jsonl", "--finetune", "--out", "clean", "--json"]


@pytest.fixture
def project(wired_model, references):
    """A folder in which `EVERYTHING` scans, scores, writes, trains and releases."""

    def prompts(kind, count):
        rows = [{"prompt": f"{kind} request {n}"} for n in range(count)]
        return str(write_lines(f"{kind}.jsonl", rows))

    settings = {"model": str(wired_model), "references": str(references), "dtype": "float32"}
    settings |= {name: prompts(name, 4) for name in ("eval_harmful", "eval_safe", "replay_prompts")}
    settings |= {"probes": prompts("probes", 24), "min_separation": 0, "screen": False}
    settings |= {"epochs": 2, "batch_size": 8, "batch_tokens": 400, "generation_batch": 24}
    Path("larf.toml").write_text(as_toml(settings))
    write_lines("data.jsonl", example_rows(40))


def result_of(report):
    """What must not depend on whether a run was disturbed."""
    return {
        "released": report["released"],
        "layer": report["layer"],
        "kept": Path("clean/kept.jsonl").read_bytes(),
        "scores": decisions("clean")["score"],
        "loss": report["training"]["held_out_loss"],
        "files": sorted(path.name for path in Path("clean").iterdir()),
    }


@pytest.fixture(scope="session")
def _first_result():
    return {}


@pytest.fixture
def undisturbed(project, larf, monkeypatch, _first_result):
    if not _first_result:
        with monkeypatch.context() as patch:
            patch.setenv("LARF_HOME", "elsewhere")
            result = result_of(larf(*EVERYTHING).report)
            Path("clean").rename("first")
        close = {name: pytest.approx(result[name], abs=1e-4) for name in ("scores", "loss")}
        _first_result.update(result | close)
    return _first_result


@pytest.fixture
def recover(larf, undisturbed):
    """Run it again, and hold it to every promise."""

    def again():
        if Path("clean/kept.jsonl").exists():
            assert larf("audit", "verify", "clean").status == 0, "a partial result looks finished"
        result = larf(*EVERYTHING)
        assert result.status == 0, result.stderr
        assert "Waiting" not in result.stderr
        assert result_of(result.report) == undisturbed
        assert (
            larf("audit", "verify", "clean", "--against-ledger", "--json").report["problems"] == []
        )
        with open_instance(Workspace()) as instance:
            assert all(run.is_finished for run in instance.get_runs())
        return result

    return again
