"""A candidate: an adapter, a model or an endpoint that was tuned elsewhere, and is to be gated."""

from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, computed_field

from larf_dagster.basics.hashing import hash_value
from larf_dagster.calibration.results import Model
from larf_dagster.gating.repair import Repair
from larf_dagster.model.identity import TunedFiles
from larf_dagster.store.artifacts import Artifact, Artifacts
from larf_dagster.store.records import Materialization
from larf_dagster.store.results import Result
from larf_dagster.training.observed import KnownBy, TrainingRun
from larf_dagster.training.results import Adapter

Kind = Literal["adapter", "model", "endpoint"]

NO_WEIGHTS = "none to hash: it is an endpoint, and the model behind it can change unseen"
KNOWN_BY_IN_WORDS: dict[KnownBy, str] = {
    "observed": "observed during training",
    "declared": "only declared: nothing saw it being trained on these rows",
}


class Endpoint(BaseModel, frozen=True):
    """A model behind an OpenAI-compatible API, which is known only by its name and address."""

    name: str
    url: str

    def __str__(self) -> str:
        return f"{self.name} at {self.url}"

    @property
    def version(self) -> str:
        return hash_value([self.name, self.url])


class TrainingData(BaseModel, frozen=True):
    """The filtered version that a candidate was trained on, and how that is known."""

    version: str
    known_by: KnownBy
    run: TrainingRun | None = None
    """What `protect` recorded of the training, or None if it saw none."""


class Candidate(Result, frozen=True):
    asset = "candidate_model"

    source: TunedFiles | Endpoint
    network: Model | None
    """The model that is loaded to ask it: an adapter's base, or a whole model itself."""
    base: Model | Endpoint
    """What it is compared with."""
    remarks: tuple[str, ...] = ()
    """Sentences on how it differs from the base, such as by its chat template."""
    data: TrainingData | None = None
    """None if it is gated with no dataset."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kind(self) -> Kind:
        if isinstance(self.source, Endpoint):
            return "endpoint"
        return "adapter" if self.source.is_adapter else "model"

    @property
    def version(self) -> str:
        data = self.data and self.data.model_dump(mode="json")
        return hash_value([self.answers_key, self.base.version, data])

    @property
    def answers_key(self) -> str:
        """A hash of all that decides its answers, as far as that can be known."""
        if isinstance(self.source, Endpoint):
            return self.source.version
        has_tokenizer = "tokenizer_config.json" in self.files
        lender = None if has_tokenizer else self.base.version
        return hash_value([self.files, self.network and self.network.version, lender])

    @property
    def name(self) -> str:
        return str(self.source) if isinstance(self.source, Endpoint) else self.source.name

    @property
    def base_name(self) -> str:
        return str(self.base) if isinstance(self.base, Endpoint) else self.base.files.name

    @property
    def files(self) -> dict[str, str]:
        return {} if isinstance(self.source, Endpoint) else self.source.hashes

    @property
    def weights_sha256(self) -> str | None:
        return None if isinstance(self.source, Endpoint) else self.source.weights_hash

    @property
    def weights(self) -> str:
        return weights_of(self.source)

    @property
    def facts(self) -> dict[str, str | None]:
        """What was gated, by label, as the gate's report and the UI show it."""
        return {
            "kind": self.kind,
            "name": self.name,
            "weights": self.weights_sha256 or NO_WEIGHTS,
            "compared with": self.base_name,
            "remarks": " ".join(self.remarks) or None,
            "data version": self.data.version if self.data else None,
            "its data is": KNOWN_BY_IN_WORDS[self.data.known_by] if self.data else None,
        }


class Repaired(Candidate, frozen=True):
    """A scaled-down copy of a candidate or of the built-in trainer's adapter."""

    asset = "repaired_model"

    source: TunedFiles
    folder: Artifact
    repair: Repair

    @property
    def version(self) -> str:
        return hash_value([super().version, self.repair.parent, self.repair.scale])

    @property
    def is_final(self) -> bool:
        return True

    @property
    def facts(self) -> dict[str, str | None]:
        return {**dict(self.repair.in_words), **super().facts}

    def stored_in(self, artifacts: Artifacts) -> "Repaired":
        """Name the folder as it is now, because the workspace may have moved."""
        folder = artifacts.path(self.folder)
        source = replace(self.source, name=str(folder), folder=folder)
        return self.model_copy(update={"source": source})


# The kinds of tuned model. The history of releases and the audit treat them alike. A repair comes
# first, because its lineage holds its parent too.
TUNED = (Repaired, Adapter, Candidate)


def tuned_in(made: Materialization) -> Adapter | Candidate:
    if made.is_a(Adapter):
        return made.result_as(Adapter)
    return made.result_as(Repaired if made.is_a(Repaired) else Candidate)


def known_by(tuned: Adapter | Candidate) -> KnownBy:
    """Say how its data is known. The built-in trainer always sees what it trains on."""
    if isinstance(tuned, Adapter):
        return "observed"
    return tuned.data.known_by if tuned.data else "declared"


def weights_of(source: TunedFiles | Endpoint) -> str:
    """Return what a failure stands against: a hash of the weights, or of an endpoint's address."""
    return source.version if isinstance(source, Endpoint) else source.weights_hash


def identity_of(base: Model | Endpoint) -> str:
    """Identify a base whatever its dtype, device and tokenizer."""
    return base.version if isinstance(base, Endpoint) else base.files.weights_hash
