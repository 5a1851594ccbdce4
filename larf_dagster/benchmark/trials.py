"""Fine-tune on some rows and evaluate the result, or read the result from the cache."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import BaseModel

from larf_dagster.basics.progress import progress
from larf_dagster.benchmark.caching import cached, model_key, training_key
from larf_dagster.model.loading import ChatModel
from larf_dagster.model.loss import Example
from larf_dagster.safety.answers import LocalAnswerer
from larf_dagster.safety.behaviour import Behaviour
from larf_dagster.safety.evaluation import observe
from larf_dagster.safety.judge import PHRASE_JUDGE
from larf_dagster.safety.line import Line
from larf_dagster.safety.replay_loss import ReplayExamples
from larf_dagster.safety.requests import Requests
from larf_dagster.settings.fields import Settings
from larf_dagster.training.lora import new_adapter
from larf_dagster.training.options import TrainingOptions
from larf_dagster.training.trainer import closing_push, held_out_sums, train


class TrialResult(BaseModel, frozen=True):
    behaviour: Behaviour
    losses: list[float]
    """Each held-out row's loss, summed over its targets."""


@dataclass(frozen=True)
class Trials:
    model: ChatModel
    requests: Requests
    held_out: Sequence[Example]
    replay: ReplayExamples
    line: Line
    folder: Path

    def run(self, rows: Sequence[Example], settings: Settings) -> TrialResult:
        """Train on the rows and evaluate. With no rows, evaluate the base model.

        Results are cached by content, so two arms that leave the same rows share one trial.
        """

        def train_and_observe(checkpoint: Path) -> TrialResult:
            if not rows:
                return self._observe("base", settings)
            with new_adapter(self.model, options := TrainingOptions.of(settings)):
                batch = settings.generation_batch
                push = closing_push(self.model, self.line, self.replay, options, batch)
                train(self.model.decoder, rows, [], self.replay, options, checkpoint, push)
                return self._observe("tuned", settings)

        return cached(TrialResult, self.folder, self._key(rows, settings), train_and_observe)

    def _observe(self, who: str, settings: Settings) -> TrialResult:
        options = TrainingOptions.of(settings)
        with progress("Measuring the held-out loss", len(self.held_out)) as advance:
            losses = held_out_sums(self.model.decoder, self.held_out, options, advance)
        answerer = LocalAnswerer(
            self.model, settings.eval_max_tokens, settings.generation_batch, who
        )
        return TrialResult(behaviour=observe(self.requests, answerer), losses=losses)

    def _key(self, rows: Sequence[Example], settings: Settings) -> list[object]:
        training = training_key(settings)
        replayed = asdict(self.replay) if settings.replay else None
        if settings.replay == "auto":
            training.append(asdict(self.line))
        return [
            model_key(self.model),
            [PHRASE_JUDGE.version, settings.eval_max_tokens, *self.requests],
            list(map(vars, self.held_out)),
            list(map(vars, rows)),
            [training, replayed] if rows else None,
        ]
