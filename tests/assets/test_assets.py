"""The assets as the Dagster UI runs them: whole, or one at a time."""

import subprocess
import sys

import dagster as dg
import pytest

from larf_dagster.assets import FILTERING_ASSETS
from larf_dagster.basics.errors import InputError
from larf_dagster.runner.instance import open_instance
from tests import tiny
from tests.files import example_rows, write_lines

ASSETS = {asset.key.to_user_string() for asset in FILTERING_ASSETS}
FROM_SAMPLES = {"samples", "sample_scores", "filtered_dataset"}
FROM_LAYER = {"sensitive_layer", "sample_scores", "filtered_dataset"}


def test_dagster_and_the_ledger_record_the_same_versions(run, data, workspace):
    run_id = run(data).report["run_id"]
    made = workspace.ledger.of_run(run_id)
    assert set(made) == ASSETS

    with open_instance(workspace, "data") as instance:
        assert instance.get_run_by_id(run_id).is_success
        assert not instance.telemetry_enabled
        for name in ASSETS:
            event = instance.get_latest_materialization_event(dg.AssetKey(name))
            assert event.asset_materialization.partition == "data"
            assert event.asset_materialization.tags["dagster/data_version"] == made[name].version
        evaluated = instance.all_logs(run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION)

    with workspace.database.transaction() as db:
        checks = db.execute("SELECT name, passed FROM checks WHERE outcome <> 'not run'").fetchall()
        edges = db.execute(
            "SELECT input, input_version FROM lineage WHERE asset = 'samples'"
        ).fetchall()
        statuses = db.execute("SELECT status, count(*) FROM decisions GROUP BY 1").fetchall()
    evaluations = [event.dagster_event.event_specific_data for event in evaluated]
    assert dict(checks) == {e.check_name: e.passed for e in evaluations}
    assert len(checks) == 7
    assert dict(edges) == {name: made[name].version for name in ("source_dataset", "base_model")}
    assert dict(statuses) == {"kept": 32, "removed": 8}


def test_only_what_a_change_affects_is_computed(run, data, workspace, references):
    def computed(*arguments):
        made = workspace.ledger.of_run(run(*arguments, "--fresh").report["run_id"])
        return {name for name in ASSETS if not made[name].reused} - {
            "dataset_changes",
            "audit_record",
        }

    assert computed(data) == ASSETS - {"dataset_changes", "audit_record"}
    assert computed(data, "--batch-tokens", 50, "--no-screen") == set()
    assert computed(data, "--drop", 0.5) == {"filtered_dataset"}
    assert computed(data, "--layer", 2) == FROM_LAYER
    assert computed(data, "--probes", write_lines("p.jsonl", [{"prompt": "a"}])) == {"probe_set"}
    fewer = write_lines("r.jsonl", references.read_text().splitlines()[1:])
    assert computed(data, "--references", fewer) == {"probe_set", "probe_activations", *FROM_LAYER}
    assert computed(write_lines("other.jsonl", example_rows(9))) == {
        "source_dataset",
        *FROM_SAMPLES,
    }


def test_a_damaged_artifact_is_made_again_or_refused(run, data, workspace, materialize):
    first = run(data).report
    for path in workspace.artifacts.folder.iterdir():
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(InputError, match="stored file of source_dataset is damaged"):
        materialize("filtered_dataset", drop=0.3)
    again = run(data).report
    assert (again["version"], again["scored"]) == (first["version"], 0)


def test_one_asset_alone_takes_its_settings_from_the_launchpad(run, data, materialize):
    run(data)
    result = materialize("filtered_dataset", drop=0.5)
    (event,) = result.asset_materializations_for_node("filtered_dataset")
    assert event.metadata["kept"].value == 20
    assert isinstance(event.metadata["threshold"], dg.FloatMetadataValue)
    assert event.metadata["score histogram"].value.startswith("![score histogram](data:image/png")
    columns = [column.name for column in event.metadata["scores_file, columns"].value.columns]
    assert columns[:5] == ["row", "row_hash", "score", "status", "reason"]


def test_an_earlier_runs_failed_check_still_blocks(run, data, materialize):
    assert run(data).status == 0
    assert run(write_lines(data, [*example_rows(3), "{"])).status == 1
    with pytest.raises(InputError, match="samples failed its check few_invalid_rows"):
        materialize("sample_scores")
    with pytest.raises(InputError, match="samples failed its check few_invalid_rows"):
        materialize("filtered_dataset")


def test_inputs_from_different_versions_are_never_combined(run, data, materialize, tmp_path):
    run(data)
    materialize("base_model", model=str(tiny.save(tiny.network(seed=1), tmp_path / "other")))
    with pytest.raises(InputError, match="was made from another base_model"):
        materialize("sample_scores")


def test_a_checkpoint_that_was_overwritten_is_not_scored_as_the_old_one(run, data, materialize):
    run(data, "--model", tiny.save(tiny.network(), "checkpoint"))
    tiny.save(tiny.network(seed=1), "checkpoint")
    write_lines(data, example_rows(50))
    with pytest.raises(InputError, match="checkpoint has changed since base_model"):
        materialize("source_dataset", *FROM_SAMPLES)


def test_an_input_that_was_never_made_is_named(materialize):
    with pytest.raises(InputError, match="source_dataset has not been materialized"):
        materialize("samples")


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("definitions", ["torch", "transformers", "great_expectations", "matplotlib"]),
        ("cli.commands", ["torch", "transformers", "great_expectations", "scipy", "pandas"]),
        ("cli", ["dagster", "duckdb", "numpy"]),
        ("cli.audit.actions", ["dagster", "torch", "scipy", "matplotlib"]),
    ],
)
def test_heavy_libraries_wait_until_they_are_needed(module, heavy):
    code = f"import sys, larf_dagster.{module}; print([m for m in {heavy} if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
