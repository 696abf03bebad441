"""Describing a Hugging Face tokenizer in GGUF's terms."""

from __future__ import annotations

import re
from typing import Any

import gguf

from surefoot.core.errors import ModelError
from surefoot.models.local.source import USE_GGUF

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
