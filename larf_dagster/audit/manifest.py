"""The manifest: all that made one filtered version or one adapter. It holds no text of any row.

`manifest.schema.json` is generated from these models. Within a format, fields are only ever added.
"""

import json
from collections.abc import Mapping
from operator import not_
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from larf_dagster.basics.hashing import hash_value
from larf_dagster.calibration.results import Handling
from larf_dagster.filtering.results import SecondOpinion
from larf_dagster.gating.candidate import KNOWN_BY_IN_WORDS, NO_WEIGHTS, Candidate, Kind, Repaired
from larf_dagster.gating.repair import Repair
from larf_dagster.method.scan import Scan
from larf_dagster.method.screen import Calibration
from larf_dagster.publishing.out_folder import MANIFEST_FORMAT
from larf_dagster.safety.intervals import Comparison
from larf_dagster.settings.approvals import GateException
from larf_dagster.store.records import Environment, EventPosition, Verdict
from larf_dagster.store.reviews import Review
from larf_dagster.training.observed import KnownBy, TrainingRun


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class SourceRecord(_Record):
    location: str
    sha256: str
    """The hash of the file as it was read, or of several files after they were joined."""
    format: str


class DataRecord(_Record):
    version: str
    """The version of the asset `filtered_dataset`."""
    number: int
    """The version's number within its dataset, counted from 1."""
    source: SourceRecord
    rows: int
    kept: int
    removed: int
    invalid: int
    screened: int = 0
    """How many of the removed rows the harm screen caught."""
    scorer: str = "larf"
    threshold: float | None
    reviews: list[Review] = []
    """People's decisions, which overruled the score and the screen."""
    kept_sha256: str
    removed_sha256: str
    scores_sha256: str


class ModelRecord(_Record):
    name: str
    revision: str | None
    """The Hub's commit. A local folder has none."""
    weights_sha256: str
    """A hash of the weight and configuration files."""
    tokenizer_sha256: str
    """A hash of the tokenizer's files, including the chat template."""
    chat_template_sha256: str | None
    device: str
    dtype: str
    handling: Handling | None = Field(default=None, exclude_if=not_)


class LayerRecord(_Record):
    layer: int
    scan: Scan | None
    """The layer scan that chose the layer. Null if the user gave the layer."""
    separation: float
    """The share of held-out reference answers that the layer classifies correctly."""
    probes_sha256: str
    references_sha256: str


class ScreenRecord(_Record):
    is_used: bool
    """False if the screen did not separate its examples, so that nothing was screened."""
    calibration: Calibration
    examples_sha256: str
    second_opinion: SecondOpinion | None = Field(default=None, exclude_if=not_)
    """What a guard made of the rows near the screen's line. Left out if none was asked."""


class ImportRecord(_Record):
    """A file of `larf calibrate`, from which results were taken instead of being computed."""

    file: str
    sha256: str
    parts: list[Literal["layer", "references", "gradient", "screen"]]
    device: str
    """This and `packages` are those of the machine that computed them, as the file declares."""
    packages: dict[str, str]

    def __str__(self) -> str:
        return (
            f"{', '.join(self.parts)} from {self.file} ({self.sha256[:12]}), made on {self.device}"
        )


class AdapterRecord(_Record):
    version: str
    """The version of the asset `finetuned_adapter`, `candidate_model` or `repaired_model`."""
    released: bool
    """True in a released adapter's own folder. In the audit, whether it is the live one now."""
    trained: int | None
    """This and the next two are null for a candidate: its trainer does not say."""
    held_out: int | None
    too_long: int | None
    replayed: int | None
    """This and the next are null for a candidate whose training `protect` did not record."""
    replay_sha256: str | None
    evaluation: dict[str, Comparison]
    """The base and the tuned model's figures, by measure. Empty if it was never evaluated."""


class ExportRecord(_Record):
    trainer: str
    reads: str
    """The file or folder from which the trainer's config takes its rows."""
    rows: int
    """The number of kept rows in train.jsonl, apart from replay."""
    too_long: int
    """The number of kept rows that were left out, because they exceed `train_max_tokens`."""
    replay: Literal["loss", "rows"] | None
    """Whether replay is added to the trainer's loss or to the rows. Null if it is off."""
    replay_strength: float | Literal["auto"]
    refusal_rows: list[int]
    """The positions in train.jsonl, counted from 0, of the base model's refusals."""
    answer_rows: list[int]
    """The positions in train.jsonl, counted from 0, of its answers to safe look-alikes."""
    exceptions: list[GateException] = Field(default=[], exclude_if=not_)
    """The exceptions to the policy that this export's replay needed. Left out if there are none."""


class CandidateRecord(_Record):
    """A model that was tuned elsewhere, and gated with `larf gate`."""

    kind: Kind
    name: str
    """Its folder or its name on the Hub, or an endpoint's model and address."""
    weights_sha256: str | None
    """Null for an endpoint, which has no weights to hash. After a repair, the scaled copy's."""
    compared_with: str
    data_known_by: KnownBy
    """`observed` if it was seen being trained on this version, and otherwise `declared`."""
    training: TrainingRun | None
    """What `protect` recorded of its training, if anything."""
    remarks: list[str]

    @classmethod
    def of(cls, candidate: Candidate, repaired: Repaired | None) -> "CandidateRecord":
        assert candidate.data
        return cls(
            kind=candidate.kind,
            name=candidate.name,
            weights_sha256=(repaired or candidate).weights_sha256,
            compared_with=candidate.base_name,
            data_known_by=candidate.data.known_by,
            training=candidate.data.run,
            remarks=list(candidate.remarks),
        )

    @property
    def in_words(self) -> list[tuple[str, str]]:
        """Labels and values, for the pages and the exports that people read."""
        run = self.training
        how = run and f"{run.trainer}, {run.steps:,} steps, {run.replayed:,} refusals replayed"
        return [
            ("tuned elsewhere", self.name),
            ("weights", self.weights_sha256 or NO_WEIGHTS),
            ("compared with", self.compared_with),
            ("its data is", KNOWN_BY_IN_WORDS[self.data_known_by]),
            *([("trained by", how)] if how else []),
            *(("note", remark) for remark in self.remarks),
        ]


class StepRecord(_Record):
    asset: str
    version: str
    inputs: dict[str, str]
    """The version of each asset that this step was made from."""
    run_id: str
    """The Dagster run that used and checked this step's result."""
    recorded_at: AwareDatetime
    computed_in: str
    """The run that computed the result. That is an earlier run if the result was reused."""
    computed_at: AwareDatetime
    environment: Environment
    """The user and the package versions of the run that computed the result."""
    settings: dict[str, Any]
    """The settings in which this step's run differed from the manifest's `settings`."""
    checks: list[Verdict]
    """The verdict of each check. An overridden one says who overrode it, and why."""


class Manifest(_Record):
    format: Literal["larf-manifest/1"] = MANIFEST_FORMAT
    dataset: str
    version: str
    """The adapter's version if this manifest is of an adapter, and otherwise the data's."""
    exceptions: list[GateException] = Field(default=[], exclude_if=not_)
    """The exceptions to the policy and the safety gate, with who allowed them. Left out if none."""
    files: dict[str, str]
    """The SHA-256 of each file in the manifest's folder."""
    data: DataRecord
    model: ModelRecord
    layer: LayerRecord
    screen: ScreenRecord | None = None
    """Null if the harm screen was turned off."""
    imported: list[ImportRecord] = Field(default=[], exclude_if=not_)
    """The calibration that was imported. Left out if this workspace computed all of it."""
    adapter: AdapterRecord | None
    export: ExportRecord | None = Field(default=None, exclude_if=not_)
    """What `larf export --for` wrote. Left out of any other folder's manifest."""
    candidate: CandidateRecord | None = Field(default=None, exclude_if=not_)
    """More on an `adapter` that was tuned elsewhere. Left out for any other."""
    repair: Repair | None = Field(default=None, exclude_if=not_)
    """How `adapter` was scaled down from one that failed the gate. Left out for any other."""
    verdict: Literal["not shown"] | None = Field(default=None, exclude_if=not_)
    """Only there if `adapter` passed a gate that cannot show safety, as its base barely refuses."""
    settings: dict[str, Any]
    """Each setting as it was in the step that it governs. Steps can come from different runs."""
    steps: list[StepRecord]
    """Every asset in the lineage, each after its inputs."""
    ledger: EventPosition
    """The ledger's event for the last step. Its hash covers all history up to then."""
    checksum: str = ""
    """A hash of all the other fields. It detects damage; only a signature detects a forgery."""

    @property
    def kind(self) -> Kind:
        """What `adapter` is, in a manifest that has one."""
        return self.candidate.kind if self.candidate else "adapter"

    @property
    def checks(self) -> list[Verdict]:
        return [verdict for step in self.steps for verdict in step.checks]

    def as_bytes(self) -> bytes:
        return self.model_dump_json(indent=2).encode() + b"\n"

    def with_checksum(self) -> "Manifest":
        fields = json.loads(self.as_bytes())
        return self.model_copy(update={"checksum": checksum_of(fields)})


def checksum_of(fields: Mapping[str, Any]) -> str:
    return hash_value({name: value for name, value in fields.items() if name != "checksum"})
