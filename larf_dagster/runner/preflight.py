"""Check a command's arguments before it registers a dataset or starts to score."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from larf_dagster.assets.overrides import overridden_checks
from larf_dagster.audit.signing import private_key
from larf_dagster.basics.errors import InputError
from larf_dagster.basics.progress import note
from larf_dagster.data.formats import detect_file
from larf_dagster.data.layouts import hints_for
from larf_dagster.data.names import split_suffix
from larf_dagster.data.sources import locate, open_origin
from larf_dagster.data.sources.local import LocalFiles
from larf_dagster.filtering.catalog import configured_source, discover_datasets, origin_of, was_read
from larf_dagster.gating.requests import load_evaluation_prompts, load_replay_prompts
from larf_dagster.notifications.triggers import notifying_failure
from larf_dagster.publishing.out_folder import OutFolder
from larf_dagster.runner.command_lock import hold_command_lock
from larf_dagster.runner.invocation import Invocation
from larf_dagster.settings.approvals import note_exceptions
from larf_dagster.settings.config import Values, describe_inherited
from larf_dagster.settings.fields import GATE_SETTINGS, Settings
from larf_dagster.store.datasets import Dataset, is_same_source
from larf_dagster.store.lineage import Lineage
from larf_dagster.store.workspace import Workspace


@contextmanager
def prepare_dataset(
    data: str,
    name: str | None,
    out: Path | None,
    invocation: Invocation,
    *,
    tune: bool,
    fresh: bool,
) -> Iterator[tuple[Dataset, OutFolder | None]]:
    """Check the arguments, register the dataset, and hold its command lock.

    `data` is a location or, if there is no such file, the name of a dataset.
    """
    config, workspace, source = invocation.config, invocation.workspace, locate(data)
    if name is None and not os.path.lexists(source):
        discover_datasets(config, workspace)
        if known := workspace.datasets.all().get(data):
            name, source = known.name, known.source
    origin = origin_of(source, workspace)
    chosen = origin.name if name is None else name
    configured = configured_source(chosen, config)
    if configured and not is_same_source(configured, source):
        raise InputError(f"{config.path} gives {chosen!r} another source: choose another --name.")

    with notifying_failure(workspace, name=chosen), hold_command_lock(chosen, workspace) as known:
        remembered = known.flags if known and not fresh else {}
        settings = check_settings(invocation, chosen, remembered, tune=tune)
        folder = out_folder(out, source, workspace) if out else None
        if isinstance(origin, LocalFiles):
            first, *others = origin.files()
            if not others:
                shown = data if str(first) == locate(data) else None
                detect_file(first, hints_for(settings), shown)
            if folder:
                with workspace.writing_to(folder.folder):
                    folder.require_usable(split_suffix(first)[1])

        named_by = known.origin if known and is_same_source(known.source, source) else "command"
        dataset = workspace.datasets.register(chosen, source, named_by, may_move=name is not None)
        if fresh:
            workspace.datasets.remember(dataset.key, {})
        yield dataset, folder


def check_settings(
    invocation: Invocation, name: str, remembered: Values, *, tune: bool
) -> Settings:
    config, flags = invocation.config, invocation.flags
    run_settings = invocation.settings_for(name, remembered)
    settings = run_settings.effective
    inherited, remedy = (
        config.inherited(flags, name, remembered),
        "`larf run --fresh` forgets them.",
    )
    if settings.candidate:  # the gate uses no setting of filtering or training
        inherited = {k: v for k, v in inherited.items() if k in (*GATE_SETTINGS, "repair")}
        remedy = "Give a flag to change one."
    if inherited:
        note(f"{describe_inherited(inherited)} {remedy}")
    overridden_checks(settings)
    note_exceptions(run_settings.exceptions)
    if settings.signing_key:
        private_key(settings.signing_key)
    if tune:
        load_evaluation_prompts(settings.eval_harmful, settings.eval_safe)
        load_replay_prompts(settings.replay_prompts)
    return settings


def out_folder(out: Path, source: str, workspace: Workspace) -> OutFolder:
    """Refuse a folder in the input, inbox or outbox, where results could be mistaken for data."""
    out = Path(os.path.expanduser(out))
    origin, target = open_origin(source), out.resolve()
    if any(target.is_relative_to(box.resolve()) for box in (workspace.inbox, workspace.outbox)):
        raise InputError(f"{out} is in the inbox or the outbox: give another folder with --out.")
    if isinstance(origin, LocalFiles) and origin.would_read(target):
        raise InputError(f"{out} is part of the input: give another folder with --out.")
    local = origin.path if isinstance(origin, LocalFiles) else None
    return OutFolder(out, workspace.artifacts, local)


def has_changed(dataset: Dataset, seen: Lineage, workspace: Workspace) -> bool:
    """Return whether the source differs from what was last read, or False if it is unreachable."""
    try:
        signature = origin_of(dataset.source, workspace).signature()
    except InputError:
        return False
    return not was_read(dataset.source, signature, seen)
