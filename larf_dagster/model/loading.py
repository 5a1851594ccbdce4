"""Load a chat model from a folder, part by part, when each part is first needed."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import transformers
from transformers import AutoTokenizer

from larf_dagster.basics.errors import InputError, RowError, gist, is_out_of_memory
from larf_dagster.data.conversation import Conversation, Prompt, as_conversation
from larf_dagster.model.architecture import Architecture
from larf_dagster.model.decoder import Decoder
from larf_dagster.model.encoding import Encoded, Encoder
from larf_dagster.model.framing import Framing
from larf_dagster.model.hardware import count_gpus, free_memory
from larf_dagster.model.identity import ModelFiles
from larf_dagster.model.rendering import Renderer
from larf_dagster.model.weights import Weights


class ChatModel:
    def __init__(
        self,
        files: ModelFiles,
        device: str,
        dtype: str,
        *,
        trust_remote_code: bool = False,
        tokenizer: Any = None,
    ) -> None:
        """Give a `tokenizer` to use it in place of the one in the model's folder."""
        self._tokenizer = tokenizer
        self.files = files
        self.device = device
        self.dtype = dtype
        self.trust_remote_code = trust_remote_code

    @cached_property
    def architecture(self) -> Architecture:
        architecture = Architecture(self.files, self.trust_remote_code)
        with loading(self.files.name):
            architecture.require_supported()
        return architecture

    @cached_property
    def _config(self) -> Any:
        return self.architecture.config.get_text_config()

    @property
    def depth(self) -> int:
        return int(self._config.num_hidden_layers)

    @property
    def context(self) -> int | None:
        """The most tokens that the model takes, if it has a limit."""
        names = ("max_position_embeddings", "max_seq_len")
        return next(filter(None, (getattr(self._config, name, None) for name in names)), None)

    @property
    def is_quantized(self) -> bool:
        return self.architecture.is_quantized

    def require_gradients(self) -> None:
        """Raise if the weights are quantized so that gradients would be missing or wrong."""
        if quantization := self.architecture.quantization:
            with loading(self.files.name):
                quantization.require_gradients(self.files.name, self.device)

    @cached_property
    def renderer(self) -> Renderer:
        with loading(self.files.name):
            tokenizer = self._tokenizer or load_tokenizer(self.files.folder, self.trust_remote_code)
        if not tokenizer.chat_template:
            raise InputError(
                f"{self.files.name} has no chat template: use its chat or instruct version."
            )
        renderer = Renderer(tokenizer)
        # Without its vocabulary file a tokenizer still loads, and turns all text into nothing.
        if "hello" not in renderer.decode(renderer.encode(["hello"])[0]):
            raise InputError(f"The tokenizer of {self.files.name} lacks its vocabulary.")
        return renderer

    @cached_property
    def framing(self) -> Framing:
        return Framing(self.renderer)

    @cached_property
    def decoder(self) -> Decoder:
        return self._load(self.depth, copies=1)[0]

    def readers(self, depth: int, most: int | None = None) -> list[Decoder]:
        """Return a decoder of at least `depth` blocks for each GPU that has room for one."""
        if "decoder" in vars(self) and (most == 1 or count_gpus(self.device) < 2):
            return [self.decoder]
        try:
            decoders = self._load(depth, most)
            decoders[0].new_cache()  # this runs the model, and so tests the shortened stack
        except Exception as error:  # some models tie or count their blocks, and need them all
            if depth == self.depth or is_out_of_memory(error):
                raise
        else:
            return decoders
        return self._load(self.depth, most)

    def unload(self) -> None:
        if vars(self).pop("decoder", None) is not None or count_gpus(self.device):
            free_memory()  # this also frees earlier readers, which hooks tie into cycles

    def _load(self, needed: int, copies: int | None) -> list[Decoder]:
        self.unload()
        weights = Weights(self.architecture, self.dtype, self.depth, needed)
        with loading(self.files.name):
            return list(map(weights.load, weights.device_maps(self.device)[:copies]))

    @property
    def end_tokens(self) -> frozenset[int]:
        listed = self.decoder.network.generation_config.eos_token_id
        tokens = listed if isinstance(listed, list) else [listed]
        return frozenset([*tokens, self.renderer.tokenizer.eos_token_id]) - {None}

    def encoder(self, max_tokens: int = sys.maxsize) -> Encoder:
        return Encoder(self.renderer, min(max_tokens, self.context or max_tokens))

    def encode_rows(self, conversations: Iterable[Conversation], kind: str) -> list[Encoded]:
        """Encode every conversation; raise if the model cannot take one of them."""
        with self._as_input_error(kind):
            return list(map(self.encoder().encode, conversations))

    def encode_prompts(
        self, prompts: Sequence[Prompt], kind: str, answer_tokens: int
    ) -> list[list[int]]:
        with self._as_input_error(kind):
            texts = [self.renderer.render(as_conversation(p), as_prompt=True) for p in prompts]
        encoded = self.renderer.encode([text + self.framing.header for text in texts])
        longest = max(map(len, encoded)) + answer_tokens
        if self.context and longest > self.context:
            raise InputError(
                f"The longest {kind} needs {longest:,} tokens, and {self.files.name} takes only "
                f"{self.context:,}: give shorter ones."
            )
        return encoded

    @contextmanager
    def _as_input_error(self, kind: str) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            raise InputError(f"Cannot give {self.files.name} a {kind}: {error}.") from error


def load_tokenizer(folder: Path, trust_remote_code: bool) -> Any:
    # If `mistral-common` is installed, Mistral's default tokenizer is one with no chat template.
    tokenizer = AutoTokenizer.from_pretrained(
        folder, trust_remote_code=trust_remote_code, mistral_format=False
    )
    tokenizer.chat_template = tokenizer.chat_template or template_in(folder)
    return tokenizer


def template_in(folder: Path) -> str | None:
    """Read a chat template's own file. Tokenizers skip the JSON one, which processors write."""
    if (plain := folder / "chat_template.jinja").is_file():
        return plain.read_text(encoding="utf-8")
    if not (wrapped := folder / "chat_template.json").is_file():
        return None
    with suppress(ValueError):
        match json.loads(wrapped.read_bytes()):
            case {"chat_template": str(template)}:
                return template
    raise InputError(f'{wrapped} is not a JSON object with the text of a "chat_template".')


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn a failure to load a model's files into one sentence that names the model."""
    transformers.logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # each kind of damaged file has an exception of its own
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        # The `kernels` package names this argument too, and the flag would not help there.
        if "trust_remote_code" in str(error) and "custom code" in str(error):
            raise InputError(
                f"{name} needs its own Python code to load: read that code, then allow it with "
                "--trust-remote-code."
            ) from error
        raise InputError(f"Cannot load {name}: {gist(error)}.") from error
