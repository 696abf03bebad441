"""Converting a checkpoint with Llama's tensors, and its tokenizer, from safetensors to GGUF at Q8_0.

Tensors are read here, a few rows at a time, as the safetensors package cannot give bfloat16 to NumPy.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant
from numpy.typing import NDArray

from surefoot.core.errors import ModelError
from surefoot.models.local.source import USE_GGUF, Reporter, partial, publish, require_space

_STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_MAX_HEADER = 100_000_000  # the format's own limit
_CHUNK = 1 << 16  # values; NumPy is quickest on what fits the CPU's cache

_LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp has its pre-tokenizers built in, by name. A wrong one gives no error, only a worse model.
_PRE_TOKENIZERS = {
    ("words",): "gpt-2",
    ("digits", "words"): "smollm",
    (_LLAMA3, "bytes"): "smaug-bpe",
    (_LLAMA3, "bytes", "ignore_merges"): "llama-bpe",
    (_LLAMA3.replace("{1,3}", ""), "bytes"): "qwen2",
}
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")

_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
# All of these have Llama's tensors.
_ARCHITECTURES = {
    **dict.fromkeys(("LlamaForCausalLM", "LLaMAForCausalLM", "llama"), "llama"),
    **dict.fromkeys(("SmolLM3ForCausalLM", "smollm3"), "smollm3"),
    **dict.fromkeys(("GraniteForCausalLM", "granite"), "granite"),
}
DESCRIPTION_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
    _INDEX,
)


@dataclass(frozen=True, slots=True)
class Tensor:
    path: Path
    dtype: str
    shape: tuple[int, ...]
    offset: int

    def rows(self, multiple: int) -> Iterator[NDArray[np.float32]]:
        """The values as float32 matrices, each with a multiple of `multiple` rows."""
        width = math.prod(self.shape[1:])
        step = max(1, _CHUNK // (width * multiple)) * multiple
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for start in range(0, self.shape[0], step):
                count = min(step, self.shape[0] - start)
                values = np.empty((count, width), _STORED_AS[self.dtype])
                file.readinto(values.data)
                if self.dtype == "BF16":
                    yield (values.astype(np.uint32) << 16).view(np.float32)
                else:
                    yield values.astype(np.float32)


def read_index(path: Path) -> dict[str, Tensor]:
    """The tensors of a file, each checked to lie within it."""
    tensors = {}
    size = path.stat().st_size if path.exists() else 0
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length) if length <= _MAX_HEADER else b"")
        header.pop("__metadata__", None)
        for name, entry in header.items():
            dtype, shape, (start, end) = entry["dtype"], tuple(entry["shape"]), entry["data_offsets"]
            if dtype not in _STORED_AS:
                raise ModelError(
                    f"{path} holds {dtype} weights; BF16, F16 and F32 can be converted. {USE_GGUF}"
                )
            expected = math.prod(shape) * np.dtype(_STORED_AS[dtype]).itemsize
            if not 0 <= start < end <= size - 8 - length or end - start != expected:
                raise ValueError(name)
            tensors[name] = Tensor(path, dtype, shape, 8 + length + start)
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(
            f"{path} is missing, incomplete or damaged. Delete it and get it again (in a Git clone, with "
            "`git lfs pull`)."
        ) from error
    return tensors


def add_vocabulary(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], size: int, where: str) -> None:
    """Write the tokens of a tokenizer.json, padded to the `size` of the embedding table."""
    model = tokenizer["model"]
    normalizers = _steps(tokenizer.get("normalizer"), "normalizers")
    splitters = _steps(tokenizer.get("pre_tokenizer"), "pretokenizers")
    kinds = {step["type"] for step in normalizers + splitters}
    signature = (*map(_describe, splitters), *(["ignore_merges"] if model.get("ignore_merges") else []))
    bpe = model.get("type", "BPE") == "BPE" and "merges" in model
    sentencepiece = bpe and model.get("byte_fallback") and kinds <= {"Prepend", "Replace", "Metaspace"}
    byte_level = bpe and signature in _PRE_TOKENIZERS and all(step["type"] == "NFC" for step in normalizers)
    if not (sentencepiece or byte_level):
        raise ModelError(
            f"{where} has a tokenizer that Surefoot cannot convert ({model.get('type')} with "
            f"{', '.join(sorted(kinds)) or 'no pre-tokenizer'}). {USE_GGUF}"
        )

    tokens, types = _tokens(tokenizer, size, bool(sentencepiece))
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_tokenizer_model("llama" if sentencepiece else "gpt2")
    writer.add_tokenizer_pre("default" if sentencepiece else _PRE_TOKENIZERS[signature])
    if sentencepiece:
        # llama.cpp first joins the pair whose result scores highest, which is the order of the merges.
        ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
        writer.add_token_scores([-float(ranks.get(token, len(merges))) for token in tokens])
        writer.add_add_space_prefix(any(map(_adds_space, normalizers + splitters)))
    else:
        writer.add_token_merges([" ".join(part.replace(" ", "Ġ") for part in pair) for pair in merges])


def _tokens(tokenizer: dict[str, Any], size: int, sentencepiece: bool) -> tuple[list[str], list[int]]:
    tokens = [f"[PAD{index}]" for index in range(size)]
    types: list[int] = [gguf.TokenType.UNUSED] * size
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index] = text
        types[index] = (
            gguf.TokenType.BYTE if sentencepiece and _BYTE.fullmatch(text) else gguf.TokenType.NORMAL
        )
    for added in tokenizer.get("added_tokens") or ():
        if added["id"] < size:  # a padding token is often added without a row of its own
            tokens[added["id"]] = added["content"]
            types[added["id"]] = (
                gguf.TokenType.CONTROL if added.get("special") else gguf.TokenType.USER_DEFINED
            )
    return tokens, types


def _steps(stage: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    return [] if stage is None else stage.get(key, [stage])


def _describe(step: dict[str, Any]) -> str:
    match step:
        case {"type": "ByteLevel"} if not step.get("add_prefix_space"):
            return "words" if step.get("use_regex", True) else "bytes"
        case {"type": "Digits", "individual_digits": True}:
            return "digits"
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated"}:
            return pattern
    return "other"


def _adds_space(step: dict[str, Any]) -> bool:
    if step["type"] == "Metaspace":
        return bool(step.get("prepend_scheme") != "never" and step.get("add_prefix_space", True))
    return bool(step["type"] == "Prepend")


def require_convertible(names: Collection[str], where: str) -> None:
    if "config.json" not in names or not (_WEIGHTS in names or _INDEX in names):
        raise ModelError(
            f"{where} holds neither a .gguf file nor config.json with {_WEIGHTS}. Name a model that does."
        )


class Conversion:
    """Construction reads only the small files, so a model is refused before its weights are downloaded."""

    def __init__(self, folder: Path, where: str) -> None:
        self._folder = folder
        self._where = where
        self._rope_factors: NDArray[np.float32] | None = None
        try:
            config = self._json("config.json")
            self._writer = gguf.GGUFWriter(None, self._check(config))
            self._add_shape(config)
            self._add_rope(config)
            add_vocabulary(self._writer, self._json("tokenizer.json"), config["vocab_size"], where)
            self._add_special_tokens(config)
            self.weight_files: list[str] = sorted(
                set(self._json(_INDEX).get("weight_map", {}).values()) or [_WEIGHTS]
            )
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
            raise ModelError(
                f"The configuration or tokenizer of {where} is damaged ({type(error).__name__}: {error}). "
                "Get its JSON files again, or use a GGUF build."
            ) from error

    def _json(self, name: str) -> Any:
        path = self._folder / name
        return json.loads(path.read_bytes()) if path.exists() else {}

    def _refusal(self, what: str) -> ModelError:
        return ModelError(f"{self._where} {what}, which Surefoot cannot convert. {USE_GGUF}")

    def _check(self, config: dict[str, Any]) -> str:
        """The architecture's name in llama.cpp."""
        architecture = (config.get("architectures") or [config.get("model_type")])[0]
        if architecture not in _ARCHITECTURES:
            raise self._refusal(f"has the architecture {architecture} instead of Llama, SmolLM3 or Granite")
        if config.get("quantization_config") or config.get("quantization"):
            raise self._refusal("has quantised safetensors")
        if config.get("hidden_act", "silu") != "silu":
            raise self._refusal(f"has the activation {config['hidden_act']}")
        if not (self._folder / "tokenizer.json").exists():
            raise self._refusal("has a tokenizer without a tokenizer.json")
        return _ARCHITECTURES[architecture]

    def _add_shape(self, config: dict[str, Any]) -> None:
        heads = config["num_attention_heads"]
        self._head_size: int = config.get("head_dim") or config["hidden_size"] // heads
        self._layers: int = config["num_hidden_layers"]
        self._tied = bool(config.get("tie_word_embeddings"))
        writer = self._writer
        writer.add_name(Path(self._where).name)
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        writer.add_context_length(config.get("max_position_embeddings", 2048))
        writer.add_vocab_size(config["vocab_size"])
        writer.add_block_count(self._layers)
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(heads)
        writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
        writer.add_key_length(self._head_size)
        writer.add_value_length(self._head_size)
        writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))
        if writer.arch == "granite":
            writer.add_attention_scale(config.get("attention_multiplier", 1.0))
            writer.add_embedding_scale(config.get("embedding_multiplier", 1.0))
            writer.add_residual_scale(config.get("residual_multiplier", 1.0))
            writer.add_logit_scale(config.get("logits_scaling", 1.0))

    def _add_rope(self, config: dict[str, Any]) -> None:
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        theta = float(rope.get("rope_theta") or config.get("rope_theta") or 10_000)
        self._writer.add_rope_freq_base(theta)
        self._writer.add_rope_dimension_count(self._head_size)
        kind = rope.get("rope_type") or rope.get("type") or "default"
        if kind == "linear":
            self._writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
            self._writer.add_rope_scaling_factor(rope["factor"])
        elif kind == "llama3":
            # Slow rotations are slowed by the whole factor, fast ones not at all, the rest in proportion.
            wavelengths = 2 * np.pi * theta ** (np.arange(0, self._head_size, 2) / self._head_size)
            turns = rope["original_max_position_embeddings"] / wavelengths
            kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
            self._rope_factors = (1 / ((1 - kept) / rope["factor"] + kept)).astype(np.float32)
        elif kind != "default":
            raise self._refusal(f"has {kind} rope scaling")

    def _add_special_tokens(self, config: dict[str, Any]) -> None:
        special = gguf.SpecialVocab(self._folder, n_vocab=config["vocab_size"])
        special.add_special_token.setdefault("bos", False)
        special.add_special_token["eos"] = False  # it would end every prompt
        # A chat model may end its turn with any of several tokens. GGUF has room for three.
        ends = self._json("generation_config.json").get("eos_token_id", config.get("eos_token_id"))
        ids = special.special_token_ids
        others = [
            end for end in (ends if isinstance(ends, list) else [ends]) if end not in (None, ids.get("eos"))
        ]
        ids.update(zip([slot for slot in ("eos", "eot", "eom") if slot not in ids], others, strict=False))
        special.add_to_gguf(self._writer, quiet=True)

    def write(self, weights: Sequence[Path], target: Path, reporter: Reporter) -> None:
        tensors = self._name_tensors(weights)
        total = 0
        for name, tensor in tensors.items():
            block, block_bytes = gguf.GGML_QUANT_SIZES[_quant(tensor)]
            size = math.prod(tensor.shape) // block * block_bytes
            self._writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, _quant(tensor))
            total += size
        if (factors := self._rope_factors) is not None:
            self._writer.add_tensor_info("rope_freqs.weight", factors.shape, factors.dtype, factors.nbytes)
        part = partial(target)
        try:
            part.unlink(missing_ok=True)
            require_space(target.parent, total)
            self._writer.write_header_to_file(part)
            self._writer.write_kv_data_to_file()
            self._writer.write_ti_data_to_file()
            self._writer.close()
            done = 0
            with part.open("ab") as file:
                for name, tensor in tensors.items():
                    self._writer.write_padding(file, file.tell())
                    for chunk in self._encode(name, tensor):
                        done += file.write(chunk)
                        reporter.progress(f"Converting {Path(self._where).name}", done, total)
                self._writer.write_padding(file, file.tell())
                if factors is not None:
                    file.write(factors.tobytes())
                    self._writer.write_padding(file, file.tell())
            publish(target)
        finally:
            part.unlink(missing_ok=True)

    def _name_tensors(self, weights: Sequence[Path]) -> dict[str, Tensor]:
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self._layers)
        tensors = {}
        for path in weights:
            for original, tensor in read_index(path).items():
                if original.endswith(".inv_freq") or (self._tied and original == "lm_head.weight"):
                    continue
                name = names.get_name(original, try_suffixes=(".weight", ".bias"))
                if name is None or len(tensor.shape) not in (1, 2):
                    raise self._refusal(f"has the tensor {original}")
                tensors[name] = tensor
        return tensors

    def _encode(self, name: str, tensor: Tensor) -> Iterator[bytes]:
        rotary = ".attn_q." in name or ".attn_k." in name
        for rows in tensor.rows(self._head_size if rotary else 1):
            if rotary:
                # Transformers rotates a head's first half with its second; llama.cpp rotates neighbours.
                halves = rows.reshape(-1, 2, self._head_size // 2, rows.shape[1])
                rows = halves.swapaxes(1, 2).reshape(rows.shape)
            yield gguf.quantize(rows, _quant(tensor)).tobytes()


def _quant(tensor: Tensor) -> Quant:
    if len(tensor.shape) == 1:
        return Quant.F32
    return Quant.F16 if tensor.shape[1] % gguf.GGML_QUANT_SIZES[Quant.Q8_0][0] else Quant.Q8_0
