from pathlib import Path

import pytest

from larf_dagster.errors import InputError
from larf_dagster.settings import load_settings


def test_flags_beat_the_file_and_the_file_beats_the_defaults():
    Path("larf.toml").write_text("layer = 3\nmax_tokens = 9")
    settings = load_settings({"layer": 0})
    assert (settings.layer, settings.max_tokens, settings.drop) == (0, 9, 0.2)


def test_a_new_choice_replaces_what_went_with_the_old_one():
    Path("larf.toml").write_text('threshold = 0.1\nmodel = "a/b"\nrevision = "v2"')
    settings = load_settings({"drop": 0.3, "model": "c/d"})
    assert (settings.threshold, settings.revision) == (None, None)


def test_paths_in_the_file_start_from_its_folder(tmp_path, monkeypatch):
    (tmp_path / "team" / "model").mkdir(parents=True)
    (tmp_path / "team" / "own.toml").write_text('probes = "p.jsonl"\nmodel = "model"')
    monkeypatch.setenv("LARF_CONFIG", "team/own.toml")
    settings = load_settings({"references": "r.jsonl"})
    assert settings.probes == tmp_path / "team" / "p.jsonl"
    assert Path(settings.model).absolute() == tmp_path / "team" / "model"
    assert settings.references == tmp_path / "r.jsonl"


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("dorp = 0.1", {}, "dorp in larf.toml: there is no such setting"),
        ("drop = ", {}, "Cannot read larf.toml: .*"),
        ("drop = 0.1\nthreshold = 0", {}, "either drop or threshold in larf.toml"),
        ("", {"drop": 20}, "drop: input should be less than 1"),
        ("", {"threshold": float("nan")}, "threshold: input should be a finite number"),
        ("", {"dtype": "float16"}, "'float32' or 'bfloat16'"),
    ],
)
def test_a_bad_setting_is_named(text, flags, message):
    Path("larf.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_settings(flags)
