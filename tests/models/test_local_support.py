"""A tiny random Llama, a NumPy forward pass to check it against, and a hub on loopback."""

import hashlib
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from surefoot.core.messages import Message
from surefoot.core.model import Request, Settings, complete

WIDTH, HEADS, KV_HEADS, HEAD, LAYERS, THETA = 64, 4, 2, 16, 2, 100.0
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
LETTERS = "abcdefghijklmnopqrstuvwxyz"


def tokenizer(kind):
    if kind == "sentencepiece":
        # One token for each letter, so that a reply's text shows its tokens.
        tokens = [f"<0x{byte:02X}>" for byte in range(256) if chr(byte) not in LETTERS] + [*LETTERS, *"▁XYZ"]
        parts = {"normalizer": {"type": "Prepend", "prepend": "▁"}}
    else:
        visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
        tokens = [chr(code) for code in [*visible, *range(256, 256 + 68)]]
        parts = {"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False}}
    special = ["<unk>", "<s>", "</s>"]
    vocab = {token: index for index, token in enumerate([*special, *tokens, "XY", "YZ", "YZZ"])}
    merges = [["Y", "Z"], ["X", "Y"], ["YZ", "Z"]]
    return {
        "model": {"type": "BPE", "vocab": vocab, "merges": merges, "byte_fallback": kind == "sentencepiece"},
        "added_tokens": [{"id": vocab[token], "content": token, "special": True} for token in special],
        **parts,
    }


def safetensors(weights, dtype):
    header, data = {}, b""
    for name, values in weights.items():
        stored = {"F32": values, "F16": values.astype("<f2"), "BF16": values.view("<u2")[..., 1::2]}[dtype]
        span = [len(data), len(data) + stored.nbytes]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": span}
        data += stored.tobytes()
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


class TinyLlama:
    def __init__(self, *, kind="bytes", dtype="BF16", shards=1, template=TEMPLATE, inner=96, **config):
        self.config = {
            "architectures": ["LlamaForCausalLM"],
            "hidden_size": WIDTH,
            "intermediate_size": inner,
            "num_attention_heads": HEADS,
            "num_key_value_heads": KV_HEADS,
            "num_hidden_layers": LAYERS,
            "max_position_embeddings": 512,
            "rope_theta": THETA,
            "vocab_size": 320,
            **config,
        }
        self.vocab = tokenizer(kind)["model"]["vocab"]
        self.weights = self._weights(inner)
        documents = {
            "config.json": self.config,
            "tokenizer.json": tokenizer(kind),
            "tokenizer_config.json": {"chat_template": template, "bos_token": "<s>", "eos_token": "</s>"},
        }
        names = [f"model-{n}.safetensors" for n in range(shards)] if shards > 1 else ["model.safetensors"]
        places = {name: names[index % shards] for index, name in enumerate(self.weights)}
        if shards > 1:
            documents["model.safetensors.index.json"] = {"weight_map": places}
        self.files = {name: json.dumps(value).encode() for name, value in documents.items()}
        for file in names:
            self.files[file] = safetensors(
                {n: w for n, w in self.weights.items() if places[n] == file}, dtype
            )

    def _weights(self, inner):
        shapes = {"model.embed_tokens": (320, WIDTH), "model.norm": (WIDTH,)}
        if not self.config.get("tie_word_embeddings"):
            shapes["lm_head"] = (320, WIDTH)
        layer = {
            **dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (WIDTH,)),
            **dict.fromkeys(["self_attn.q_proj", "self_attn.o_proj"], (WIDTH, WIDTH)),
            **dict.fromkeys(["self_attn.k_proj", "self_attn.v_proj"], (KV_HEADS * HEAD, WIDTH)),
            **dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], (inner, WIDTH)),
            "mlp.down_proj": (WIDTH, inner),
        }
        shapes |= {f"model.layers.{n}.{name}": shape for n in range(LAYERS) for name, shape in layer.items()}
        normal = np.random.default_rng(7).normal
        return {
            f"{name}.weight": normal(len(shape) == 1, 0.17, shape).astype("<f4")
            for name, shape in shapes.items()
        }

    def save(self, folder):
        folder.mkdir()
        for name, content in self.files.items():
            (folder / name).write_bytes(content)
        return folder

    def logits(self, tokens):
        """What Transformers would compute, in its own layout of the weights."""

        def norm(x, name):
            return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * self.weights[f"{name}.weight"]

        def linear(x, name):
            return x @ self.weights[f"{name}.weight"].T

        def rotate(x):
            first, second = np.split(x, 2, -1)
            return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)

        speeds = THETA ** (-np.arange(0, HEAD, 2) / HEAD)
        if self.config.get("rope_scaling"):
            blend = np.clip((32 * speeds / (2 * np.pi) - 1) / 3, 0, 1)
            speeds = (1 - blend) * speeds / 8 + blend * speeds
        count, config = len(tokens), self.config
        scale, residual = config.get("attention_multiplier", HEAD**-0.5), config.get("residual_multiplier", 1)
        angles = np.outer(np.arange(count), speeds)
        cos, sin = np.cos(angles), np.sin(angles)
        x = self.weights["model.embed_tokens.weight"][[self.vocab[token] for token in tokens]]
        x = x * config.get("embedding_multiplier", 1)
        for layer in (f"model.layers.{n}" for n in range(LAYERS)):
            h = norm(x, f"{layer}.input_layernorm")
            q, k, v = (
                linear(h, f"{layer}.self_attn.{p}_proj").reshape(count, -1, HEAD).swapaxes(0, 1)
                for p in "qkv"
            )
            k, v = k.repeat(HEADS // KV_HEADS, 0), v.repeat(HEADS // KV_HEADS, 0)
            scores = np.tril(np.exp(rotate(q) @ rotate(k).swapaxes(1, 2) * scale))
            mixed = (scores / scores.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(count, -1)
            x = x + residual * linear(mixed, f"{layer}.self_attn.o_proj")
            h = norm(x, f"{layer}.post_attention_layernorm")
            gate, up = linear(h, f"{layer}.mlp.gate_proj"), linear(h, f"{layer}.mlp.up_proj")
            x = x + residual * linear(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
        return linear(
            norm(x, "model.norm"), "lm_head" if "lm_head.weight" in self.weights else "model.embed_tokens"
        )


def ask(text="hello", max_tokens=8):
    """A request whose reply is lower-case letters, and ends only at `max_tokens`."""
    settings = Settings(max_tokens=max_tokens, extra={"grammar": "root ::= [a-z] root"})
    return Request(messages=[Message.user(text)], settings=settings)


async def answers(model):
    return len((await complete(model, ask())).text) == 8


class Hub(BaseHTTPRequestHandler):
    """`server.repos` maps a name to its files, or to a status. `server.fault` spoils transfers of weights."""

    def do_GET(self):
        server = self.server
        server.log.append((self.path, self.headers["Range"]))
        parts = self.path.partition("?")[0].removeprefix("/api/models").split("/")
        files = server.repos.get("/".join(parts[1:3]), 404)
        if isinstance(files, int):
            self.reply(files, b"{}")
        elif len(parts) == 3:
            siblings = [self.describe(name, content) for name, content in files.items()]
            self.reply(200, json.dumps({"id": "a/b", "sha": "c0" * 20, "siblings": siblings}).encode())
        else:
            name = "/".join(parts[5:])
            self.transfer(files[name], server.fault if name.endswith((".gguf", ".safetensors")) else None)

    def describe(self, name, content):
        size = 10**18 if self.server.fault == "huge" and name.endswith(".gguf") else len(content)
        lfs = {"size": size, "sha256": hashlib.sha256(content).hexdigest(), "pointerSize": 1}
        return {"rfilename": name, "size": size, "lfs": lfs}

    def transfer(self, content, fault):
        start = int((self.headers["Range"] or "0").removeprefix("bytes=").rstrip("-"))
        body = (content[:-4] + b"oops" if fault == "corrupt" else content)[start:]
        sent = max(0, len(content) // 2 - start) if fault in ("drop", "stall") else len(body)
        self.reply(206 if start else 200, body, sent)
        if fault == "stall":
            self.server.stalled.set()
            with suppress(OSError):
                self.rfile.read(1)
            self.server.left.set()

    def reply(self, status, body, sent=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:sent])

    def log_message(self, *args):
        pass


@contextmanager
def serve_hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.repos, server.log, server.fault = {}, [], None
        server.stalled, server.left = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
