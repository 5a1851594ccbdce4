"""Train an adapter on the filtered dataset, and store it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
from filelock import FileLock
from pydantic import TypeAdapter

from larf_dagster.basics.errors import GateError
from larf_dagster.basics.hashing import hash_entries
from larf_dagster.filtering.results import Filtered, Samples
from larf_dagster.model.adapters import sample_logits
from larf_dagster.model.loading import ChatModel
from larf_dagster.safety.replay_strength import in_each_step
from larf_dagster.settings.fields import Settings
from larf_dagster.store.workspace import CHECKPOINT, Workspace
from larf_dagster.training.log import CURVE_FILE, LOG_FILE, TrainingLog
from larf_dagster.training.lora import new_adapter, require_reloads, save_adapter
from larf_dagster.training.loss_curve import loss_curve
from larf_dagster.training.options import TrainingOptions
from larf_dagster.training.replay import load_line, load_replay
from larf_dagster.training.results import Adapter, Replay
from larf_dagster.training.trainer import closing_push, train
from larf_dagster.training.training_set import (
    HELD_OUT,
    TOO_LONG,
    TRAINED,
    build_training_set,
)


def train_adapter(
    model: ChatModel,
    samples: Samples,
    filtered: Filtered,
    replay: Replay,
    settings: Settings,
    key: str,
    workspace: Workspace,
) -> Adapter:
    """Train, or resume from the checkpoint under `key`, which hashes all of the inputs."""
    artifacts, options = workspace.artifacts, TrainingOptions.of(settings)
    with _scratch(workspace.training / key) as scratch:
        replayed = load_replay(model, replay, artifacts)
        data = build_training_set(samples, filtered, settings, artifacts, scratch)
        # Check the files again now that they have been read. Training uses its own copy.
        read = (*samples.artifacts, *filtered.artifacts, *replay.artifacts)
        if not all(map(artifacts.is_intact, read)):
            raise GateError("files_intact", "The training data changed after it was checked.")

        with new_adapter(model, options) as adapted:
            line = load_line(replay, artifacts)
            push = closing_push(model, line, replayed, options, settings.generation_batch)
            checkpoint = scratch / CHECKPOINT
            log = train(
                model.decoder, data.rows, data.held_out, replayed, options, checkpoint, push
            )

            def write(folder: Path) -> None:
                save_adapter(adapted, model, folder)
                (folder / LOG_FILE).write_bytes(TypeAdapter(TrainingLog).dump_json(log))
                (folder / CURVE_FILE).write_bytes(loss_curve(log))

            folder, trained = artifacts.save("", write), sample_logits(model)
        require_reloads(model, artifacts.path(folder), trained)

        uses = data.uses["use"].to_pylist()
        return Adapter(
            trained=uses.count(TRAINED),
            held_out=uses.count(HELD_OUT),
            too_long=uses.count(TOO_LONG),
            replayed=replayed.refusals_used(
                len(log.losses), in_each_step(options.replay), options.batch_size
            ),
            steps=len(log.losses),
            base_loss=log.mean(log.held_out[0]) if log.held_out else None,
            held_out_loss=log.mean(log.held_out[-1]) if log.held_out else None,
            folder=folder,
            files=hash_entries(artifacts.path(folder)),
            rows_file=artifacts.save(".parquet", partial(pq.write_table, data.uses)),
        )


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """Lock a scratch folder for one run. If the run fails, only its checkpoint is kept."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        folder.mkdir(exist_ok=True)
        try:
            yield folder
        finally:
            for rows in folder.glob("*.arrow"):
                rows.unlink()
        shutil.rmtree(folder)
