"""Axolotl: a config that names the plugin `larf_dagster.axolotl.LarfPlugin`."""

from larf_dagster.exporting.targets.base import ROWS, Plan, Target, as_yaml


def _configs(plan: Plan) -> dict[str, str]:
    settings = plan.settings
    # Given no type, Axolotl takes the rows to be tokenized.
    rows = {"path": plan.reads} | ({"type": "chat_template"} if plan.reads == ROWS else {})
    config = {
        "base_model": plan.model,
        "revision_of_model": plan.revision,
        "trust_remote_code": plan.trust_remote_code or None,
        "bf16": plan.bfloat16,
        "datasets": [rows],
        "chat_template": "tokenizer_default",
        "sequence_len": settings.train_max_tokens,
        "plugins": ["larf_dagster.axolotl.LarfPlugin"],
        **plan.protection,
        "adapter": "lora",
        "lora_r": settings.lora_rank,
        "lora_alpha": plan.lora_alpha,
        "lora_dropout": settings.lora_dropout,
        "lora_target_modules": plan.lora_modules or None,
        "lora_target_linear": not plan.lora_modules,
        # Axolotl turns these on by itself, even with no GPU. Replay has not been tested with them.
        **{f"lora_{part}_kernel": False for part in ("mlp", "qkv", "o", "embedding")},
        "num_epochs": settings.epochs,
        "micro_batch_size": plan.micro_batch,
        "optimizer": "adamw_torch",
        "lr_scheduler": "cosine",
        "warmup_ratio": settings.warmup,
        **plan.optimization,
    }
    return {"config.yaml": as_yaml(config)}


AXOLOTL = Target(
    configs=_configs, command="axolotl train config.yaml", can_protect=True, tokens="tokens.parquet"
)
