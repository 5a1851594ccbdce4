"""The definitions, merged into those of a team that has assets, jobs and defaults of its own."""

import importlib
from pathlib import Path

import dagster as dg
import duckdb
import pytest

from larf_dagster import FilterResult, GateError, InputError, ReleasedModel, gate_model, load_kept
from larf_dagster.definitions import DATASETS, build_definitions
from tests import candidates
from tests.files import example_rows, write_lines

ENTRY = '[datasets.support]\nsource = "duckdb://warehouse.duckdb?table=chats"\n'
FILTERED, RELEASED = (dg.AssetKey(["safety", n]) for n in ("filtered_dataset", "released_adapter"))


def write_table(rows):
    file = write_lines("export.jsonl", rows)
    with duckdb.connect("warehouse.duckdb") as db:
        db.execute("CREATE OR REPLACE TABLE chats AS FROM read_json(?)", [str(file)])


class Team:
    def __init__(self, instance):
        self.instance, self.rows, self.then = instance, example_rows(10), lambda data: None
        self.stored, self.loaded = [], {}
        team = self

        class TheirStorage(dg.IOManager):
            def handle_output(self, context, obj):
                team.stored.append(context.asset_key.to_user_string())

            def load_input(self, context):
                raise AssertionError(f"{context.asset_key} is not theirs")

        # With no edge to order them, this priority would put it after source_dataset.
        @dg.asset(op_tags={"dagster/priority": -100})
        def chats():
            write_table(self.rows)

        @dg.asset
        def base_model():
            return "theirs"

        @dg.asset(ins={"data": dg.AssetIn(FILTERED)}, partitions_def=DATASETS)
        def trained(data: FilterResult):
            self.loaded["trained"] = data
            self.then(data)

        @dg.asset(ins={"filtered_dataset": dg.AssetIn(key_prefix="safety")})
        def counted(filtered_dataset):
            self.loaded["counted"] = filtered_dataset

        only_support = dg.SpecificPartitionsPartitionMapping(["support"])

        @dg.asset(ins={"model": dg.AssetIn(RELEASED, partition_mapping=only_support)})
        def deployed(model: ReleasedModel):
            self.loaded["deployed"] = model

        @dg.asset(ins={"rows": dg.AssetIn(["safety", "samples"])})
        def curious(rows):
            self.loaded["curious"] = rows

        nightly = dg.AssetSelection.assets(trained, counted).upstream()
        theirs = dg.Definitions(
            assets=[chats, base_model, trained, counted, deployed, curious],
            jobs=[dg.define_asset_job("nightly", nightly)],
            resources={"io_manager": TheirStorage()},
            executor=dg.multiprocess_executor,
        )
        ours = build_definitions(key_prefix="safety", upstream=["chats"])
        self.defs = dg.Definitions.merge(theirs, ours)

    def run(self, job, partition="support", **options):
        self.loaded.clear()
        return self.defs.resolve_job_def(job).execute_in_process(
            instance=self.instance, partition_key=partition, **options
        )

    def alone(self, asset, partition=None):
        self.run("__ASSET_JOB", partition, asset_selection=[dg.AssetKey(asset)])
        return self.loaded[asset]

    def refusal(self, asset, partition=None):
        """Return the error with which the asset's input fails to load."""
        with pytest.raises((InputError, dg.DagsterError)) as raised:
            self.alone(asset, partition)
        assert not self.loaded
        return getattr(raised.value, "user_exception", raised.value)

    def tick(self, kind, name):
        repository = self.defs.get_repository_def()
        store = {"safety_larf_store": self.defs.resources["safety_larf_store"]}
        shared = {"repository_def": repository, "resources": store}
        if kind == "sensor":
            context = dg.build_sensor_context(instance_ref=self.instance.get_ref(), **shared)
        else:
            context = dg.build_schedule_context(self.instance, **shared)
        with context:
            return getattr(repository, f"get_{kind}_def")(name).evaluate_tick(context)


@pytest.fixture
def team(instance, configure):
    configure(ENTRY)
    return Team(instance)


def test_their_training_gets_this_runs_rows_and_none_after_a_failed_check(team, workspace, larf):
    assert "'support' has no dataset" in str(team.refusal("counted"))
    team.rows = [{"prompt": f"Why {n}?", "chosen": "So.", "rejected": "No."} for n in range(10)]
    team.run("nightly")
    assert team.loaded["trained"].rows == 10, "their trainer may take preference pairs"
    team.rows = example_rows(20)
    run = team.run("nightly")

    data = team.loaded["trained"]
    assert (data.name, data.rows, data.kept, data.run_id) == ("support", 20, 16, run.run_id)
    assert team.loaded["counted"] == data
    assert len(load_kept(data.name, version=data.version, home=data.home)) == 16
    assert data.report_file.is_file()
    assert set(team.stored) == {"chats", "trained", "counted"}
    assert team.alone("trained", "support") == team.alone("counted") == data
    assert team.defs.load_asset_value(FILTERED, instance=team.instance) == data
    assert "samples cannot be an asset's argument" in str(team.refusal("curious"))

    removed = data.decisions().query("status == 'kept'").row_hash.iloc[0]
    workspace.reviews.record("support", [removed], "remove", "Wrong.")
    assert "review has removed" in str(team.refusal("counted"))

    team.rows = [row | {"output": ""} for row in example_rows(5)] + example_rows(5)
    assert not team.run("nightly", raise_on_error=False).success
    assert not team.loaded
    assert (workspace.outbox / "support" / "kept.parquet").exists(), "the old rows are still there"
    assert team.refusal("trained", "support").check == "few_invalid_rows"
    assert team.refusal("counted").check == "few_invalid_rows"

    larf("run", write_lines("other.jsonl", ["{"]))
    team.instance.add_dynamic_partitions(DATASETS.name, ["other"])
    assert "could be any of other, support" in str(team.refusal("counted"))


def test_their_asset_can_gate_in_the_same_run_and_deploy_only_what_passes_now(
    team, wired_model, workspace, larf, configure
):
    def gate(data):
        assert not workspace.dataset_lock("support").is_taken(), "gate_model would wait for ever"
        assert not workspace.model_lock.is_taken()
        gated.append(gate_model(candidates.adapter(wired_model), dataset=data.name))

    def confirm():
        assert larf("rollback", "support", live.adapter_version, "--reason", "Fine.").status == 0

    gated, team.then = [], gate
    team.run("nightly")
    live = team.alone("deployed")
    assert (live.adapter, live.data_version) == (gated[0].adapter, gated[0].data_version)

    harmful = candidates.adapter(wired_model, "harmful", helps=True)
    failed = gate_model(harmful, dataset="support").failed_checks
    assert workspace.release_link("support").resolve() == live.adapter
    assert team.refusal("deployed").check == failed[0]
    confirm()
    assert team.alone("deployed") == live

    configure(ENTRY, max_refusal_drop=1)
    assert "would not be released now" in str(team.refusal("deployed"))
    confirm()
    assert "max_refusal_drop" in team.alone("deployed").exceptions[0]

    larf("withdraw", "support", "--reason", "Retired.")
    refusal = team.refusal("deployed")
    assert (type(refusal), "withdrawn" in str(refusal)) == (GateError, True)


def test_the_sensor_the_schedule_and_the_jobs_work_under_a_prefix(team, configure):
    def execute(request):
        selection = request.asset_selection
        assert team.run("safety_refresh_dataset", asset_selection=selection).success

    configure(f"{ENTRY}finetune = true\n[automation]\nsettle_seconds = 0")
    team.instance.delete_dynamic_partition(DATASETS.name, "support")
    write_table(example_rows(10))
    (request,) = team.tick("sensor", "safety_changed_datasets").run_requests
    execute(request)
    assert (team.alone("deployed").adapter / "adapter_model.safetensors").exists()
    assert team.tick("schedule", "safety_stale_datasets").run_requests == []

    write_table(example_rows(11))
    job = team.defs.resolve_job_def("nightly")
    theirs = team.instance.create_run_for_job(job, tags={"dagster/partition": "support"})
    assert team.tick("schedule", "safety_stale_datasets").run_requests == [], "chats is being made"
    team.instance.report_run_canceled(theirs)
    (request,) = team.tick("schedule", "safety_stale_datasets").run_requests
    assert request.tags["larf/reason"] == "source_dataset is out of date"


def test_their_keys_and_executor_stay_and_two_copies_do_not_clash(team):
    second = build_definitions("staging", key_prefix="ml/staging", upstream=[["raw", "chats"]])
    merged = dg.Definitions.merge(team.defs, second)
    dg.Definitions.validate_loadable(merged)

    graph = merged.resolve_asset_graph()
    source = graph.get(dg.AssetKey(["ml", "staging", "source_dataset"]))
    assert source.parent_keys == {dg.AssetKey(["raw", "chats"])}
    assert graph.get(dg.AssetKey("base_model")).child_keys == set()
    executors = ("nightly", "safety_filter_dataset", "ml_staging_filter_dataset")
    names = [merged.resolve_job_def(job).executor_def.name for job in executors]
    assert names == ["multiprocess", "in_process", "in_process"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"key_prefix": "my team"}, "only letters, digits and underscores"),
        ({"key_prefix": ["a", ""]}, "only letters, digits and underscores"),
        ({"upstream": [3]}, "3 is neither"),
        ({"upstream": "raw//chats"}, "'raw//chats' is neither"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        build_definitions(**arguments)


def test_the_component_in_yaml(tmp_path, monkeypatch):
    folder = tmp_path / "their_project" / "defs" / "safety"
    folder.mkdir(parents=True)
    for package in (folder.parent, folder.parent.parent):
        (package / "__init__.py").touch()
    Path("pyproject.toml").write_text('[tool.dg.project]\nroot_module = "their_project"')
    (folder / "defs.yaml").write_text(
        "type: larf_dagster.LarfComponent\n"
        "attributes:\n  home: state/larf\n  key_prefix: safety\n  upstream: [raw/chats]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()

    defs = dg.load_from_defs_folder(path_within_project=tmp_path)

    source = defs.resolve_asset_graph().get(dg.AssetKey(["safety", "source_dataset"]))
    assert source.parent_keys == {dg.AssetKey(["raw", "chats"])}
    with dg.build_resources({"store": defs.resources["safety_larf_store"]}) as resources:
        assert resources.store.workspace().home == tmp_path / "state" / "larf"


def test_their_check_loads_the_dataset_inside_our_job(instance, configure):
    @dg.asset_check(asset="filtered_dataset")
    def enough(filtered_dataset):
        return dg.AssetCheckResult(passed=filtered_dataset.kept == len(load_kept("support")) == 8)

    configure(ENTRY)
    write_table(example_rows(10))
    defs = dg.Definitions.merge(dg.Definitions(asset_checks=[enough]), build_definitions())

    job = defs.resolve_job_def("filter_dataset")
    run = job.execute_in_process(instance=instance, partition_key="support")

    assert {e.check_name: e.passed for e in run.get_asset_check_evaluations()}["enough"]
