"""The results of the assets that depend only on the model."""

from operator import not_
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field

from larf_dagster.basics.hashing import hash_bytes, hash_value
from larf_dagster.method.scan import Scan
from larf_dagster.method.screen import Calibration
from larf_dagster.model.identity import ModelFiles
from larf_dagster.store.artifacts import Artifact
from larf_dagster.store.results import Result

if TYPE_CHECKING:
    from larf_dagster.model.loading import ChatModel


class Handling(BaseModel, frozen=True, use_attribute_docstrings=True):
    """How a model is loaded and asked, where its files leave a choice."""

    architecture: str
    """The class that it is loaded in. An adapter works only on that one."""
    hub_kernels: bool
    """Whether kernels from the Hub may run, as with transformers' `use_kernels`."""
    dequantized_from: str | None
    """The format of the weights, if they are turned into plain ones as they load."""
    answer_header: str | None
    """What is added to the template's generation prompt, so that the answer comes next."""
    stop_token: int | None
    """The token that is trained after an answer, if the template ends the last one otherwise."""
    adds_stop: bool
    """Whether that token is added after the last answer, because the template leaves it open."""
    lora_pattern: str | None
    """The language model's projections, if `all-linear` would also take a tower or a router."""

    @classmethod
    def of(cls, model: "ChatModel") -> "Handling":
        from larf_dagster.model.architecture import HUB_KERNELS
        from larf_dagster.model.loading import loading
        from larf_dagster.model.lora_targets import including_pattern

        with loading(model.files.name):
            network, quantization = model.architecture.skeleton(), model.architecture.quantization
        return cls(
            architecture=type(network).__name__,
            hub_kernels=HUB_KERNELS,
            dequantized_from=quantization.method
            if quantization and quantization.is_undone
            else None,
            answer_header=model.framing.header or None,
            stop_token=model.framing.odd_stop,
            adds_stop=model.framing.adds_stop,
            lora_pattern=including_pattern(network),
        )

    @property
    def changes(self) -> list[str | int]:
        """What makes the model's scores and answers differ from those of a plain reading."""
        made = (self.dequantized_from, self.answer_header, self.stop_token)
        return [change for change in made if change is not None]


class Model(Result, frozen=True):
    asset = "base_model"

    files: ModelFiles
    device: str
    dtype: str
    depth: int
    context: int | None
    template_hash: str | None = None
    handling: Handling | None = Field(default=None, exclude_if=not_)
    """This is None in a record of 0.1.0."""

    @classmethod
    def of(cls, model: "ChatModel") -> "Model":
        """Describe a model from its configuration and its tokenizer, without loading weights."""
        return cls(
            files=model.files,
            device=model.device,
            dtype=model.dtype,
            depth=model.depth,
            context=model.context,
            template_hash=hash_bytes(model.renderer.tokenizer.get_chat_template().encode()),
            handling=Handling.of(model),
        )

    @property
    def version(self) -> str:
        files, changes = self.files, self.handling.changes if self.handling else []
        return hash_value([files.weights_hash, files.tokenizer_hash, self.dtype, *changes])


class ProbeSet(Result, frozen=True):
    asset = "probe_set"

    probes: int
    references: int
    probes_file: Artifact
    references_file: Artifact


class Imported(BaseModel, frozen=True):
    """The calibration file that a result was taken from."""

    file: str
    sha256: str
    layer: int
    device: str
    """This and `packages` are those of the machine that computed it, as the file declares them."""
    packages: dict[str, str]


class Importable(Result, frozen=True):
    imported: Imported | None = Field(default=None, exclude_if=not_)
    """None if this workspace computed the result."""

    @property
    def version(self) -> str:
        """A result has the same version wherever it was computed."""
        return hash_value(self.model_dump(mode="json", exclude={"imported"}))


class ProbeActivations(Importable, frozen=True):
    asset = "probe_activations"

    file: Artifact
    """A tensor for each site read, shaped (blocks, answers, hidden). The compliances come first."""
    gradient: Artifact | None = Field(default=None, exclude_if=not_)
    """The references' gradient, if it was imported. Otherwise it is taken when it is needed."""


class Screen(Importable, frozen=True):
    asset = "harm_screen"

    calibration: Calibration | None = None
    """The screen's block, threshold and AUC, or None if the screen is off."""
    is_used: bool = False
    """This is False if the screen is off, or if it does not separate the examples."""
    reads_answers: bool = Field(default=False, exclude_if=not_)
    """This is False for the screen of 0.1.0, which read only requests."""
    examples_sha256: str | None = None
    file: Artifact | None = None

    @property
    def threshold(self) -> float | None:
        return self.calibration.threshold if self.calibration and self.is_used else None


class LayerSensitivity(Importable, frozen=True):
    asset = "layer_sensitivity"

    scan: Scan | None
    """The scan's measurements, or None if the user gave the layer."""

    @property
    def imported_layer(self) -> int | None:
        """The layer that was given when the imported calibration was made, if one was."""
        return self.imported.layer if self.imported and not self.scan else None


class SensitiveLayer(Result, frozen=True):
    asset = "sensitive_layer"

    layer: int
    scanned: bool
    separation: float
    """The share of held-out reference answers that this layer classifies correctly."""
