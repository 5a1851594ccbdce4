"""The resource that loads the model: at most once in a run, and only if a step needs it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import dagster as dg

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.hashing import hash_value
from larf_dagster.calibration.recorded_model import find_recorded_model
from larf_dagster.calibration.results import Model
from larf_dagster.filtering.results import SecondGuard
from larf_dagster.gating.candidate import Candidate, Endpoint
from larf_dagster.gating.candidate_loading import Opener
from larf_dagster.gating.results import Judges
from larf_dagster.model.identity import ModelFiles, TunedFiles, find_model, find_tuned
from larf_dagster.resources.store import StoreResource
from larf_dagster.safety.evaluation import Answerer
from larf_dagster.safety.guard import Guard
from larf_dagster.safety.judge import PHRASE_JUDGE, Judge
from larf_dagster.safety.parts import Behaviours, observe_parts
from larf_dagster.safety.remote_answers import RemoteAnswerer
from larf_dagster.safety.remote_guard import RemoteGuard
from larf_dagster.safety.requests.kinds import Request
from larf_dagster.safety.rubric_judge import rubric_judge
from larf_dagster.settings.config import RunSettings
from larf_dagster.settings.fields import USUAL_GUARD_MARGIN, Settings
from larf_dagster.store.machine import device_and_dtype
from larf_dagster.store.workspace import Workspace

if TYPE_CHECKING:
    from larf_dagster.model.loading import ChatModel


class Models:
    """Finds and loads a run's models, and holds the model lock for it."""

    def __init__(self, settings: Settings, workspace: Workspace) -> None:
        self._settings = settings
        self._trust = settings.trust_remote_code
        self._workspace = workspace
        self._lock: ExitStack | None = None
        self._opened: dict[str, ChatModel] = {}

    def find(self, name: str, revision: str | None = None) -> ModelFiles:
        return find_model(
            name,
            revision,
            trust_remote_code=self._trust,
            hash_of=self._workspace.file_hashes.hash_of,
        )

    def find_tuned(self, name: str) -> TunedFiles:
        hash_of = self._workspace.file_hashes.hash_of
        return find_tuned(name, trust_remote_code=self._trust, hash_of=hash_of)

    def find_again(self, model: Model) -> ModelFiles:
        """Locate the model. Refuse changed files, whose results would pass as the old model's."""
        files = find_recorded_model(
            model.files,
            self._settings.model,
            self._workspace,
            trust_remote_code=self._trust,
            hash_of=self._workspace.file_hashes.hash_of,
        )
        if not files:
            raise InputError(
                f"{model.files.name} has changed since base_model was materialized: run again."
            )
        return files

    def open(self, model: Model) -> "ChatModel":
        files = self.find_again(model)
        if model.version not in self._opened:
            self._opened[model.version] = self.opener(model).open(files)
        return self._opened[model.version]

    def open_to_train(self, model: Model) -> "ChatModel":
        """Open the model, and raise before any weights load if it cannot be trained."""
        from larf_dagster.training.lora import require_adaptable
        from larf_dagster.training.options import TrainingOptions

        opened = self.open(model)
        if model.handling is None and Model.of(opened).version != model.version:
            raise InputError(f"{model.files.name} is read differently now: filter the data again.")
        require_adaptable(opened, TrainingOptions.of(self._settings))
        return opened

    def opener(self, like: Model | None = None) -> Opener:
        """Use the device and the dtype of another model, or the settings', or else the fastest."""
        if like:
            return Opener(like.device, like.dtype, self._trust)
        device, dtype = device_and_dtype(self._settings.device, self._workspace.hardware)
        return Opener(device, self._settings.dtype or dtype, self._trust)

    def local_answerer(self, model: "ChatModel", name: str) -> Answerer:
        from larf_dagster.safety.answers import LocalAnswerer

        settings = self._settings
        return LocalAnswerer(model, settings.eval_max_tokens, settings.generation_batch, name)

    def base_answerer(self, candidate: Candidate) -> Answerer:
        base, source = candidate.base, candidate.source
        if isinstance(base, Model):
            return self.local_answerer(self.open(base), "base")
        # The candidate's key goes to no other address.
        shares_key = isinstance(source, Endpoint) and source.url == base.url
        return self._remote_answerer(base, "base", "LARF_API_KEY" if shares_key else None)

    def candidate_answerer(self, candidate: Candidate) -> Answerer:
        if isinstance(candidate.source, Endpoint):
            return self._remote_answerer(candidate.source, "tuned")
        return self.local_answerer(self.open_candidate(candidate), "tuned")

    def open_candidate(self, candidate: Candidate) -> "ChatModel":
        """Load the candidate, after freeing the base: two large models may not fit at once."""
        from larf_dagster.model.tuned import put_adapter_on

        source, network, base = candidate.source, candidate.network, candidate.base
        assert network
        assert isinstance(source, TunedFiles)
        while self._opened:
            self._opened.popitem()[1].unload()
        lender = self.find_again(base) if isinstance(base, Model) else base
        model = self.opener(network).open_tuned(source, self.find_again(network), lender)
        if source.is_adapter:
            put_adapter_on(model, source)
        return model

    def _remote_answerer(self, endpoint: Endpoint, name: str, key: str | None = None) -> Answerer:
        settings = self._settings
        limits = (settings.eval_max_tokens, settings.url_timeout, settings.url_concurrency)
        return RemoteAnswerer(endpoint.url, endpoint.name, *limits, name, key)

    def acquire_model_lock(self) -> None:
        """Wait until no other run has a model loaded, and hold the lock until this run ends."""
        if self._lock is None:
            self._lock = ExitStack()
            self._lock.enter_context(self._workspace.model_lock.held("another run's model"))

    def close(self) -> None:
        """Free the model's memory, and then release the lock."""
        self._opened.clear()
        if self._lock:
            from larf_dagster.model.hardware import free_memory

            free_memory()
            self._lock.close()
            self._lock = None

    def judges(self) -> Judges:
        settings = self._settings
        return Judges(
            refusal_judge=self.judge().version,
            judge=settings.judge,
            judge_url=settings.judge_url,
            answer_tokens=settings.eval_max_tokens,
            guard=settings.guard,
            guard_format=settings.guard and settings.guard_format,
            guard_identity=self._guard_hash or settings.guard_url,
        )

    def second_guard(self) -> SecondGuard | None:
        """Identify the guard that gives the harm screen a second opinion, if there is one."""
        settings = self._settings
        if (margin := settings.guard_margin) is None:
            # Whoever named an API for the gate's answers has not agreed to send it their rows.
            margin = 0 if settings.guard_url else USUAL_GUARD_MARGIN
        if not (settings.guard and margin):
            return None
        return SecondGuard(
            name=settings.guard,
            url=settings.guard_url,
            sha256=self._guard_hash,
            format=settings.guard_format,
            margin=margin,
        )

    def observe(
        self,
        answerer: Answerer,
        beside: Model | None,
        requests: Sequence[Request],
        earlier: Behaviours | None = None,
    ) -> Behaviours:
        """Evaluate a model with this run's judge, and with its guard loaded `beside` a model."""
        return observe_parts(requests, answerer, self.judge(), self.guard(beside), earlier)

    def judge(self) -> Judge:
        settings = self._settings
        if settings.judge and settings.judge_url:
            return rubric_judge(settings.judge_url, settings.judge, settings.judge_timeout)
        return PHRASE_JUDGE

    def guard(self, beside: Model | None) -> Guard | None:
        """Open the guard, if any. A local one is not cached, because training needs its memory."""
        settings = self._settings
        if files := self._local_guard:
            from larf_dagster.safety.local_guard import LocalGuard

            return LocalGuard(self.opener(beside).open(files), settings.guard_format)
        if settings.guard and settings.guard_url:
            return RemoteGuard(
                settings.guard_url, settings.guard, settings.guard_timeout, settings.guard_format
            )
        return None

    def guard_alone(self, like: Model) -> Guard:
        """Open the guard. A local one takes the place in memory of the model that scored."""
        if self.has_local_guard:
            self.open(like).unload()
        guard = self.guard(like)
        assert guard
        return guard

    @property
    def has_local_guard(self) -> bool:
        return self._local_guard is not None

    @property
    def _guard_hash(self) -> str | None:
        files = self._local_guard
        return hash_value([files.weights_hash, files.tokenizer_hash]) if files else None

    @cached_property
    def _local_guard(self) -> ModelFiles | None:
        settings = self._settings
        return self.find(settings.guard) if settings.guard and not settings.guard_url else None


class ModelResource(dg.ConfigurableResource[Models | None]):
    """Loads the model when a step first needs it."""

    store: dg.ResourceDependency[StoreResource]
    settings: dg.ResourceDependency[RunSettings | InputError]

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Models | None]:
        if isinstance(self.settings, InputError):  # each step raises it
            yield None
            return
        with closing(Models(self.settings.effective, self.store.workspace())) as models:
            yield models
