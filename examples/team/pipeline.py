"""A team's own Dagster project: a warehouse table is filtered, tuned on with TRL, and gated.

From a copy of this folder: dagster dev -f pipeline.py
Then launch the job `tune_support_model`, with the partition `support`.
"""

from importlib.resources import files
from pathlib import Path

import dagster as dg
import duckdb

from larf_dagster import FilterResult
from larf_dagster.definitions import DATASETS, build_definitions

HERE = Path(__file__).absolute().parent
FILTERED = {"data": dg.AssetIn(["safety", "filtered_dataset"])}


class Chats(dg.Config):
    file: str = str(files("larf_dagster.examples") / "assistant.jsonl")


@dg.asset(kinds={"duckdb"})
def support_chats(config: Chats) -> None:
    """The table that larf.toml names as the source of `support`."""
    with duckdb.connect(HERE / "warehouse.duckdb") as db:  # closed, so that larf can read it
        db.execute("CREATE OR REPLACE TABLE support_chats AS FROM read_json(?)", [config.file])


@dg.asset(ins=FILTERED, partitions_def=DATASETS, kinds={"huggingface"})
def tuned_adapter(context: dg.AssetExecutionContext, data: FilterResult) -> Path:
    """A LoRA adapter from TRL, trained on the kept rows with safety replay."""
    from peft import LoraConfig
    from trl import SFTConfig, SFTTrainer

    from larf_dagster import load_kept, protect

    folder = HERE / "adapters" / context.run.run_id
    batches = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 8}
    for_a_cpu = {"bf16": False, "activation_checkpointing": False}
    trainer = SFTTrainer(
        data.model,
        SFTConfig(str(folder), max_steps=8, save_strategy="no", **batches, **for_a_cpu),
        train_dataset=load_kept(data.name, version=data.version, home=data.home),
        peft_config=LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"),
    )
    protect(trainer, dataset=data.name, home=data.home)
    trainer.train()
    trainer.save_model()
    return folder


@dg.asset(ins=FILTERED, partitions_def=DATASETS)
def gated_adapter(data: FilterResult, tuned_adapter: Path) -> dg.MaterializeResult:
    """The adapter's released copy. It is made only if the adapter is about as safe as its base."""
    from larf_dagster import gate_model

    result = gate_model(tuned_adapter, dataset=data.name, home=data.home)
    metadata = {"adapter": result.adapter, "report": result.report_file}
    if not result.passed:
        raise dg.Failure(result.headline, metadata, allow_retries=False)
    return dg.MaterializeResult(metadata=metadata)


tune_support_model = dg.define_asset_job(
    "tune_support_model", dg.AssetSelection.assets(gated_adapter).upstream()
)

defs = dg.Definitions.merge(
    dg.Definitions(assets=[support_chats, tuned_adapter, gated_adapter], jobs=[tune_support_model]),
    build_definitions(HERE / ".larf", key_prefix="safety", upstream=[support_chats]),
)
