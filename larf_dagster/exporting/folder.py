"""Write the folder that another trainer uses: rows, config, replay and a manifest."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from larf_dagster.audit.describe import version_manifest
from larf_dagster.audit.history import History
from larf_dagster.audit.manifest import ExportRecord, Manifest
from larf_dagster.audit.signing import manifest_attachments
from larf_dagster.basics.errors import InputError
from larf_dagster.basics.files import abandoned_drafts, draft_in, remove
from larf_dagster.basics.hashing import hash_entries
from larf_dagster.basics.progress import note
from larf_dagster.calibration.results import Model
from larf_dagster.checks.strict import warn
from larf_dagster.exporting.row_files import Tally, write_messages, write_tokens
from larf_dagster.exporting.rows import (
    ExportRow,
    count_fitting,
    kept_rows,
    replay_rows,
    spread,
)
from larf_dagster.exporting.targets import TARGETS
from larf_dagster.exporting.targets.base import REPLAY_PROMPTS, ROWS, Plan, Target
from larf_dagster.filtering.as_scored import recorded_files, trusts_remote_code
from larf_dagster.filtering.trainable import Trainable
from larf_dagster.gating.replay_requests import requests_to_replay
from larf_dagster.gating.requests import load_replay_prompts
from larf_dagster.publishing.out_folder import OutFolder
from larf_dagster.safety.replay_strength import in_each_step
from larf_dagster.safety.requests import Requests
from larf_dagster.settings.approvals import GateException
from larf_dagster.settings.fields import Settings


def write_export(
    trainable: Trainable,
    trainer: str,
    out: OutFolder,
    settings: Settings,
    exceptions: Sequence[GateException],
) -> Manifest:
    """Write the folder, in place of an earlier export. An error leaves that one as it was."""
    workspace = trainable.workspace
    with workspace.writing_to(out.folder):
        out.require_room_for([ROWS])
        if out.holds_filtered_files():
            raise InputError(f"{out.folder} holds filtered files: give another folder with --out.")
        for abandoned in abandoned_drafts(out.folder):
            remove(abandoned)
        with draft_in(out.folder) as draft:
            draft.mkdir()
            record = _fill(draft, trainable, trainer, settings)
            record = record.model_copy(update={"exceptions": list(exceptions)})
            history = History(trainable.dataset, workspace)
            manifest = version_manifest(history, history.find(trainable.version))
            changes = {"files": hash_entries(draft), "export": record}
            manifest = manifest.model_copy(update=changes).with_checksum()
            for name, content in manifest_attachments(manifest, settings.signing_key).items():
                (draft / name).write_bytes(content)
            drafts = {ROWS: draft / ROWS} | {path.name: path for path in draft.iterdir()}
            out.require_room_for(drafts)

            # In this order, `audit forget` either names the folder or stops it being written.
            details = {"folder": str(out.folder.absolute()), **workspace.actor, "trainer": trainer}
            workspace.ledger.record_event(
                "written", trainable.version, details | {"checksum": manifest.checksum}
            )
            workspace.ledger.require_no_barred_rows(trainable.version)
            out.replace_with(drafts)
    return manifest


def _fill(folder: Path, trainable: Trainable, trainer: str, settings: Settings) -> ExportRecord:
    target, most = TARGETS[trainer], settings.train_max_tokens
    model = trainable.lineage.result(Model)
    if target.tokens and model.handling and (packed := model.handling.dequantized_from):
        raise InputError(
            f"{model.files.name} is quantized with {packed}, which {trainer} would not undo and "
            "cannot train: use `larf finetune`, or filter with a copy that has plain weights."
        )
    count = count_fitting(trainable, most)
    if too_long := trainable.filtered.kept - count:
        message = f"rows over --train-max-tokens ({most:,}) are left out ({too_long:,})."
        warn("kept_rows_fit", message, settings)
    replayed: list[ExportRow] = []
    if settings.replay and target.can_protect:
        _write_own_prompts(requests_to_replay(settings), folder / REPLAY_PROMPTS)
    elif settings.replay:
        replayed = replay_rows(trainable, count, requests_to_replay(settings), settings)

    def rows() -> Iterator[ExportRow]:
        return spread(replayed, kept_rows(trainable, most, as_scored=bool(target.tokens)), count)

    tally, reads = write_messages(rows(), target, folder / ROWS), ROWS
    if tally.misread and target.tokens:
        write_tokens(rows(), folder / (reads := target.tokens))
    _warn(tally, target, model.files.name, settings)
    plan = Plan(
        dataset=trainable.dataset.name,
        version=trainable.version,
        home=trainable.workspace.home,
        model=_name_of_model(trainable, target),
        revision=model.files.revision,
        trust_remote_code=trusts_remote_code(trainable),
        bfloat16=(model.device, model.dtype) == ("cuda", "bfloat16"),
        lora_pattern=model.handling.lora_pattern if model.handling else None,
        settings=settings,
        reads=reads,
        all_plain=tally.all_plain,
        has_replay_prompts=(folder / REPLAY_PROMPTS).exists(),
    )
    for name, text in target.configs(plan).items():
        (folder / name).write_text(text, encoding="utf-8")
    return ExportRecord(
        trainer=trainer,
        reads=reads,
        rows=count,
        too_long=too_long,
        replay=None if not settings.replay else "loss" if target.can_protect else "rows",
        replay_strength=settings.replay if target.can_protect else in_each_step(settings.replay),
        refusal_rows=tally.replayed["refusal"],
        answer_rows=tally.replayed["answer"],
    )


def _write_own_prompts(requests: Requests, path: Path) -> None:
    if requests.harmful != load_replay_prompts().harmful:
        path.write_text("".join(json.dumps({"prompt": p}) + "\n" for p in requests.harmful))


def _name_of_model(trainable: Trainable, target: Target) -> str:
    files = trainable.lineage.result(Model).files
    if files.revision or not target.tokens:
        return files.name
    return str(recorded_files(trainable).folder)  # it may have been moved


def _warn(tally: Tally, target: Target, model: str, settings: Settings) -> None:
    if tally.replayed["refusal"]:
        note(
            f"Replay's rows are the answers of {model}. They protect a model less than `protect` "
            "does, so check the result with `larf gate`."
        )
    if target.tokens:
        if tally.misread:
            warn(
                "trainer_reads_rows",
                f"this trainer would misread some rows of {ROWS} ({tally.misread:,}). So "
                f"its config reads the scored tokens (`{target.tokens}`), which suit only {model}."
                + f" From {ROWS} it would train on turns of weight 0."
                * bool(tally.weighted),
                settings,
            )
        return
    if tally.weighted:
        warn(
            "trainer_reads_rows",
            f"some rows have a turn of weight 0 ({tally.weighted:,}). Check that your "
            "service reads `weight`, as OpenAI's does, or it will train on those turns.",
            settings,
        )
    if tally.reasoning:
        warn(
            "trainer_reads_rows",
            f"some rows have `reasoning_content` ({tally.reasoning:,}), which is not in "
            "OpenAI's format. Check that your service takes it.",
            settings,
        )
