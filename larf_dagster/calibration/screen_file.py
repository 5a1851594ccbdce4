"""Store the harm screen's discriminants in a file, and load them again."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from larf_dagster.method.discriminant import Discriminant
from larf_dagster.method.readouts import Site
from larf_dagster.method.screen import REFUSAL_SITES, SUBJECT_WEIGHTS, HarmClassifier


def save_classifier(classifier: HarmClassifier, path: Path) -> None:
    kinds = {"subject": classifier.of_subject, "refusal": classifier.of_refusal}
    tensors = {
        f"{kind}.{site}.{name}": np.asarray(value)
        for kind, discriminants in kinds.items()
        for site, discriminant in discriminants.items()
        for name, value in vars(discriminant).items()
    }
    save_file(tensors, path)


def load_classifier(path: Path) -> HarmClassifier:
    def discriminants(kind: str, sites: Iterable[Site]) -> dict[Site, Discriminant]:
        return {site: load_discriminant(path, f"{kind}.{site}.") for site in sites}

    return HarmClassifier(
        discriminants("subject", SUBJECT_WEIGHTS), discriminants("refusal", REFUSAL_SITES)
    )


def load_discriminant(path: Path, prefix: str = "") -> Discriminant:
    """Load one discriminant. The screen of 0.1.0 had only one, for the request, with no prefix."""
    tensors = load_file(path)
    return Discriminant(tensors[f"{prefix}weights"], tensors[f"{prefix}offset"].item())
