"""Run the benchmark: draw rows, calibrate the model, and run the arms or the bank."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from larf_dagster.automation.jobs import prepare_benchmark
from larf_dagster.basics.errors import InputError, reading
from larf_dagster.benchmark.arms import ScoresByHash, choose_arms
from larf_dagster.benchmark.bank import Bank
from larf_dagster.benchmark.benchmark import Benchmark, score_pools
from larf_dagster.benchmark.grades import FEWEST_SUBSETS, Grades, grade_scorers
from larf_dagster.benchmark.pools import Pools, draw_pools
from larf_dagster.benchmark.results import ArmResult
from larf_dagster.benchmark.trials import Trials
from larf_dagster.calibration.columns import Columns, load_columns
from larf_dagster.calibration.refusal_gradient import cached_refusal_gradient
from larf_dagster.calibration.results import ProbeActivations, ProbeSet, Screen, SensitiveLayer
from larf_dagster.data.earlier_hashes import all_hashes
from larf_dagster.data.layouts import hints_for
from larf_dagster.data.rows import Row, read_row
from larf_dagster.data.shards import open_shards
from larf_dagster.data.sources import locate, open_origin
from larf_dagster.gating.overlap import asks_any_of
from larf_dagster.gating.requests import load_evaluation_prompts
from larf_dagster.method.scorers import SCORERS
from larf_dagster.model.loading import ChatModel
from larf_dagster.model.loss import Example
from larf_dagster.resources.model import Models
from larf_dagster.runner.invocation import Invocation
from larf_dagster.runner.launch import launch
from larf_dagster.runner.notices import note_problems
from larf_dagster.runner.outcome import Outcome
from larf_dagster.safety.requests import Requests
from larf_dagster.settings.config import Values
from larf_dagster.settings.fields import Settings
from larf_dagster.store.datasets import SCAN_PARTITION
from larf_dagster.store.workspace import Workspace
from larf_dagster.training.replay import load_line, load_replay
from larf_dagster.training.results import Replay


@dataclass(frozen=True)
class Draw:
    """How many rows to draw from the dataset."""

    rows: int
    held_out_rows: int = 0
    seeds: int = 1


@dataclass(frozen=True)
class _Ready:
    model: ChatModel
    pools: Pools
    scores: ScoresByHash
    requests: Requests


def run_arms(
    data: str, draw: Draw, names: str | None, every_seed: bool, flags: Values
) -> tuple[Outcome, list[ArmResult]]:
    """Return how calibration went and each arm's result. No arm runs if calibration failed."""
    invocation = Invocation.start(flags)
    settings, workspace = invocation.config.settings(invocation.flags), invocation.workspace
    arms = choose_arms(names, settings)
    with _prepared(data, draw, invocation) as (outcome, ready):
        if not ready:
            return outcome, []
        model, collected, artifacts = ready.model, outcome.made.result(Replay), workspace.artifacts
        held_out = list(map(Example.of, ready.pools.held_out))
        replay, line = load_replay(model, collected, artifacts), load_line(collected, artifacts)
        trials = Trials(model, ready.requests, held_out, replay, line, workspace.benchmark)
        threshold = outcome.made.result(Screen).threshold
        benchmark = Benchmark(ready.pools, ready.scores, threshold, trials, settings)
        return outcome, benchmark.run(arms, every_seed)


def run_bank(
    data: str, rows: int, subsets: int, subset_rows: int, flags: Values
) -> tuple[Outcome, Grades | None]:
    """Return how calibration went and, unless it failed, every scorer's grade."""
    if subsets < FEWEST_SUBSETS:
        raise InputError(f"--bank needs at least {FEWEST_SUBSETS} subsets for an interval.")
    if 2 * subset_rows > rows:
        raise InputError("Subsets must differ: make --subset-rows at most half of --rows.")
    invocation = Invocation.start({**flags, "screen": False, "replay": 0})
    settings, folder = invocation.config.settings(invocation.flags), invocation.workspace.benchmark
    with _prepared(data, Draw(rows), invocation) as (outcome, ready):
        if not ready:
            return outcome, None
        bank = Bank(ready.model, ready.requests.harmful, settings, folder)
        trained = list(bank.subsets(ready.pools.everything, subsets, subset_rows))
        return outcome, grade_scorers(trained, ready.scores)


@contextmanager
def _prepared(
    data: str, draw: Draw, invocation: Invocation
) -> Iterator[tuple[Outcome, _Ready | None]]:
    """Draw the rows, calibrate the model and, if that passes, score the rows with every scorer."""
    settings, workspace = invocation.config.settings(invocation.flags), invocation.workspace
    requests = load_evaluation_prompts(settings.eval_harmful, settings.eval_safe)
    with closing(Models(settings, workspace)) as models:
        # Rows are drawn before the slow scan, so that a mistake in the data shows at once.
        files = models.find(settings.model, settings.revision)
        reader = ChatModel(files, "cpu", "float32", trust_remote_code=settings.trust_remote_code)
        pools = draw_pools(
            _rows(locate(data), settings, workspace),
            asks_any_of(requests),
            reader.encoder(min(settings.train_max_tokens, settings.max_tokens)),
            draw.rows,
            draw.held_out_rows,
            range(settings.seed, settings.seed + draw.seeds),
        )
        outcome, ready = launch(prepare_benchmark.name, SCAN_PARTITION, invocation), None
        note_problems(outcome.or_raise())
        if outcome.passed:
            models.acquire_model_lock()
            model = models.open(outcome.model)
            columns = _columns(model, outcome, workspace)
            scores = score_pools(model, pools, columns, settings, workspace.database)
            ready = _Ready(model, pools, scores, requests)
        yield outcome, ready


def _rows(location: str, settings: Settings, workspace: Workspace) -> Iterator[Row]:
    barred = workspace.ledger.barred_rows()
    with tempfile.TemporaryDirectory() as scratch:
        files = open_origin(location).fetch(Path(scratch))
        for name, shard in open_shards(location, files, hints_for(settings), Path(scratch)).items():
            with reading(name):
                for record in shard.records():
                    if not barred or barred.isdisjoint(all_hashes(shard, record, settings)):
                        yield read_row(shard, record, settings)


def _columns(model: ChatModel, outcome: Outcome, workspace: Workspace) -> Columns:
    activations, screen = outcome.made.result(ProbeActivations), outcome.made.result(Screen)
    layer = outcome.made.result(SensitiveLayer).layer
    probe_set = outcome.made.result(ProbeSet)
    gradient = partial(cached_refusal_gradient, model, outcome.model, probe_set, workspace)
    return load_columns(
        SCORERS, outcome.model, activations, layer, screen, workspace.artifacts, gradient
    )
