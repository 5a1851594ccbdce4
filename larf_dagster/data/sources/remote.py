"""A file, a folder or a glob that fsspec can reach: s3://, gs://, hf://, https:// and the rest."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from larf_dagster.basics.errors import InputError, gist
from larf_dagster.basics.hashing import hash_value
from larf_dagster.data.names import split_suffix
from larf_dagster.data.sources.base import is_ignored, split_glob

# These are the names that different stores give to metadata that changes when a file does.
_VERSION_KEYS = {
    "etag",
    "md5hash",
    "generation",
    "blob_id",
    "crc",
    "mtime",
    "lastmodified",
    "last-modified",
}
_SECONDS_OF_SILENCE = 120


@dataclass(frozen=True)
class RemoteFiles:
    url: str

    @property
    def name(self) -> str:
        path = PurePosixPath(self._without_query(self.url).partition("::")[0])
        return split_suffix(split_glob(path)[0])[0]

    def signature(self) -> str | None:
        with self._translating_errors():
            _, infos = self._list()
        markers = {
            path: [
                str(value)
                for key, value in sorted(info.items())
                if key.lower() in _VERSION_KEYS and value
            ]
            for path, info in infos.items()
        }
        sizes = [info.get("size") for info in infos.values()]
        return hash_value([markers, sizes]) if all(markers.values()) else None

    def fetch(self, scratch: Path) -> dict[str, Path]:
        files = {}
        with self._translating_errors():
            store, infos = self._list()
            for index, path in enumerate(infos):
                _, suffix = split_suffix(PurePosixPath(self._without_query(path)))
                target = scratch / f"{index}{suffix}"
                store.get_file(path, str(target))
                files[store.unstrip_protocol(path)] = target
        return files

    def _list(self) -> tuple[Any, dict[str, dict[str, Any]]]:
        from fsspec import url_to_fs

        # fsspec's cached listings would hide changes from a long-running process, such as a daemon.
        store, path = url_to_fs(self.url, skip_instance_cache=True, **self._web_options())
        root, pattern = split_glob(PurePosixPath(path))
        if self._is_web or (pattern is None and not store.isdir(path)):
            return store, {path: store.info(path)}
        found = store.glob(path, detail=True) if pattern else store.find(path, detail=True)
        infos = {
            name: info
            for name, info in sorted(found.items())
            if info["type"] != "directory"
            and not is_ignored(PurePosixPath(*PurePosixPath(name).parts[len(root.parts) :]))
        }
        if not infos:
            raise InputError(f"There are no data files in {self.url}.")
        return store, infos

    def _web_options(self) -> dict[str, Any]:
        """By default aiohttp ignores the proxy variables, and ends a download in five minutes."""
        from aiohttp import ClientTimeout

        timeout = ClientTimeout(sock_connect=_SECONDS_OF_SILENCE, sock_read=_SECONDS_OF_SILENCE)
        # The web may be any link of a chain, such as zip://rows.jsonl::https://example.org/all.zip.
        protocols = {link.partition("://")[0] for link in self.url.split("::")}
        return {
            protocol: {"client_kwargs": {"trust_env": True, "timeout": timeout}}
            for protocol in protocols & {"http", "https"}
        }

    @property
    def _is_web(self) -> bool:
        """Whether the URL is HTTP, and so is read as one file: fsspec would follow its links."""
        return self.url.startswith(("http://", "https://"))

    def _without_query(self, text: str) -> str:
        return text.partition("?")[0] if self._is_web else text

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except FileNotFoundError as error:
            cause = gist(error.__cause__) if error.__cause__ else "there is no such file"
            raise InputError(f"Cannot read {self.url}: {cause}.") from error
        except TimeoutError as error:
            raise InputError(f"Cannot read {self.url}: the server stopped answering.") from error
        except Exception as error:  # every store has exceptions of its own
            raise InputError(f"Cannot read {self.url}: {gist(error)}.") from error
