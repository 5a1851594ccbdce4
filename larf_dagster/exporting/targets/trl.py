"""TRL: a script that calls `protect`, because `trl sft` has no hook, and its config."""

from importlib.resources import files

from larf_dagster.exporting.targets.base import Plan, Target, as_yaml


def _configs(plan: Plan) -> dict[str, str]:
    settings = plan.settings
    config = {
        "model_name_or_path": plan.model,
        "model_revision": plan.revision,
        "trust_remote_code": plan.trust_remote_code or None,
        "dtype": "bfloat16" if plan.bfloat16 else "float32",
        "bf16": plan.bfloat16,
        "train_file": plan.reads,
        "max_length": settings.train_max_tokens,
        **plan.protection,
        "use_peft": True,
        "lora_r": settings.lora_rank,
        "lora_alpha": plan.lora_alpha,
        "lora_dropout": settings.lora_dropout,
        "lora_target_modules": plan.lora_modules or "all-linear",
        "num_train_epochs": settings.epochs,
        "per_device_train_batch_size": plan.micro_batch,
        "lr_scheduler_type": "cosine",
        "warmup_steps": min(settings.warmup, 0.999),  # only below 1 is it a share of the steps
        **plan.optimization,
    }
    script = files(__package__).joinpath("trl_train.py.txt").read_text(encoding="utf-8")
    return {"train.py": script, "config.yaml": as_yaml(config)}


TRL = Target(
    configs=_configs,
    command="python train.py",
    can_protect=True,
    tokens="tokens.parquet",
)
