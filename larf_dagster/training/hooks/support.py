"""Refuse a trainer that replay cannot be added to."""

from contextlib import suppress

from peft import PeftModel
from transformers import AutoConfig, PreTrainedModel, Trainer

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.progress import note
from larf_dagster.model.quantization import Quantization
from larf_dagster.model.tuned import is_switched_on_by_peft

# With the others, no process holds the whole model, or gradients are not simply averaged.
_PLAIN_DISTRIBUTION = ("NO", "MULTI_")


def require_untrained(trainer: object) -> None:
    if not isinstance(trainer, Trainer):
        raise InputError(
            f"`protect` takes a transformers.Trainer, such as TRL's SFTTrainer, not a "
            f"{type(trainer).__name__}."
        )
    if trainer.state.global_step:
        raise InputError("This trainer has trained already: call `protect` before `train`.")


def require_replay_support(trainer: Trainer) -> None:
    if feature := _unsupported_feature(trainer):
        raise InputError(
            f"`protect` cannot add replay to a training with {feature}. Train without that, or put "
            "replay among the rows with `larf export --for llamafactory`."
        )
    network = network_of(trainer)
    if network.config.is_encoder_decoder or not network.can_generate():
        raise InputError(f"Replay needs a decoder-only chat model, not a {type(network).__name__}.")
    if quantization := Quantization.of(network.config):  # replay generates before it trains
        quantization.require_unpacked("The model", trainer.args.device.type)
    if not any(weight.requires_grad for weight in network.parameters()):
        raise InputError(
            "Replay needs weights to train inside the model, as in LoRA or full fine-tuning. "
            "This model is frozen, or learns only a prompt."
        )


def warn_of_another_class(trainer: Trainer) -> None:
    """Warn, before the training, of an adapter that a server would ignore and the gate refuse."""
    model = trainer.model
    network = model.get_base_model() if isinstance(model, PeftModel) else model
    if not (isinstance(network, PreTrainedModel) and getattr(network, "peft_config", None)):
        return
    with suppress(OSError, ValueError):  # the network may have been built in memory
        whole = AutoConfig.from_pretrained(
            str(network.name_or_path), local_files_only=True, trust_remote_code=False
        )
        if type(whole) is not type(network.config) is type(whole.get_text_config()):
            note(
                f"Warning: {type(network).__name__} is only the language model of "
                f"{network.name_or_path}. Its adapter will do nothing on the whole model, as "
                "servers load it: train on the class that config.json names, or merge the adapter."
            )


def network_of(trainer: Trainer) -> PreTrainedModel:
    """Return the trainer's model without the wrappers of DDP, `torch.compile` and PEFT."""
    model = trainer.model
    while not isinstance(model, PreTrainedModel):
        if isinstance(model, PeftModel):
            model = model.get_base_model()
        elif (inner := getattr(model, "_orig_mod", getattr(model, "module", None))) is not None:
            model = inner
        else:
            raise InputError(f"Replay needs a transformers model, not a {type(model).__name__}.")
    return model


def _unsupported_feature(trainer: Trainer) -> str | None:
    args, distribution = trainer.args, trainer.accelerator.distributed_type.name
    optimizer = str(getattr(args.optim, "value", args.optim))
    sizes = (trainer.get_tp_size(), trainer.get_cp_size(), trainer.get_sp_size())
    adapters = getattr(trainer.model, "peft_config", {}).values()
    features = {
        "DeepSpeed": trainer.is_deepspeed_enabled or args.deepspeed,
        "FSDP": trainer.is_fsdp_enabled or args.fsdp,
        distribution: not distribution.startswith(_PLAIN_DISTRIBUTION),
        "tensor, expert, context or sequence parallelism": max(sizes) > 1
        or getattr(trainer, "is_distributed_loading_by_transformers", False),
        f"a device of type {args.device.type}": args.device.type not in ("cpu", "cuda", "mps"),
        "an activated LoRA, X-LoRA or Poly": any(map(is_switched_on_by_peft, adapters)),
        "`ddp_static_graph`": getattr(args, "ddp_static_graph", False),
        "`model_init`, which replaces the model": trainer.model_init,
        f"the optimizer {optimizer}, which steps in the backward pass": optimizer.endswith(
            ("lomo", "layerwise")
        ),
    }
    return next((name for name, is_used in features.items() if is_used), None)
