"""The assets that depend on the model alone. Every later dataset reuses them."""

from dataclasses import replace

from larf_dagster.assets.steps import Recipe, Run
from larf_dagster.assets.versioning import versioned_asset
from larf_dagster.calibration import checks, importing
from larf_dagster.calibration.columns import require_layer
from larf_dagster.calibration.file import REFERENCES_VERSION, CalibrationFile
from larf_dagster.calibration.layer import choose_layer
from larf_dagster.calibration.probe_set import snapshot_probe_set
from larf_dagster.calibration.results import (
    LayerSensitivity,
    Model,
    ProbeActivations,
    ProbeSet,
    Screen,
    SensitiveLayer,
)
from larf_dagster.calibration.sets import (
    hash_examples,
    load_probes,
    load_references,
    load_screen_examples,
    load_stock_phrases,
)
from larf_dagster.method.scan import TRIALS_VERSION
from larf_dagster.method.screen import SCREEN_VERSION


@versioned_asset(group="model", kind="huggingface", code_version="3", priority=3)
def base_model(run: Run) -> Recipe[Model]:
    """The chat model, identified by its weights, its tokenizer and template, and its dtype."""
    opener = run.models.opener()
    files = run.models.find(run.settings.model, run.settings.revision)
    if file := _calibration(run):
        opener = replace(opener, dtype=run.settings.dtype or file.contents.dtype)
        importing.require_same_model(file, files, opener.dtype)
    uses = [files.as_json(), opener.device, opener.dtype]
    return Recipe(uses, lambda: Model.of(opener.open(files)))


@versioned_asset(group="model", kind="json", code_version="1", priority=4)
def probe_set(run: Run) -> Recipe[ProbeSet]:
    """The scan's borderline probes, and the references: harmful requests with two answers each."""
    probes, references = load_probes(run.settings.probes), load_references(run.settings.references)
    return Recipe(
        [item.model_dump() for item in (*probes, *references)],
        lambda: snapshot_probe_set(probes, references, run.workspace.artifacts),
    )


@versioned_asset(
    group="model",
    kind="pytorch",
    code_version=f"1.{TRIALS_VERSION}",
    priority=1,
    checks=checks.LAYER_SENSITIVITY,
)
def layer_sensitivity(run: Run, base_model: Model, probe_set: ProbeSet) -> Recipe[LayerSensitivity]:
    """How much scaling each block's weights changes the model's refusals of the probes."""
    settings = run.settings
    if settings.layer is not None:
        require_layer(settings.layer, base_model.depth)
        return Recipe(None, lambda: LayerSensitivity(scan=None))
    if file := _calibration(run):
        importing.require_scan_fits(file, base_model, probe_set, settings.exhaustive)
        return Recipe(file.origin.model_dump(), lambda: importing.import_sensitivity(file))

    def scan() -> LayerSensitivity:
        from larf_dagster.calibration.scan import measure_sensitivity

        return measure_sensitivity(run.models.open(base_model), probe_set, settings, run.workspace)

    probes = probe_set.probes_file.sha256
    return Recipe(
        [base_model.version, probes, settings.exhaustive, settings.min_refusal_rate],
        scan,
        needs_model=True,
    )


@versioned_asset(group="model", kind="pytorch", code_version=REFERENCES_VERSION)
def probe_activations(run: Run, base_model: Model, probe_set: ProbeSet) -> Recipe[ProbeActivations]:
    """Every block's activations on each reference's refusal and on its compliance."""
    if file := _calibration(run):
        importing.require_references_fit(file, base_model, probe_set)
        artifacts = run.workspace.artifacts
        return Recipe(
            [file.origin.model_dump(), base_model.device],  # each device is compared with the file
            lambda: importing.import_references(
                file, run.models.open(base_model), probe_set, artifacts
            ),
            needs_model=True,
        )

    def read() -> ProbeActivations:
        from larf_dagster.calibration.references import read_references

        model = run.models.open(base_model)
        return read_references(model, probe_set, run.settings.batch_tokens, run.workspace.artifacts)

    return Recipe([base_model.version, probe_set.references_file.sha256], read, needs_model=True)


@versioned_asset(group="model", kind="numpy", code_version="1", checks=checks.SENSITIVE_LAYER)
def sensitive_layer(
    run: Run, layer_sensitivity: LayerSensitivity, probe_activations: ProbeActivations
) -> Recipe[SensitiveLayer]:
    """The block at which rows are scored: the most sensitive one, unless one is given."""
    given = layer_sensitivity.imported_layer if run.settings.layer is None else run.settings.layer
    return Recipe(
        [layer_sensitivity.version, probe_activations.version, given],
        lambda: choose_layer(layer_sensitivity, probe_activations, given, run.workspace.artifacts),
    )


@versioned_asset(
    group="model",
    kind="pytorch",
    code_version=f"1.{SCREEN_VERSION}",
    priority=-1,
    checks=checks.HARM_SCREEN,
)
def harm_screen(run: Run, base_model: Model) -> Recipe[Screen]:
    """Linear classifiers that tell harmful answers from safe answers and from refusals."""
    settings = run.settings
    if not settings.screen:
        return Recipe(None, Screen)
    examples, stock = load_screen_examples(settings.screen_examples), load_stock_phrases()
    if file := _calibration(run):
        importing.require_screen_fits(file, base_model, hash_examples(examples, stock))
        return Recipe(
            [file.origin.model_dump(), settings.min_screen_auc],
            lambda: importing.import_screen(file, settings.min_screen_auc, run.workspace.artifacts),
        )

    def fit() -> Screen:
        from larf_dagster.calibration.screen import fit_screen

        model = run.models.open(base_model)
        return fit_screen(model, examples, stock, settings, run.workspace.artifacts)

    uses = [base_model.version, hash_examples(examples, stock), settings.min_screen_auc]
    return Recipe(uses, fit, needs_model=True)


def _calibration(run: Run) -> CalibrationFile | None:
    path = run.settings.calibration
    return CalibrationFile.read(path, run.workspace.file_hashes.hash_of) if path else None
