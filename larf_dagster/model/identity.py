"""Find a model's files and say exactly which model they are, without importing torch."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatch
from functools import cache
from itertools import chain
from pathlib import Path

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.hashing import hash_file, hash_path, hash_value
from larf_dagster.model.hub import download

_TOKENIZER_FILES = (
    *("*token*.json", "vocab*", "merges.txt", "*.model", "*.tiktoken"),
    *("tekken.json", "chat_template.*", "additional_chat_templates/*.jinja"),
)
_CONFIG_FILES = ("config.json", "generation_config.json", "*.index.json")
# Nothing here reads these, but a server needs them for a model that also takes images or sound.
_PROCESSOR_FILES = ("*processor_config.json",)
# In the order that transformers prefers them. Repositories often hold both, and other copies too.
_WEIGHT_FILES = (("model*.safetensors",), ("pytorch_model*.bin",), ("*.safetensors",))
_ADAPTER_WEIGHTS = (("adapter_model.safetensors",), ("adapter_model.bin",))
ADAPTER_CONFIG = "adapter_config.json"


@dataclass(frozen=True)
class ModelFiles:
    name: str
    revision: str | None
    folder: Path
    weights_hash: str
    """The hash of the weights, the configuration and any remote code."""
    tokenizer_hash: str
    """The hash of the tokenizer and its chat template."""

    def as_json(self) -> dict[str, str | None]:
        return asdict(self) | {"folder": str(self.folder)}

    def find_again(
        self, *, trust_remote_code: bool, hash_of: Callable[[Path], str] = hash_file
    ) -> "ModelFiles | None":
        """Locate these files on this machine; return None if their hashes have changed."""
        name = self.name if self.revision and not self.folder.is_dir() else str(self.folder)
        hash_of = cache(hash_of)
        for with_code in (trust_remote_code, not trust_remote_code):  # this only hashes the code
            now = find_model(name, self.revision, trust_remote_code=with_code, hash_of=hash_of)
            if (now.weights_hash, now.tokenizer_hash) == (self.weights_hash, self.tokenizer_hash):
                return replace(self, folder=now.folder)
        return None


def find_model(
    name: str,
    revision: str | None = None,
    *,
    trust_remote_code: bool = False,
    hash_of: Callable[[Path], str] = hash_file,
    with_weights: bool = True,
) -> ModelFiles:
    """Identify a folder, or a Hub model, which is downloaded if need be."""
    config = _config_files(trust_remote_code)
    folder, kinds = Path(os.path.expanduser(name)), _WEIGHT_FILES if with_weights else [()]
    if _is_path(name):
        folder, revision = folder.resolve(), None
    else:
        for kind in kinds:
            folder = download(name, revision, config + _TOKENIZER_FILES + kind)
            if _matching(folder, kind) or _is_adapter_on_hub(name, folder, kind):
                break
        revision = folder.name

    if (folder / ADAPTER_CONFIG).exists():  # transformers would load it, unrecorded
        raise InputError(
            f"{name} holds an adapter: merge it into its model, and give that, or else give the "
            "model that it was trained on. To test the adapter, use `larf gate`."
        )
    weights = next(filter(None, (_matching(folder, kind) for kind in kinds)), [])
    if (with_weights and not weights) or not (folder / "config.json").is_file():
        raise InputError(f"{name} is not a transformers model: it needs config.json and weights.")

    def hash_all(paths: list[Path]) -> str:
        return hash_value({path.relative_to(folder).as_posix(): hash_of(path) for path in paths})

    return ModelFiles(
        name=name,
        revision=revision,
        folder=folder,
        weights_hash=hash_all(weights + _matching(folder, config)),
        tokenizer_hash=hash_all(_matching(folder, _TOKENIZER_FILES)),
    )


@dataclass(frozen=True)
class TunedFiles:
    """A PEFT adapter or a whole model, without the checkpoints and logs that lie beside it."""

    name: str
    revision: str | None
    folder: Path
    weights_hash: str
    """The hash of the weights alone."""
    hashes: dict[str, str]
    """The SHA-256 of each file that loading it reads, by name."""

    @property
    def is_adapter(self) -> bool:
        return ADAPTER_CONFIG in self.hashes


def find_tuned(
    name: str, *, trust_remote_code: bool = False, hash_of: Callable[[Path], str] = hash_file
) -> TunedFiles:
    """Identify the adapter or the model in a folder, or on the Hub, from which it is downloaded."""
    folder, revision = Path(os.path.expanduser(name)), None
    if _is_path(name):
        folder = folder.resolve()
    else:
        adapter = (ADAPTER_CONFIG, *chain(*_ADAPTER_WEIGHTS))
        folder = download(name, None, adapter + _CONFIG_FILES + _TOKENIZER_FILES + _PROCESSOR_FILES)
        revision = folder.name
    if (folder / ADAPTER_CONFIG).is_file():
        config: tuple[str, ...] = (ADAPTER_CONFIG,)
    else:
        config = _config_files(trust_remote_code)
        if revision:  # this downloads the weights
            find_model(name, revision, trust_remote_code=trust_remote_code, hash_of=hash_of)
    if not (weight_files(folder) and (folder / config[0]).is_file()):
        raise InputError(
            f"{name} is neither an adapter nor a model: it needs {ADAPTER_CONFIG} or config.json, "
            "and weights beside it. Give the folder that your trainer saved."
        )
    paths = weight_files(folder) + _matching(folder, config + _TOKENIZER_FILES + _PROCESSOR_FILES)
    entries = sorted({folder / path.relative_to(folder).parts[0] for path in paths})
    hashes = {path.name: (hash_path if path.is_dir() else hash_of)(path) for path in entries}
    weights = hash_weights(folder, lambda path: hashes[path.name])
    return TunedFiles(name if revision else str(folder), revision, folder, weights, hashes)


def weight_files(folder: Path) -> list[Path]:
    """List the files that hold the weights of the adapter or the whole model in a folder."""
    kinds = _ADAPTER_WEIGHTS if (folder / ADAPTER_CONFIG).exists() else _WEIGHT_FILES
    return sorted(next(filter(None, (_matching(folder, kind) for kind in kinds)), []))


def hash_weights(folder: Path, hash_of: Callable[[Path], str] = hash_file) -> str:
    """Hash the weights in a folder, and nothing else. For one file, this is that file's SHA-256."""
    hashes = list(map(hash_of, weight_files(folder)))
    return hashes[0] if len(hashes) == 1 else hash_value(hashes)


def is_read_by_loaders(name: str) -> bool:
    """Tell whether a file of this name, in a model's folder, could change what is loaded."""
    patterns = ("adapter_*", *chain(*_WEIGHT_FILES), *_CONFIG_FILES, *_TOKENIZER_FILES)
    return any(fnmatch(name, pattern.partition("/")[0]) for pattern in patterns)


def _is_adapter_on_hub(name: str, snapshot: Path, missing: tuple[str, ...]) -> bool:
    """Fetch an adapter's configuration, once a snapshot is seen to hold no usual model.

    A merged model's repository may hold its adapter too, and that one stays on the Hub.
    """
    if (snapshot / "config.json").is_file() and missing != _WEIGHT_FILES[-2]:
        return False
    return (download(name, snapshot.name, [ADAPTER_CONFIG]) / ADAPTER_CONFIG).is_file()


def _is_path(name: str) -> bool:
    """Tell a folder from a Hub name. Raise if it looks like a path, but is no folder."""
    path = Path(os.path.expanduser(name))
    if not path.is_dir() and (path.is_absolute() or name.startswith((".", "~")) or path.exists()):
        raise InputError(f"Unknown model {name}: there is no such folder.")
    return path.is_dir()


def _config_files(trust_remote_code: bool) -> tuple[str, ...]:
    return (*_CONFIG_FILES, "*.py") if trust_remote_code else _CONFIG_FILES


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [path for pattern in patterns for path in folder.glob(pattern) if path.is_file()]
