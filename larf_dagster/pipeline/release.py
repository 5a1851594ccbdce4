"""Release an adapter: a copy of its folder, with a model card and a manifest."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from larf_dagster.pipeline.outputs import Papers
from larf_dagster.pipeline.results import Filtered, Model
from larf_dagster.pipeline.tuning_results import Adapter, Evaluation, Release
from larf_dagster.progress import note
from larf_dagster.report.model_card import render_model_card
from larf_dagster.settings import TrainingSettings
from larf_dagster.store.artifacts import Artifacts
from larf_dagster.store.records import Materialization
from larf_dagster.store.workspace import Workspace


def model_card(dataset: str, lineage: Mapping[str, Materialization]) -> str:
    """From the ledger alone, so it tells of the runs that made the adapter and not of this one."""
    trained_with = lineage["finetuned_adapter"].settings
    return render_model_card(
        dataset=dataset,
        model=Model.model_validate(lineage["base_model"].result),
        filtered=Filtered.model_validate(lineage["filtered_dataset"].result),
        layer=lineage["sensitive_layer"].result["layer"],
        sets=lineage["evaluation_set"].settings,
        adapter=Adapter.model_validate(lineage["finetuned_adapter"].result),
        evaluation=Evaluation.model_validate(lineage["safety_evaluation"].result),
        training={name: trained_with[name] for name in TrainingSettings.model_fields},
        versions={asset: lineage[asset].version for asset in sorted(lineage)},
        verdicts=[verdict for asset in sorted(lineage) for verdict in lineage[asset].verdicts],
    )


def release_adapter(
    adapter: Adapter, card: str, papers_for: Callable[[Path], Papers], artifacts: Artifacts
) -> Release:
    def write(folder: Path) -> None:
        shutil.copytree(artifacts.path(adapter.folder), folder)
        (folder / "README.md").write_text(card, encoding="utf-8")
        for name, content in papers_for(folder).items():
            (folder / name).write_bytes(content)

    return Release(folder=artifacts.save("", write))


def withdraw_release(adapter: Adapter, partition_key: str, workspace: Workspace) -> None:
    """An adapter that passed one evaluation and fails another is no longer released."""
    released = workspace.ledger.latest(partition_key).get("released_adapter")
    link = workspace.release_link(partition_key)
    if released and link.is_symlink():
        if released.inputs["finetuned_adapter"] == adapter.version:
            link.unlink()
            note(f"This adapter was released earlier, and is now withdrawn from {link}.")
        else:
            note(f"An earlier adapter stays released at {link}.")
