"""Write the shell commands that can get a model past a failed gate."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from larf_dagster.gating.candidate import Candidate
from larf_dagster.gating.results import EVALUATIONS, Evaluation
from larf_dagster.safety.gate import RULES
from larf_dagster.settings.fields import GATE_SETTINGS
from larf_dagster.store.datasets import SCAN_PARTITION
from larf_dagster.store.lineage import Lineage
from larf_dagster.store.workspace import Workspace
from larf_dagster.training.results import Adapter

# `larf gate` remembers nothing without a dataset, so a command repeats these if they were given.
REPEATED = (
    *("base", "base_url", "data_version", "device", "dtype", "trust_remote_code"),
    *(*GATE_SETTINGS, "guard_timeout", "judge_timeout", "url_timeout", "url_concurrency"),
    *("signing_key", "override", "reason", "approver"),
)


def next_commands(made: Lineage, flags: Mapping[str, Any], workspace: Workspace) -> list[str]:
    """List what to try after the run that made these records, which was given these flags."""
    evaluated = made.record(*EVALUATIONS)
    failed = {verdict.check for verdict in evaluated.verdicts if verdict.blocks}
    if failed.isdisjoint(rule.check for rule in RULES):
        return []
    key = evaluated.partition_key
    dataset = None if key == SCAN_PARTITION else workspace.datasets.get(key).name
    # An override lasts for one run, and only the commands for `larf gate` repeat it.
    is_barred = evaluated.result_as(Evaluation).standing_failures and "override" not in flags
    can_repair = not (evaluated.settings.get("repair") or is_barred)
    if candidate := made.find(Candidate):
        given = {name: flags[name] for name in REPEATED if name in flags}
        options = {"dataset": dataset, **given, "repair": True}
        again = _command("gate", evaluated.settings["candidate"], options, workspace)
        return [again] if can_repair and candidate.kind != "endpoint" else []
    assert dataset is not None
    changes = _changes(made.record(Adapter).settings, can_repair)
    return [_command("finetune", dataset, change, workspace) for change in changes]


def _changes(trained_with: Mapping[str, Any], can_repair: bool) -> Iterator[dict[str, Any]]:
    """Yield flags for `larf finetune`. The dataset remembers all the others."""
    if can_repair:
        yield {"repair": True}
    if trained_with["replay"] != "auto":
        yield {"replay": "auto"}
    elif not can_repair:
        yield {"learning_rate": trained_with["learning_rate"] / 2}


def _command(verb: str, subject: str, options: Mapping[str, Any], workspace: Workspace) -> str:
    flags = [word for name, value in options.items() for word in _flag(name, value)]
    words = [*flags, "--", subject] if subject.startswith("-") else [subject, *flags]
    is_usual = workspace.home == Workspace().home
    home = "" if is_usual else f"LARF_HOME={shlex.quote(str(workspace.home))} "
    return home + shlex.join(["larf", verb, *words])


def _flag(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    return [] if value is None else [f"--{flag}", str(value)]
