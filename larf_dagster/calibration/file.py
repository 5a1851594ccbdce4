"""A model's calibration as one file: a zip of `calibration.json` and safetensors. No pickle."""

import json
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args
from zipfile import BadZipFile, ZipFile, ZipInfo

from pydantic import BaseModel, Field

from larf_dagster.basics.errors import InputError, gist, reading
from larf_dagster.basics.files import draft_in, publish
from larf_dagster.calibration.results import Imported, Screen
from larf_dagster.method.scan import TRIALS_VERSION, Scan
from larf_dagster.method.scorers import SCORERS_VERSION
from larf_dagster.method.screen import SCREEN_VERSION
from larf_dagster.store.artifacts import Artifact, Artifacts

Format = Literal["larf-calibration/1"]
REFERENCES_VERSION = "2"
CODE_VERSIONS = {
    "scan": str(TRIALS_VERSION),
    "references": REFERENCES_VERSION,
    "screen": str(SCREEN_VERSION),
    "gradient": SCORERS_VERSION,
}
_CONTENTS = "calibration.json"


class Contents(BaseModel, frozen=True):
    """What `calibration.json` says: the results, and all that they were computed from."""

    format: Format = "larf-calibration/1"
    code_versions: dict[str, str] = CODE_VERSIONS
    model: str
    weights_sha256: str
    tokenizer_sha256: str
    dtype: str = Field(pattern="^(float32|bfloat16)$")
    device: str
    packages: dict[str, str]
    probes_sha256: str
    references_sha256: str
    is_exhaustive: bool
    layer: int = Field(ge=0)
    scan: Scan | None
    """None if the layer was given."""
    references: Artifact
    screen: Screen
    gradient: Artifact | None

    @property
    def tensors(self) -> dict[str, Artifact]:
        """The safetensors files beside this one, by their part's name."""
        files = {"references": self.references, "screen": self.screen.file}
        return {part: file for part, file in (files | {"gradient": self.gradient}).items() if file}

    @property
    def parts(self) -> list[str]:
        return ["layer", *self.tensors]


@dataclass(frozen=True)
class CalibrationFile:
    path: Path
    sha256: str
    contents: Contents

    @classmethod
    def read(cls, path: Path, hash_of: Callable[[Path], str]) -> "CalibrationFile":
        with _opened(path) as archive:
            fields = json.loads(archive.read(_CONTENTS))
            if fields["format"] not in get_args(Format):
                raise InputError(f"{path} has a format that this release cannot read: upgrade it.")
            contents = Contents.model_validate(fields)
        return cls(path, hash_of(path), contents)

    @property
    def origin(self) -> Imported:
        facts = self.contents.model_dump(include={"layer", "device", "packages"})
        return Imported(file=self.path.name, sha256=self.sha256, **facts)

    def store(self, part: str, artifacts: Artifacts) -> Artifact:
        """Copy one part's tensors into the workspace."""

        def extract(target: Path) -> None:
            with archive.open(_member(part)) as source, target.open("wb") as copy:
                shutil.copyfileobj(source, copy)

        with _opened(self.path) as archive:
            stored = artifacts.save(".safetensors", extract)
            if stored != self.contents.tensors[part]:
                raise BadZipFile(f"{_member(part)} has another hash than {_CONTENTS} gives")
        return stored


def write_calibration(contents: Contents, tensors: Mapping[str, Path], path: Path) -> None:
    """Write the file. Its members have no dates, so that equal contents give an equal hash."""
    with draft_in(path.parent) as draft:
        with ZipFile(draft, "w") as archive:
            archive.writestr(ZipInfo(_CONTENTS), contents.model_dump_json(indent=2))
            for part, file in tensors.items():
                member = archive.open(ZipInfo(_member(part)), "w", force_zip64=True)
                with member, file.open("rb") as source:
                    shutil.copyfileobj(source, member)
        publish(draft, path)


def _member(part: str) -> str:
    return f"{part}.safetensors"


@contextmanager
def _opened(path: Path) -> Iterator[ZipFile]:
    try:
        with reading(path):
            archive = ZipFile(path)
        with archive:
            yield archive
    except (BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged, or is not from `larf calibrate` ({gist(error)}). Copy it again; "
            "if it is in Git LFS, run `git lfs pull`."
        ) from error
