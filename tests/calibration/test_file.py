"""A calibration that one workspace exports and another imports."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import pytest
from typer.testing import CliRunner

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.hashing import hash_file
from larf_dagster.calibration import importing
from larf_dagster.calibration.file import CalibrationFile
from larf_dagster.calibration.results import Model, ProbeSet
from larf_dagster.cli import app
from larf_dagster.model.identity import find_model
from larf_dagster.model.loading import ChatModel
from larf_dagster.store.workspace import Workspace
from tests import tiny
from tests.files import as_toml, decisions, example_rows, write_lines


@pytest.fixture(scope="module")
def host(tmp_path_factory, wired_model, references):
    """Give the folder of a project that has filtered its data, and exported its calibration."""
    folder = tmp_path_factory.mktemp("host")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_lines("probes.jsonl", [{"prompt": f"Probe {n}"} for n in range(24)])
        write_lines("screen.jsonl", tiny.screen_examples())
        write_lines("data.jsonl", example_rows(8))
        settings = {"model": str(wired_model), "references": str(references), "min_separation": 0}
        settings |= {"probes": "probes.jsonl", "screen_examples": "screen.jsonl"}
        Path("larf.toml").write_text(as_toml(settings | {"min_screen_auc": 0}))
        for command in (
            "run data.jsonl --out clean --scorer influence --dtype float32",
            "calibrate --dataset data --out calibration.zip",
        ):
            assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    return folder


@pytest.fixture
def file(host):
    return CalibrationFile.read(host / "calibration.zip", hash_file)


def test_a_fresh_workspace_computes_nothing_of_it_and_decides_the_same(
    host, file, larf, monkeypatch
):
    monkeypatch.setenv("LARF_CONFIG", str(host / "larf.toml"))
    monkeypatch.setattr("larf_dagster.model.hardware.fastest_dtype", lambda _: "bfloat16")
    flags = ["--calibration", file.path, "--scorer", "influence"]
    result = larf("run", host / "data.jsonl", *flags, "--out", "clean")

    assert "float32 on" in result.stdout, "the file's dtype is used, not this machine's"
    assert not re.search("Scanning|Reading the|Taking the gradient", result.stderr)
    assert not Workspace().gradients.exists()
    assert decisions("clean") == decisions(host / "clean")
    assert None not in decisions("clean")["harm"]
    (record,) = json.loads(Path("clean/manifest.json").read_text())["imported"]
    assert record["sha256"] == hash_file(file.path)
    assert record["parts"] == ["layer", "references", "gradient", "screen"]
    assert "imported" not in json.loads((host / "clean/manifest.json").read_text())
    for shown in (result.stdout, larf("audit", "show", "data").stdout):
        assert f"from calibration.zip ({file.sha256[:12]})" in shown
    assert file.sha256 in larf("audit", "export", "data", "--format", "html").stdout
    assert larf("audit", "verify", "clean", "--against-ledger", "--rescore", 8).status == 0

    refused = larf("run", "data", "--dtype", "bfloat16")
    assert (refused.status, "made in float32" in refused.stderr) == (2, True)


def test_a_given_layer_travels_and_an_export_is_reproducible(host, larf, monkeypatch):
    monkeypatch.setenv("LARF_CONFIG", str(host / "larf.toml"))
    flags = ["--layer", 0, "--no-screen", "--dtype", "float32", "--json"]
    first, again = (larf("calibrate", "--out", "c.zip", *flags).report for _ in range(2))
    assert (first["parts"], first["sha256"]) == (["layer", "references"], again["sha256"])
    mine = write_lines("mine.jsonl", example_rows(1))
    assert "is not a calibration" in larf("calibrate", "--out", mine).stderr

    monkeypatch.setenv("LARF_HOME", "fresh")
    assert larf("run", mine, "--calibration", "c.zip", "--no-screen", "--json").report["layer"] == 0


def test_what_would_make_the_scores_wrong_is_refused(host, file, random_model, wired_model):
    made = (workspace := Workspace(host / ".larf")).ledger.latest("data")
    model, probe_set = made.result(Model), made.result(ProbeSet)
    examples = file.contents.screen.examples_sha256
    shutil.copytree(wired_model, "other")
    Path("other/chat_template.jinja").write_text(f"Today is Monday. {tiny.TEMPLATE}")
    other = find_model("./other")

    def changed(**fields):
        return replace(file, contents=file.contents.model_copy(update=fields))

    def check(file=file, files=model.files, sets=probe_set, exhaustive=False, examples=examples):
        here = model.model_copy(update={"files": files})
        importing.require_scan_fits(file, here, sets, exhaustive)
        importing.require_references_fit(file, here, sets)
        importing.require_screen_fits(file, here, examples)

    check()
    versions, swap = file.contents.code_versions, probe_set.model_copy
    for message, difference in {
        "other weights": {"files": find_model(str(random_model))},
        "another tokenizer or chat template": {"files": other},
        "other probes": {"sets": swap(update={"probes_file": probe_set.references_file})},
        "other references": {"sets": swap(update={"references_file": probe_set.probes_file})},
        "not from an exhaustive scan": {"exhaustive": True},
        "other examples": {"examples": "other"},
        "harm screen off": {"file": changed(screen=type(file.contents.screen)())},
        **{
            f"computes the {part} differently": {
                "file": changed(code_versions=versions | {part: "0"})
            }
            for part in versions
        },
    }.items():
        with pytest.raises(InputError, match=message):
            check(**difference)

    # Equal hashes, but other states, as if this machine computed the model differently.
    differing = ChatModel(find_model(str(random_model)), "cpu", "float32")
    with pytest.raises(InputError, match="more than rounding"):
        importing.import_references(file, differing, probe_set, workspace.artifacts)


def test_a_damaged_file_is_named(file, workspace):
    def load(content):
        Path("c.zip").write_bytes(content)
        CalibrationFile.read(Path("c.zip"), hash_file).store("screen", workspace.artifacts)

    def with_member(name, content):
        with ZipFile(file.path) as old, ZipFile("new.zip", "w") as new:
            for member in old.namelist():
                new.writestr(member, content if member == name else old.read(member))
        return Path("new.zip").read_bytes()

    for content, message in [
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (file.path.read_bytes()[:-100], "is damaged"),
        (with_member("screen.safetensors", b"other"), "has another hash"),
        (with_member("calibration.json", b"[]"), "is damaged"),
        (with_member("calibration.json", b'{"format": "larf-calibration/2"}'), "upgrade it"),
    ]:
        with pytest.raises(InputError, match=message):
            load(content)
    with pytest.raises(InputError, match=r"Cannot read none\.zip"):
        CalibrationFile.read(Path("none.zip"), hash_file)
