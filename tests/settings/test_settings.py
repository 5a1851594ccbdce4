from pathlib import Path

import pytest

from larf_dagster.basics.errors import InputError
from larf_dagster.settings.config import Config, load_settings


def test_flags_beat_the_file_and_the_file_beats_the_defaults():
    Path("larf.toml").write_text("layer = 3\nmax_tokens = 9")
    settings = load_settings({"layer": 0})
    assert (settings.layer, settings.max_tokens, settings.drop) == (0, 9, 0.2)


def test_a_new_choice_replaces_what_went_with_the_old_one():
    Path("larf.toml").write_text('threshold = 0.1\nmodel = "a/b"\nrevision = "v2"')
    settings = load_settings({"drop": 0.3, "model": "c/d"})
    assert (settings.threshold, settings.revision) == (None, None)


def test_each_layer_beats_the_one_below():
    Path("larf.toml").write_text(
        "seed = 1\nepochs = 1\nlayer = 1\n[datasets.a]\nepochs = 2\nlayer = 2"
    )
    settings = load_settings({"drop": 0.4}, "a", {"layer": 3, "threshold": 0.0})
    assert (settings.seed, settings.epochs, settings.layer, settings.threshold) == (1, 2, 3, None)


def test_what_was_given_for_one_model_does_not_pass_to_another():
    remembered = {"model": "a/b", "layer": 3, "trust_remote_code": True, "revision": "v2"}
    same, other = (load_settings({"model": name}, "a", remembered) for name in ("a/b", "c/d"))
    assert (same.layer, same.trust_remote_code, same.revision) == (3, True, "v2")
    assert (other.layer, other.trust_remote_code, other.revision) == (None, False, None)

    remembered = Config.read().to_remember({"layer": 3, "drop": 0.5}, "a", {})
    Path("larf.toml").write_text('model = "c/d"\nlayer = 1\n[datasets.b]\nmodel = "e/f"')
    settings = load_settings({}, "a", remembered)
    assert (settings.layer, settings.drop, load_settings({}, "b").layer) == (1, 0.5, None)


def test_trust_in_a_datasets_model_does_not_pass_to_a_candidate():
    Path("larf.toml").write_text("trust_remote_code = true")
    flags = ({}, {"candidate": "a/b"}, {"candidate": "a/b", "trust_remote_code": True})
    assert [load_settings(given).trust_remote_code for given in flags] == [True, False, True]


def test_a_margin_does_not_send_rows_to_an_api_that_is_named_later():
    remembered = {"guard": "a/b", "guard_margin": 0.3}
    later = [{"guard": "a/b"}, {"guard_url": "http://localhost/v1"}, {"guard": "c/d"}]
    assert [load_settings(f, "a", remembered).guard_margin for f in later] == [0.3, None, None]


def test_a_guards_format_does_not_pass_to_another_guard():
    remembered = {"guard": "a/b", "guard_format": "wildguard"}
    same, other = (load_settings({"guard": name}, "a", remembered) for name in ("a/b", "c/d"))
    assert (same.guard_format, other.guard_format) == ("wildguard", None)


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
        ('override = "few_invalid_rows"\nreason = "always"', {}, "not allowed in larf.toml"),
        ("", {"guard_url": "http://localhost/v1"}, "Name the model to ask"),
        ("", {"guard": "g", "guard_url": "http://me:key@localhost"}, "with no key or query"),
        ("", {"guard_margin": 0.2}, "Name the model that decides"),
        ("", {"guard_format": "wildguard"}, "Name the model that --guard-format describes"),
        ("", {"guard": "g", "guard_format": "tame"}, "guard_format: input should be 'llama-guard'"),
        ("", {"judge": "arbiter"}, "and its --judge-url together"),
        ("", {"judge_url": "http://localhost/v1"}, "and its --judge-url together"),
        ("[[datasets]]", {}, "must be a table"),
        ("", {"drop": 20}, "drop: give auto or a number .input should be less than 1"),
        ("", {"threshold": float("nan")}, "threshold: input should be a finite number"),
        ("", {"dtype": "float16"}, "'float32' or 'bfloat16'"),
    ],
)
def test_a_bad_setting_is_named(text, flags, message):
    Path("larf.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_settings(flags)


def test_a_threshold_does_not_pass_to_another_scorer():
    assert load_settings({"epochs": 1}, "data", {"threshold": 0.05}).threshold == 0.05
    assert load_settings({"scorer": "length"}, "data", {"threshold": 0.05}).threshold is None
