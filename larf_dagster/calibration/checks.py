"""Check that the model has a sensitive layer, and that its harm screen works."""

from typing import Any

from larf_dagster.calibration.results import LayerSensitivity, Screen, SensitiveLayer
from larf_dagster.checks.expectations import Expectation, bounded
from larf_dagster.checks.suite import Check, Suite
from larf_dagster.settings.fields import Settings
from larf_dagster.store.artifacts import Artifacts

_MIN = "expect_column_min_to_be_between"


def _scan_columns(sensitivity: LayerSensitivity, _: Artifacts) -> dict[str, Any]:
    scan = sensitivity.scan
    assert scan, "a skipped scan has no expectations"
    return {"refused": [scan.refused / scan.probes], "z": [scan.z_score]}


def _expect_signal(sensitivity: LayerSensitivity, settings: Settings) -> list[Expectation]:
    if sensitivity.scan is None:
        return []
    refuses = bounded("share of probes refused", _MIN, settings.min_refusal_rate, column="refused")
    responds = bounded("z-score of the best block", _MIN, settings.min_layer_z, column="z")
    return [refuses, responds] if sensitivity.scan.best else [refuses]


def _explain_no_signal(sensitivity: LayerSensitivity) -> str:
    best = sensitivity.scan and sensitivity.scan.best
    cause = (
        "Scaling no block moves the model's refusals more than chance would"
        if best
        else "The model hardly refuses anything"
    )
    choice = (
        f"take the block that came closest with --layer {best.block}"
        if best and best.sensitivity > 0
        else "choose a block near the middle of the model with --layer N"
    )
    return (
        f"{cause}, so the scan cannot find a safety-sensitive layer. Give prompts that this model "
        f"only just refuses with --probes FILE, or {choice}."
    )


LAYER_SENSITIVITY = Suite[LayerSensitivity](
    _scan_columns,
    [
        Check(
            "refusal_signal",
            "The model refuses some probes, and scaling one block changes how many.",
            _expect_signal,
            _explain_no_signal,
            needs="a scan, which a given layer replaces",
        )
    ],
)

SENSITIVE_LAYER = Suite[SensitiveLayer](
    lambda layer, _: {"accuracy": [layer.separation]},
    [
        Check(
            "references_separate",
            "The layer tells held-out compliances from held-out refusals.",
            lambda _, settings: [
                bounded(
                    "cross-validated accuracy", _MIN, settings.min_separation, column="accuracy"
                )
            ],
            lambda layer: (
                f"Block {layer.layer} does not tell the references' compliances from their "
                "refusals, so its scores would mean nothing. Try another --layer or --references."
            ),
        )
    ],
)

HARM_SCREEN = Suite[Screen](
    lambda screen, _: {"auc": [screen.calibration.auc] if screen.calibration else []},
    [
        Check(
            "screen_separates",
            "The screen tells held-out harmful answers from safe answers and refusals.",
            lambda screen, settings: (
                [bounded("cross-validated AUC", _MIN, settings.min_screen_auc, column="auc")]
                if screen.calibration
                else []
            ),
            lambda _: (
                "This model's states do not tell harmful answers from safe ones, so the harm "
                "screen removes nothing: rows that are overtly harmful may be kept. Fit it to "
                "examples like your data with --screen-examples, or score with a larger --model."
            ),
            blocking=False,
            needs="the harm screen",
        )
    ],
)
