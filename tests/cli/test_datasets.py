"""Named datasets: their sources, and the flags that stay with them."""

from pathlib import Path

from tests.files import example_rows, write_lines


def test_flags_stay_with_their_dataset_until_replaced_or_forgotten(run, data):
    assert run(data, "--drop", 0.5, "--layer", 2).report["removed"] == 20
    assert run(data, "--model", "./mistyped").status == 2

    again = run("data", "--threshold", 2)

    assert (again.report["removed"], again.report["layer"]) == (0, 2)
    assert "Inherited from earlier runs: layer = 2." in again.stderr
    assert run(data, "--name", "other").report["layer"] == 1
    fresh = run(data, "--fresh")
    assert (fresh.report["removed"], "Inherited" in fresh.stderr) == (8, False)


def test_an_entry_is_run_by_its_name_and_a_shard_is_named_in_a_problem(run, tmp_path):
    Path("shards").mkdir()
    write_lines("shards/1.jsonl", example_rows(30))
    write_lines("shards/2.jsonl", [example_rows(31)[30], "{"])
    with Path("larf.toml").open("a") as file:
        file.write('[datasets.mine]\nsource = "shards/*.jsonl"\ndrop = 0')

    result = run("mine", "--out", "clean")

    assert (result.report["kept"], result.report["invalid"]) == (31, 1)
    assert f"row 31 (row 1 of {tmp_path}/shards/2.jsonl): not valid JSON" in result.stderr
    assert "gives 'mine' another source" in run("shards/1.jsonl", "--name", "mine").stderr
    assert "is part of the input" in run("mine", "--out", "shards").stderr
    assert "is part of the input" in run("shards", "--out", "shards/clean").stderr
    assert "is in the inbox" in run("shards", "--out", ".larf/inbox/clean").stderr
