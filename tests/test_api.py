import asyncio
from pathlib import Path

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
        assert SECRET not in str(Dataset.from_parquet(str(path), cache_dir="cache")[:])
    assert larf("audit", "verify").status == 0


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
    ],
)
def test_a_mistake_is_an_input_error(given, settings, message):
    with pytest.raises(InputError, match=message):
        filter_dataset(given, **settings)


def test_the_version(larf):
    assert larf("--version").stdout == f"larf-dagster {larf_dagster.__version__}\n"
