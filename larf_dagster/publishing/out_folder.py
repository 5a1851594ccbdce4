"""Write a version that passed to the `--out` folder, overwriting only files that larf wrote."""

import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Final

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.files import (
    abandoned_drafts,
    copy,
    draft_in,
    publish,
    remove,
    remove_atomically,
)
from larf_dagster.basics.hashing import hash_bytes, hash_path
from larf_dagster.filtering.results import Filtered
from larf_dagster.store.artifacts import Artifact, Artifacts

MANIFEST, SIGNATURE = "manifest.json", "manifest.json.sig"
_SIGNATURE_SIZE = 64  # GnuPG's signatures have the same file name, but are longer
REPORT = "report.html"
MANIFEST_FORMAT: Final = "larf-manifest/1"

# The contents of the manifest, its signature and the report, by file name.
Attachments = Mapping[str, bytes]


class OutFolder:
    def __init__(self, folder: Path, artifacts: Artifacts, source: Path | None = None) -> None:
        self.folder = folder
        self._source = source
        self._artifacts = artifacts

    def require_usable(self, suffix: str) -> None:
        """Raise unless a filtered version, whose kept file has this suffix, can be written."""
        self.require_room_for((*_names(suffix), REPORT))

    def require_room_for(self, names: Iterable[str]) -> None:
        """Raise if the folder is not writable, or if writing would overwrite a user's file."""
        try:
            with draft_in(self.folder) as draft:
                draft.touch()
        except OSError as error:
            cause = "it is a file" if self.folder.is_file() else str(error.strerror).lower()
            raise InputError(f"Cannot write to the folder {self.folder}: {cause}.") from error
        ours = self._our_files()
        source = self._source if self._source and self._source.exists() else None  # not a glob
        for path in {
            *ours,
            *(self.folder / name for name in (*names, MANIFEST, SIGNATURE)),
        }:
            if source and path.exists() and any(map(path.samefile, (source, *source.parents))):
                raise InputError(f"{path} is the input: give another folder with --out.")
            if os.path.lexists(path) and path not in ours:
                raise InputError(
                    f"{path} was not written by larf, or has been edited: move it, or give "
                    "another folder with --out."
                )

    def write(self, filtered: Filtered, attachments: Attachments) -> dict[str, Path]:
        """Return the paths by stem. The kept file is written last, so it marks a complete set."""
        self.require_usable(filtered.kept_file.suffix)
        for draft in abandoned_drafts(self.folder):
            remove(draft)
        files = named_files(filtered)
        with ExitStack() as stack:
            drafts = {
                name: stack.enter_context(draft_in(self.folder)) for name in (*files, *attachments)
            }
            for name, content in attachments.items():
                drafts[name].write_bytes(content)
            for name, artifact in files.items():
                copy(self._artifacts.path(artifact), drafts[name])
            self.replace_with(drafts)
        return {name.partition(".")[0]: self.folder / name for name in (*files, REPORT)}

    def replace_with(self, drafts: Mapping[str, Path]) -> None:
        """Remove the earlier files, and publish these drafts, by name. The first one goes last."""
        for earlier in self._our_files():
            remove_atomically(earlier)
        # The manifest goes first, so that the next run recognizes what a killed run leaves.
        for name in dict.fromkeys((MANIFEST, *reversed([*drafts]))):
            publish(drafts[name], self.folder / name)

    def holds_filtered_files(self) -> bool:
        return any(path.name == REPORT for path in self._our_files())

    def holds(self, filtered: Filtered, attachments: Attachments) -> bool:
        """Return whether the folder has exactly this version and these attachments, unedited."""
        ours = {path.name for path in self._our_files()}
        return ours >= {*named_files(filtered), *attachments} and all(
            (self.folder / name).read_bytes() == content for name, content in attachments.items()
        )

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if it is missing or differs from the manifest."""
        with suppress(OSError):
            content = (self.folder / name).read_bytes()
            return (
                content if self._listed().get(self.folder / name) == hash_bytes(content) else None
            )
        return None

    def set_aside(self) -> Path | None:
        """Move an earlier result into a hidden subfolder, so nobody trains on it by mistake."""
        if not (earlier := self._our_files()):
            return None
        prefix = f".set-aside-{datetime.now(UTC):%Y%m%dT%H%M%SZ}-"
        aside = Path(tempfile.mkdtemp(prefix=prefix, dir=self.folder))
        for path in earlier:
            path.rename(aside / path.name)
        return aside

    def _our_files(self) -> list[Path]:
        """Return the files that match the manifest (kept first), the signature and the manifest."""
        if not (listed := self._listed()):
            return []
        intact = [p for p, sha256 in listed.items() if p.exists() and hash_path(p) == sha256]
        signature = [p for p in self.folder.glob(SIGNATURE) if p.lstat().st_size == _SIGNATURE_SIZE]
        return [*intact, *signature, self.folder / MANIFEST]

    def _listed(self) -> dict[Path, str]:
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            manifest = json.loads((self.folder / MANIFEST).read_bytes())
            if manifest["format"] == MANIFEST_FORMAT and not manifest.get("adapter"):
                names = (name for name in manifest["files"] if Path(name).name not in ("", ".."))
                return {self.folder / Path(name).name: manifest["files"][name] for name in names}
        return {}


def _names(suffix: str) -> tuple[str, ...]:
    return (f"kept{suffix}", f"removed{suffix}", "scores.parquet")


def named_files(filtered: Filtered) -> dict[str, Artifact]:
    return dict(zip(_names(filtered.kept_file.suffix), filtered.files.values(), strict=True))
