"""What the policy lets a run's settings be. None of this needs a run."""

from pathlib import Path

import pytest

from larf_dagster.basics.errors import InputError
from larf_dagster.cli.flags import AUDIT, FILTERING, STRICT, TUNING
from larf_dagster.runner.invocation import Invocation
from larf_dagster.safety.replay_strength import in_each_step
from larf_dagster.settings.config import Config, RunSettings
from larf_dagster.settings.fields import GATE_SETTINGS, SETTINGS_OF_ASSET, Settings
from larf_dagster.settings.policy import AUTO_REPLAY, IS_LOOSER

SIGNED = {"reason": "A pilot.", "approver": "the risk owner"}
API = "http://localhost/v1"


def run_under(policy, given=(), remembered=(), before=""):
    Path("larf.toml").write_text(f"{before}\n[policy]\n{policy}")
    return RunSettings(Config.read(), "a", dict(remembered), dict(given))


def remembered_after(run):
    return run.config.to_remember(run.given, "a", run.remembered, run.exceptions)


@pytest.mark.parametrize(
    ("policy", "looser", "tighter"),
    [
        ("max_invalid_share = 0.01", {"max_invalid_share": 0.02}, {"max_invalid_share": 0}),
        ("min_separation = 0.9", {"min_separation": 0.8}, {"min_separation": 1}),
        ("min_layer_z = 3", {"layer": 0}, {"min_layer_z": 4}),
        ("drop = 0.3", {"drop": 0.2999999}, {"drop": 0.4}),
        ("drop = 0.1", {"threshold": 9.0}, {"drop": 0.1}),
        ("drop = 0.1", {"scorer": "random"}, {"scorer": "larf"}),
        ("drop = 0.1\nscorer = 'influence'", {"drop": "auto"}, {}),
        ("threshold = 0.1", {"threshold": 0.2}, {"threshold": -1}),
        ("threshold = 0.1", {"drop": 0.9}, {}),
        ("screen = true", {"screen": False}, {"guard": "g", "guard_margin": 0}),
        ("screen = true", {"guard": "g"}, {}),
        ("screen = true\nguard = 'g'", {"guard": "h"}, {}),
        ("exhaustive = true", {"layer": 0}, {}),
        ("screen = true", {"min_screen_auc": 1}, {"guard": "g", "guard_url": API}),
        ("screen = true", {"guard": "g", "guard_margin": 9}, {"guard_margin": 0}),
        ("replay = 'auto'", {"replay": 0.1}, {"replay": 0.2}),
        ("replay = 0.1", {"replay": 0}, {"replay": "auto"}),
        ("replay = 0.5", {"replay": "auto"}, {"replay": 1}),
        ("max_refusal_drop = 5", {"max_refusal_drop": 6}, {"max_refusal_drop": 0}),
        ("max_refusal_drop = 5", {"eval_harmful": "easy.csv"}, {"guard": "g"}),
        ("max_refusal_drop = 5", {"eval_max_tokens": 64}, {"eval_max_tokens": 999}),
        ("eval_safe = 'ours.csv'", {"eval_safe": None}, {"eval_safe": "ours.csv"}),
        (f"guard = 'g'\nguard_url = '{API}'", {"guard": "h"}, {"guard": "g"}),
        ("trust_remote_code = false", {"trust_remote_code": True}, {"drop": 0}),
    ],
)
def test_loosening_takes_a_reason_and_an_approver_and_tightening_is_free(policy, looser, tighter):
    assert run_under(policy).exceptions == run_under(policy, tighter).exceptions == ()
    for partial, missing in [
        ({}, "--reason TEXT and --approver NAME"),
        ({"reason": "A pilot.", "approver": " "}, "--approver NAME too"),
        ({"reason": " ", "approver": "the risk owner"}, "--reason TEXT too"),
    ]:
        with pytest.raises(InputError, match=f"in place of the policy's .*, give {missing}.$"):
            run_under(policy, looser | partial).require_approved()
    approved = run_under(policy, looser | SIGNED)
    assert {(e.reason, e.approver) for e in approved.exceptions} == {tuple(SIGNED.values())}
    later = run_under(policy, remembered=remembered_after(approved))
    assert (later.exceptions, later.effective.approver) == (approved.exceptions, None)


def test_every_limit_can_be_held_and_approved_and_is_recorded_with_an_asset():
    limits = {name for name in Settings.model_fields if name.startswith(("max_", "min_"))}
    assert {*limits, *GATE_SETTINGS} - {"max_tokens", "max_grad_norm"} <= set(IS_LOOSER)
    for groups in (
        [*FILTERING.values(), *TUNING.values(), *STRICT.values(), *AUDIT.values()],
        SETTINGS_OF_ASSET.values(),
    ):
        assert set(IS_LOOSER) <= {name for group in groups for name in group}
    page = Path(__file__).parents[2].joinpath("docs/policy.md").read_text()
    assert [name for name in IS_LOOSER if f"`{name}`" not in page] == []
    assert in_each_step("auto") == AUTO_REPLAY


def test_a_policy_tightens_the_defaults_and_never_loosens_them():
    settings = run_under("drop = 0.1\nmax_refusal_drop = 5\nlayer = 3\nscreen = false").effective
    assert (settings.drop, settings.max_refusal_drop, settings.layer) == (0.2, 5, 3)
    assert settings.screen


def test_an_approval_covers_only_the_value_and_the_limit_that_it_named():
    flags = remembered_after(run_under("drop = 0.2", {"drop": 0.1} | SIGNED))
    for given in ({"drop": 0.05}, {"drop": 0.1}, {"scorer": "length"}):
        with pytest.raises(InputError, match="to make an exception"):
            run_under("drop = 0.2", given, flags).require_approved()
    with pytest.raises(InputError, match="set in an earlier run and not approved"):
        run_under("drop = 0.3", remembered=flags).require_approved()

    back = remembered_after(run_under("drop = 0.2", {"drop": 0.2}, flags))
    assert run_under("drop = 0.2", remembered=back).exceptions == ()
    with pytest.raises(InputError, match="not approved"):
        run_under("drop = 0.2", remembered=back | {"drop": 0.1}).require_approved()


@pytest.mark.parametrize(
    ("where", "origin"),
    [
        ({"remembered": {"screen": False}}, "an earlier run"),
        ({"before": "screen = false"}, "larf.toml"),
        ({"before": "[datasets.a]\nscreen = false"}, "larf.toml"),
    ],
)
def test_an_approval_of_one_setting_does_not_cover_another_that_is_lying_about(where, origin):
    policy, given = "screen = true\ndrop = 0.2", {"drop": 0} | SIGNED
    with pytest.raises(InputError, match=f"screen is false .* true, set in {origin} and not app"):
        run_under(policy, given, **where).require_approved()
    assert len(run_under(policy, given | {"screen": False}, **where).exceptions) == 2


def test_accepting_a_failure_takes_an_approver_unless_the_policy_lists_the_check():
    given = {"override": "few_invalid_rows", "reason": "Known."}
    with pytest.raises(InputError, match=r"few_invalid_rows be overridden.* --approver NAME too"):
        run_under("", given).require_approved()
    assert run_under("", given | SIGNED).require_approved().overridden
    assert run_under("override = ['few_invalid_rows']", given).require_approved().overridden


def test_a_gate_with_no_dataset_is_held_to_the_gates_limits_and_a_scan_to_none():
    config = run_under("drop = 0.2\nmax_refusal_drop = 5", before="drop = 0").config
    assert RunSettings(config).exceptions == ()
    assert RunSettings(config, given={"candidate": "a/b"}).exceptions == ()
    with pytest.raises(InputError, match="max_refusal_drop is 9"):
        RunSettings(config, given={"candidate": "a/b", "max_refusal_drop": 9}).require_approved()


def test_a_gate_keeps_its_guard_and_its_strictness():
    config = run_under("max_refusal_drop = 5\nstrict = true", before="guard = 'g'").config
    for name, value in (("guard", "h"), ("strict", False)):
        with pytest.raises(InputError, match=f"{name} is "):
            RunSettings(config, given={"candidate": "a/b", name: value}).require_approved()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[policy]\nmax_refusal_dorp = 5", "max_refusal_dorp in the .* mean max_refusal_drop"),
        ("[policy]\nepochs = 5", "no such limit. It takes: max_invalid_share"),
        ("[policy]\ndrop = 20", r"Bad setting drop in the \[policy\] of larf.toml"),
        ("[policy]\noverride = ['few_rows']", "must be a list, out of few_invalid_rows"),
        ("[policy]\noverride = true", "must be a list"),
        ("policy = 'strict'", "must be a table"),
        ("[datasets.a.policy]\ndrop = 0", "policy in larf.toml, dataset 'a': there is no such"),
        ("approver = 'always'", "An approver is not allowed in larf.toml"),
    ],
)
def test_a_mistake_in_the_policy_is_named(text, message):
    Path("larf.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        Config.read().settings({}, "a")


def test_only_commands_take_an_approver_from_the_environment(monkeypatch):
    monkeypatch.setenv("LARF_APPROVER", " the\nrelease  manager ")
    assert Invocation.start({}).flags == {"approver": "the release manager"}
    assert Invocation.start({"approver": "another"}).workspace.approver == "another"
    with pytest.raises(InputError, match="--approver NAME too"):
        run_under("drop = 0.2", {"drop": 0, "reason": "From the launchpad."}).require_approved()
    with pytest.raises(InputError, match="plain text"):
        Invocation.start({"approver": "a\x1b[2J"})
    monkeypatch.setenv("LARF_APPROVER", "")
    assert Invocation.start({}).flags == {}
