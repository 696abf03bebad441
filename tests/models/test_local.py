import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("xllamacpp")

import httpx2

from surefoot.core.errors import ConfigurationError, ModelError, ToolCallingUnsupported
from surefoot.core.events import TextDelta
from surefoot.core.messages import Message
from surefoot.core.model import Request, ToolSpec, complete
from surefoot.models.local import Local
from surefoot.models.local.source import DEFAULT, FALLBACK, choose_gguf
from surefoot.models.local.worker import usable_cores
from tests.models.test_local_support import LETTERS, LLAMA3_ROPE, TinyLlama, answers, ask, serve_hub

DEFAULT_REPO = DEFAULT.partition(":")[0]
GRANITE = {
    "architectures": ["GraniteForCausalLM"],
    "attention_multiplier": 0.05,
    "embedding_multiplier": 6.0,
    "residual_multiplier": 0.4,
}


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
        monkeypatch.delenv(name)
    with serve_hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("SUREFOOT_CACHE_DIR", str(tmp_path / "cache"))
        yield server


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A loaded model, and the bytes of its GGUF file."""
    root = tmp_path_factory.mktemp("tiny")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SUREFOOT_CACHE_DIR", str(root / "cache"))
        folder = TinyLlama(max_position_embeddings=1 << 17).save(root / "my módel")
        model, twin = Local(folder, threads=1), Local(str(folder), threads=1, streaming=False)
    asyncio.run(model.load())
    return model, twin, next(root.rglob("*.gguf")).read_bytes()


async def failure(model):
    with pytest.raises(ModelError) as caught:
        await model.load()
    assert not caught.value.retryable
    assert str(caught.value).isprintable()
    return str(caught.value)


def downloads(hub, suffix):
    return [byte_range for path, byte_range in hub.log if path.endswith(suffix)]


@pytest.mark.parametrize(
    ("options", "pieces"),
    [
        ({"tie_word_embeddings": True, "rope_scaling": LLAMA3_ROPE}, ["X", "YZZ", "XY"]),
        ({"kind": "sentencepiece", "dtype": "F16", "shards": 3}, ["▁", "X", "YZZ", "XY"]),
        ({"dtype": "F32", "inner": 72}, ["X", "YZZ", "XY"]),
        ({"architectures": ["SmolLM3ForCausalLM"]}, ["X", "YZZ", "XY"]),
        (GRANITE, ["X", "YZZ", "XY"]),
    ],
)
async def test_a_converted_model_writes_what_its_weights_say(tmp_path, options, pieces):
    llama = TinyLlama(**options)
    response = await complete(Local(llama.save(tmp_path / "model"), threads=1), ask("XYZZXY" + LETTERS, 40))
    prompt = [*pieces, *LETTERS]
    assert response.usage.input_tokens == len(prompt)
    logits = llama.logits([*prompt, *response.text])[len(prompt) - 1 : -1, [llama.vocab[c] for c in LETTERS]]
    regrets = [row.max() - row[LETTERS.index(c)] for row, c in zip(logits, response.text, strict=True)]
    assert len(regrets) == 40
    assert max(regrets) < 0.4  # quantisation may swap two letters that are nearly tied


async def test_the_profile_is_right_and_objects_share_one_model(tiny):
    model, twin, _ = tiny
    profile = model.profile
    assert (profile.provider, profile.name, profile.context_window) == ("local", "my módel", 16_384)
    assert profile.constrained_decoding and not profile.native_tools
    assert (await complete(twin, ask("shared"))).usage.cached_tokens == 0
    assert (await complete(model, ask("shared"))).usage.cached_tokens > 0
    with pytest.raises(ToolCallingUnsupported):
        await complete(model, Request(messages=[Message.user("hi")], tools=[ToolSpec("look")]))


async def test_calls_may_follow_each_other_at_once_or_overlap(tiny):
    assert all([await answers(tiny[0]) for _ in range(25)])
    assert all(await asyncio.gather(*(answers(tiny[index % 2]) for index in range(10))))


async def test_a_model_that_never_stops_is_stopped(tiny):
    response = await complete(tiny[0], ask(max_tokens=None))
    assert (response.finish_reason, response.usage.output_tokens) == ("length", 2048)


async def test_a_closed_stream_stops_generating(tiny):
    events = tiny[0].stream(ask("again", 16_000))
    text = ""
    while len(text) < 3:
        event = await anext(events)
        text += event.text if isinstance(event, TextDelta) else ""
    await events.aclose()
    endpoint = await tiny[0]._engine.endpoint()
    async with httpx2.AsyncClient(base_url=endpoint.url, trust_env=False) as client:
        assert (await client.post("/completion", json={"prompt": "a"})).status_code == 401
        assert (await client.get("/")).status_code != 200
    # There is one slot, so this waits for the first reply to end. All of that reply would take minutes.
    assert await asyncio.wait_for(answers(tiny[0]), 20)


async def test_a_model_whose_process_dies_is_loaded_again(tiny, tmp_path):
    (tmp_path / "a.gguf").write_bytes(tiny[2])
    model = Local(tmp_path / "a.gguf", context_window=256, threads=1)
    await model.load()
    worker = model._engine._worker
    worker._process.kill()
    await asyncio.to_thread(worker._reader.join)
    assert await answers(model)
    assert model.profile.context_window == 256


async def test_damaged_files_are_named_and_nothing_else_is_printed(tiny, tmp_path, capfd):
    (tmp_path / "cut.gguf").write_bytes(tiny[2][:-5000])
    (tmp_path / "page.gguf").write_text("<html>Sign in to download this file</html>")
    llama = TinyLlama()
    llama.files["model.safetensors"] = llama.files["model.safetensors"][:-1]
    sources = [tmp_path / "cut.gguf", tmp_path / "page.gguf", llama.save(tmp_path / "model")]
    cut, page, weights = await asyncio.gather(*(failure(Local(source)) for source in sources))
    assert "cut.gguf" in cut and "corrupted or incomplete" in cut
    assert "page.gguf is not a GGUF" in page
    assert "model.safetensors is missing, incomplete or damaged" in weights
    assert capfd.readouterr() == ("", "")


async def test_the_default_falls_back_once_for_two_processes_and_then_needs_no_hub(
    hub, caplog, capsys, tmp_path
):
    hub.repos.update({DEFAULT_REPO: 403, FALLBACK: TinyLlama().files})
    first, second = Local(threads=1), Local(threads=2)
    await asyncio.gather(first.load(), second.load())
    assert (first.profile.name, first.profile.context_window) == (FALLBACK, 512)
    assert downloads(hub, ".safetensors") == [None]
    assert not list(tmp_path.rglob("*.safetensors"))
    printed = capsys.readouterr()
    assert not printed.out
    assert "Downloading model.safetensors: 100%" in printed.err and "Instruct: 100%" in printed.err

    hub.log.clear()
    caplog.clear()
    assert await answers(Local(context_window=256, threads=1))
    assert hub.log == []
    assert caplog.messages == [f"The hub refused {DEFAULT}, so the local model is {FALLBACK}."]


async def test_the_default_is_one_file_of_a_gguf_repository(hub, tiny, caplog):
    hub.repos[DEFAULT_REPO] = {"m-Q8_0.gguf": b"", "m-Q4_K_M.gguf": tiny[2], "mmproj-F16.gguf": b""}
    model = Local(threads=1)
    assert await answers(model)
    assert (model.profile.name, len(downloads(hub, ".gguf")), caplog.messages) == (DEFAULT, 1, [])


async def test_what_cannot_be_converted_is_refused_before_its_weights_are_fetched(hub):
    unigram = json.dumps({"model": {"type": "Unigram", "vocab": []}}).encode()
    cases = {
        "architecture Qwen3ForCausalLM": TinyLlama(architectures=["Qwen3ForCausalLM"]).files,
        "Unigram": {**TinyLlama().files, "tokenizer.json": unigram},
        "Check the name": 401,
    }
    hub.repos.update({f"a/r{index}": files for index, files in enumerate(cases.values())})
    messages = await asyncio.gather(*(failure(Local(name)) for name in hub.repos))
    assert all(expected in message for expected, message in zip(cases, messages, strict=True)), messages
    assert downloads(hub, ".safetensors") == []


@pytest.mark.parametrize(("fault", "expected"), [("corrupt", "arrived damaged"), ("huge", "Free some disk")])
async def test_a_failed_download_leaves_nothing(hub, tiny, tmp_path, fault, expected):
    hub.repos["a/b"], hub.fault = {"m.gguf": tiny[2]}, fault
    assert expected in await failure(Local("a/b"))
    assert not list(tmp_path.rglob("*.gguf*"))


async def test_an_offline_machine_is_told_so(hub):
    hub.shutdown()
    hub.server_close()
    assert "Could not reach the Hugging Face hub" in await failure(Local())


async def test_an_interrupted_download_continues(hub, tiny):
    hub.repos["a/b"], hub.fault = {"sub/m.gguf": tiny[2]}, "drop"
    model = Local("a/b/sub/m.gguf", threads=1)
    assert "was interrupted" in await failure(model)
    hub.fault = None
    hub.log.clear()
    assert await answers(model)
    assert downloads(hub, ".gguf") == [f"bytes={len(tiny[2]) // 2}-"]


async def test_a_load_is_given_up_only_by_its_last_waiter(hub, tiny):
    hub.repos["a/b"], hub.fault = {"m.gguf": tiny[2]}, "stall"
    first, second = (asyncio.create_task(Local("a/b").load()) for _ in range(2))
    assert await asyncio.to_thread(hub.stalled.wait, 60)
    first.cancel()
    assert not await asyncio.to_thread(hub.left.wait, 0.1)
    assert not second.done()
    second.cancel()
    assert await asyncio.to_thread(hub.left.wait, 60)


@pytest.mark.skipif(os.name != "posix", reason="POSIX signals")
@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_the_worker_ends_with_its_caller(hub, tiny, tmp_path, name, code):
    hub.repos["a/b"], hub.fault = {"m.gguf": tiny[2]}, "stall"
    (tmp_path / "filelock.py").write_text("raise SystemExit('imported from the working directory')")
    script = (
        "import asyncio, signal, sys\nfrom surefoot.models.local import Local\nmodel = Local('a/b')\n"
        "assert not {'xllamacpp', 'gguf', 'numpy', 'huggingface_hub'} & set(sys.modules)\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "try: asyncio.run(model.load())\nexcept KeyboardInterrupt: sys.exit(130)"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.PIPE) as process:
        stalled = hub.stalled.wait(60)
        process.send_signal(getattr(signal, name))
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert stalled and process.returncode == code
    assert hub.left.wait(60)
    assert not list(tmp_path.rglob("*.gguf"))


@pytest.mark.parametrize(
    "source", ["", "qwen", "models/a.gguf", "./a/b", "a/b/../c.gguf", "a/b:", Path("a/b")]
)
def test_a_bad_source_fails_at_construction(source):
    with pytest.raises(ConfigurationError, match="local model"):
        Local(source)


@pytest.mark.parametrize("options", [{"context_window": 0}, {"context_window": "8k"}, {"threads": -1}])
def test_a_bad_option_fails_at_construction(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        Local(**options)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ConfigurationError, match=r"pip install .*\[local\]"):
        Local()


SPLIT = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]
FILES = ["mmproj-F16.gguf", "m-BF16.gguf", "m-big-f16.gguf", "m-Q4_K_M.gguf", "m-Q4_K.gguf", *SPLIT]


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [("", FILES[3:4]), ("F16", FILES[2:3]), ("q4_k", FILES[4:5]), ("Q8_0", SPLIT), (SPLIT[1], SPLIT)],
)
def test_choosing_a_quantisation(wanted, chosen):
    assert choose_gguf(FILES, wanted, "a/b") == chosen


def test_a_missing_quantisation_or_part_is_named():
    with pytest.raises(ModelError, match=r"has no Q2_K\. .*m-Q4_K_M\.gguf"):
        choose_gguf(FILES, "Q2_K", "a/b")
    with pytest.raises(ModelError, match=f"lacks {SPLIT[1]}"):
        choose_gguf(FILES[:-1], "Q8_0", "a/b")


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "max 100000"}, 6),
        ({"a/cpu.max": "350000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 6),
    ],
)
def test_threads_respect_affinity_and_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(12)), raising=False)
    for name, text in {"../../../proc/self/cgroup": "0::/a/b", **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert usable_cores(tmp_path) == cores
