"""Fetch a model's files from the Hugging Face Hub, or from its local cache."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import errors, snapshot_download
from tqdm import tqdm

from larf_dagster.errors import InputError, gist


class _DownloadBar(tqdm):  # type: ignore[misc]
    """Shows only when there are bytes to fetch. The Hub's own bars show for a cached model too."""

    def display(self, *args: Any, **kwargs: Any) -> bool:
        return bool(self.unit == "B" and self.total and super().display(*args, **kwargs))

    def close(self) -> None:
        self.leave = False
        super().close()


def download(name: str, revision: str | None, patterns: Sequence[str]) -> Path:
    """Return the snapshot's folder, which is named for its commit."""
    try:
        return Path(
            snapshot_download(
                name,
                revision=revision,
                allow_patterns=list(patterns),
                ignore_patterns=["*/*"],
                tqdm_class=_DownloadBar,
            )
        )
    except errors.IncompleteSnapshotError as error:
        # Offline, with a cache that transformers filled: it fetches only the files that it reads.
        return Path(error.snapshot_path)
    except errors.GatedRepoError as error:
        raise InputError(
            f"Model {name} is gated: accept its terms on the Hub, then run `hf auth login`."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"Model {name} has no revision {revision}.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise InputError(
            f"Unknown model {name}: it is neither a folder nor a Hub model that you can read."
        ) from error
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        raise InputError(
            f"Unknown model {name}: it is not a folder, is not cached, and the Hub did not "
            f"supply it ({gist(error.__cause__ or error)})."
        ) from error
