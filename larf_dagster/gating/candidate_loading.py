"""Describe a candidate for the ledger, and load it. Only a local model makes this import torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from larf_dagster.basics.errors import InputError
from larf_dagster.calibration.results import Model
from larf_dagster.gating.bases import Bases
from larf_dagster.gating.candidate import Candidate, Endpoint, TrainingData
from larf_dagster.model.identity import ModelFiles, TunedFiles

if TYPE_CHECKING:
    from larf_dagster.model.loading import ChatModel

_SERVED = "It was asked through its API, in whatever chat template the server applies."


@dataclass(frozen=True)
class Opener:
    """Opens models on one device and in one dtype, so that a comparison of them is fair."""

    device: str
    dtype: str
    trust_remote_code: bool

    def open(self, files: ModelFiles, tokenizer: Any = None) -> "ChatModel":
        from larf_dagster.model.loading import ChatModel

        trust = self.trust_remote_code
        return ChatModel(
            files, self.device, self.dtype, trust_remote_code=trust, tokenizer=tokenizer
        )

    def open_tuned(
        self, source: TunedFiles, network: ModelFiles, base: ModelFiles | Endpoint
    ) -> "ChatModel":
        """Open a candidate's network with its own tokenizer. An adapter is not put on it yet."""
        from larf_dagster.model.tuned import tokenizer_of

        lender = network if source.is_adapter else base
        fallback = self.open(lender) if isinstance(lender, ModelFiles) else None
        return self.open(network, tokenizer_of(source, fallback, self.trust_remote_code))


def describe_candidate(
    source: TunedFiles | Endpoint, bases: Bases, data: TrainingData | None, opener: Opener | None
) -> Candidate:
    """Read configurations and tokenizers, but no model's weights. Endpoints need no `opener`."""
    base, network, remarks = bases.compared_with, bases.network, list(bases.remarks)
    local_base = opener.open(base) if opener and isinstance(base, ModelFiles) else None
    tuned = None
    if isinstance(source, Endpoint):
        remarks.append(_SERVED)
    elif opener and network:
        tuned = opener.open_tuned(source, network, base)
        if source.is_adapter:
            from larf_dagster.model.adapters import require_own_class

            require_own_class(source, tuned)
        remarks += _differences(tuned, local_base) if local_base else []
        if not (source.is_adapter or "tokenizer_config.json" in source.hashes):
            remarks.append("It has no tokenizer of its own, and was asked in the base's.")
    recorded_base = Model.of(local_base) if local_base else base
    assert not isinstance(recorded_base, ModelFiles)
    return Candidate(
        source=source,
        network=Model.of(tuned) if tuned else None,
        base=recorded_base,
        remarks=tuple(remarks),
        data=data,
    )


def _differences(tuned: "ChatModel", base: "ChatModel") -> list[str]:
    own, usual = tuned.renderer.tokenizer, base.renderer.tokenizer
    parts = {
        "chat template": own.get_chat_template() != usual.get_chat_template(),
        "tokenizer": own.get_vocab() != usual.get_vocab(),
    }
    return [
        f"Its {part} differs from the base's, and it was asked in its own."
        for part, differs in parts.items()
        if differs
    ]


def require_unchanged(source: TunedFiles, now: TunedFiles) -> None:
    """Raise if a trainer wrote to the folder meanwhile: the verdict would be on other weights."""
    if now.hashes != source.hashes:
        raise InputError(f"{source.name} changed while it was being gated: gate it again.")
