import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from datasets import ClassLabel, Dataset, DatasetDict

import larf_dagster
from larf_dagster import GateError, InputError, filter_dataset
from tests.files import SECRET, SECRET_ROW, example_rows, read_lines, write_lines


def test_a_path_gives_what_the_command_gives(run, data):
    report = run(data, "--drop", 0.5).report

    async def as_in_a_notebook():
        return filter_dataset(data, out="clean")

    result = asyncio.run(as_in_a_notebook())

    assert (result.rows, result.kept, result.removed) == (40, 32, 8), "no flag is inherited"
    assert (result.name, result.kept_dataset, result.warnings) == ("data", None, {})
    assert (result.kept_file, len(read_lines(result.kept_file))) == (
        data.parent / "clean/kept.jsonl",
        32,
    )
    assert result.decisions().query("status == 'removed'").score.min() == result.threshold
    assert filter_dataset(data, drop=0.5).version == report["version"]


def test_a_dataset_comes_back_as_one_and_can_be_reviewed_and_forgotten(run, larf, workspace):
    rows = [*example_rows(19), SECRET_ROW | {"input": "", "category": "open_qa"}]
    labels = ClassLabel(names=sorted({row["category"] for row in rows}))
    dataset = Dataset.from_list(rows).cast_column("category", labels).select(range(19, -1, -1))

    result = filter_dataset(dataset)

    is_kept = result.decisions().status == "kept"
    assert result.kept_dataset.to_list() == [
        row for row, k in zip(dataset, is_kept, strict=True) if k
    ]
    assert (result.kept, result.kept_dataset.features) == (16, dataset.features)
    assert run(write_lines("same.jsonl", rows)).report["scored"] == 0
    assert larf("review", result.name, 1, "--remove", "--reason", "Wrong.").status == 0

    secret = result.decisions().row_hash[0]
    assert larf("audit", "forget", secret, "--reason", "Asked.").status == 0
    again = filter_dataset(dataset, drop=0)
    assert (again.invalid, again.kept, SECRET in str(again.kept_dataset[:])) == (1, 18, False)
    for path in workspace.artifacts.folder.glob("*.parquet"):
        assert SECRET not in str(pq.read_table(path).to_pylist())
    assert larf("audit", "verify").status == 0


def test_a_frame_comes_back_with_its_index_and_can_be_forgotten(run, larf, workspace):
    rows = [*example_rows(9), SECRET_ROW]
    frame = pd.DataFrame(rows, index=[f"id{n // 2}" for n in range(10)])
    frame["mixed"] = [
        1,
        "a",
        0.1 + 0.2,
        None,
        pd.NA,
        pd.NaT,
        np.arange(2),
        {"a": np.int64(1)},
        [],
        {},
    ]
    frame["at"] = pd.Timestamp("2026-01-02")

    result = filter_dataset(frame, name="chats")

    is_kept = (result.decisions().status == "kept").to_numpy()
    assert (result.kept, result.invalid, result.kept_dataset) == (8, 0, None)
    pd.testing.assert_frame_equal(result.kept_frame, frame[is_kept])
    values = [1, "a", 0.1 + 0.2, None, None, None, [0, 1], {"a": 1}, [], {}]
    stored = [(row["mixed"], row["at"]) for row in read_lines(result.kept_file)]
    assert stored == [(values[row], "2026-01-02T00:00:00") for row in np.flatnonzero(is_kept)]

    assert larf("audit", "forget", result.decisions().row_hash[9], "--reason", "Asked.").status == 0
    again = filter_dataset(frame, name="chats", drop=0, max_invalid_share=0.2)
    pd.testing.assert_frame_equal(again.kept_frame, frame[:9])
    assert not [p for p in workspace.artifacts.folder.glob("*.jsonl") if SECRET in p.read_text()]


def test_a_failed_check_is_raised(tiny_settings):
    settings = tiny_settings | {"model": Path(tiny_settings["model"])}
    with pytest.raises(GateError, match="share invalid") as raised:
        filter_dataset(write_lines("bad.jsonl", [*example_rows(3), "{"]), home="own", **settings)
    assert (raised.value.check, Path(".larf").exists()) == ("few_invalid_rows", False)


@pytest.mark.parametrize(
    ("given", "settings", "message"),
    [
        ("data.jsonl", {"dorp": 0.1}, "dorp: there is no such setting"),
        (DatasetDict(), {}, "not a DatasetDict: pick a split"),
        (Dataset.from_list([SECRET_ROW]).with_transform(dict), {}, "has a transform"),
        (Dataset.from_list([SECRET_ROW]).select([]), {}, "is empty"),
        (pd.DataFrame(), {}, "The frame is empty"),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), {}, "several columns named 'text'"),
        (pd.DataFrame([SECRET_ROW | {"image": b"PNG"}]), {}, "Row 0 .* it holds bytes"),
    ],
)
def test_a_mistake_is_an_input_error(given, settings, message):
    with pytest.raises(InputError, match=message):
        filter_dataset(given, **settings)


def test_the_version(larf):
    assert larf("--version").stdout == f"larf-dagster {larf_dagster.__version__}\n"


def test_calls_at_once_each_get_their_own_rows_and_settings(run):
    """Both datasets have the default name."""
    given = {0.5: Dataset.from_list(example_rows(20)), 0.2: Dataset.from_list(example_rows(10))}
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(filter_dataset, given[0.5], drop=0.5)]
        calls.append(pool.submit(filter_dataset, given[0.2]))
    assert [(c.result().rows, len(c.result().kept_dataset)) for c in calls] == [(20, 10), (10, 8)]


def test_a_call_that_fails_leaves_the_datasets_flags(run, data, workspace):
    run(data, "--drop", 0.5)
    with pytest.raises(InputError, match="no such folder"):
        filter_dataset(data, model="./mistyped")
    assert workspace.datasets.named("data").flags["drop"] == 0.5


def test_a_results_report_stays_its_own(run, data):
    report = filter_dataset(data).report_file
    before = report.read_bytes()
    filter_dataset(data, drop=0.5)
    assert report.read_bytes() == before


def test_out_may_start_from_home_and_spares_anothers_signature(run, data, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    assert filter_dataset(data, out="~/clean").kept_file == tmp_path / "me/clean/kept.jsonl"
    Path("me/clean/manifest.json.sig").write_bytes(bytes(119))
    with pytest.raises(InputError, match="sig was not written by larf"):
        filter_dataset(data, out="~/clean")


def test_a_gate_error_crosses_processes():
    error = pickle.loads(pickle.dumps(GateError("counts_add_up", "They do not.")))
    assert (error.check, str(error)) == ("counts_add_up", "They do not.")
