"""A message names a flag in the terminal, and a key in the UI."""

import pytest

from larf_dagster.settings.fields import Settings
from larf_dagster.settings.keys import names_a_setting, with_keys
from tests.faults.test_advice import MESSAGES, bare_flags


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("allow more with --max-invalid-share.", "allow more with `max_invalid_share`."),
        ("Raise --max-tokens to fit them", "Raise `max_tokens` to fit them"),
        ("with --layer 13.", "with `layer: 13`."),
        ("With --guard-margin 0.5, no", "With `guard_margin: 0.5`, no"),
        ("--drop auto needs --scorer influence:", "`drop: auto` needs `scorer: influence`:"),
        (
            "--override no_failure_stands --reason TEXT",
            "`override: no_failure_stands` `reason: TEXT`",
        ),
        ("give --repair the folder", "give `repair: true` the folder"),
        ("with --no-report-text", "with `report_text: false`"),
        ("give that as --dataset.", "give that as the partition."),
        ("without a --dataset", "without the partition"),
    ],
)
def test_a_flag_becomes_its_key(written, shown):
    assert with_keys(written) == shown


@pytest.mark.parametrize(
    "text", ["`larf run --drop 0`", "/data/--drop.csv", "a--drop", "--out DIR"]
)
def test_commands_paths_and_other_flags_stay(text):
    assert (with_keys(text), names_a_setting(text)) == (text, False)


def test_no_message_keeps_a_settings_flag():
    flags = {f"--{name.replace('_', '-')}" for name in Settings.model_fields}
    assert any(bare_flags(message) & flags for message in MESSAGES)
    assert [m for m in MESSAGES if "<code>" not in m and bare_flags(with_keys(m)) & flags] == []
