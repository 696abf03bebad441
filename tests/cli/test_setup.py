"""What `run` and `chat` give the agent: instructions, tools, a conversation and a key."""

import json

import pytest

from surefoot import Agent
from surefoot.cli.credentials import choose_model
from surefoot.cli.instructions import folder_instructions
from surefoot.cli.loading import load_tools
from surefoot.core import ConfigurationError, ModelError
from tests.support.server import Raw, call, error

SMALL = {"/props": Raw({"chat_template_caps": {}, "default_generation_settings": {"n_ctx": 8192}})}
WORKSPACE = {"list_files", "read_file", "search_files", "write_file", "edit_file", "run_command"}
SHOP = '''
from os.path import join
print("Loading the shop")

def order_status(order_id: str) -> str:
    """Look up an order."""
    print("Looking")
    return f"{order_id} has shipped"

def _helper(): ...
'''


def offered(request):
    return {tool["function"]["name"] for tool in request["tools"]}


def prompts(request):
    return [message["content"] for message in request["messages"] if message["role"] == "user"]


def test_agents_md_and_own_tools_reach_the_model_in_both_commands(run, start, serve, tmp_path):
    (tmp_path / "AGENTS.md").write_text("Sign as Zoë.\n", encoding="utf-16", newline="\r\n")
    (tmp_path / "shop.py").write_text(SHOP)
    first, second = (serve(call("order_status", order_id="A-17"), "Shipped.") for _ in range(2))
    done = run(first, "Where is it?", "--tools", "shop", "--json")
    assert json.loads(done.stdout)["text"] == "Shipped." and "Looking" in done.stderr
    assert "Shipped." in start("chat", second, "--tools", "shop.py").say("Where is it?")
    for request in (first.requests[-1], second.requests[-1]):
        assert "Sign as Zoë." in request["messages"][0]["content"]
        assert request["messages"][-1]["content"] == "A-17 has shipped"
        assert offered(request) >= {*WORKSPACE, "todo"} and not offered(request) & {"join", "_helper"}


def test_a_bad_agents_md_is_skipped_or_cut_with_a_note(tmp_path, capsys):
    (tmp_path / "secret").write_text("Outside.")
    (folder := tmp_path / "work").mkdir()
    (file := folder / "AGENTS.md").symlink_to(tmp_path / "secret")
    assert folder_instructions(folder, limit=100) == "" and "outside" in capsys.readouterr().err
    file.unlink()
    file.mkdir()
    assert folder_instructions(folder, limit=100) == "" and "Skipped" in capsys.readouterr().err
    file.rmdir()
    file.write_text("word " * 1000)
    assert len(folder_instructions(folder, limit=100)) < 200 and "first 100" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("source", "name", "problem"),
    [
        ("def f(:", "", "SyntaxError"),
        ("\nimport not_installed", "", "not_installed.*line 2"),
        ("raise SystemExit(0)", "", "SystemExit"),
        ("x = 1", "", "has no tools"),
        ("x = 1", ":x", "is no tool"),
        ("x = 1", ":y", "It has: x"),
    ],
)
def test_a_bad_tools_module_is_named_with_its_problem(tmp_path, monkeypatch, source, name, problem):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my-tools.py").write_text(source)
    with pytest.raises(ConfigurationError, match=problem):
        load_tools(f"{tmp_path}/my-tools.py{name}")


def test_continue_takes_this_folders_latest_conversation(run, start, serve, tmp_path):
    (other := tmp_path / "other").mkdir()
    server = serve("Noted.")
    run(server, "One", "--session", "mine")
    run(server, "Apart")
    chat = start("chat", server, "--session", "mine")
    chat.say("Two")
    run(server, "Elsewhere", cwd=other)
    run(server, "Three", "--continue")
    assert [prompts(request) for request in server.requests[1:]] == [
        ["Apart"],
        ["One", "Two"],
        ["Elsewhere"],
        ["One", "Two", "Three"],
    ]


def test_a_small_context_gets_the_workspace_tools_only_and_says_so(run, start, serve):
    server = serve("Hi.", routes=SMALL)
    (line,) = run(server, "Hello").stderr.splitlines()
    assert "8,192" in line and "--all-tools" in line and offered(server.requests[-1]) == WORKSPACE
    start("chat", server).see(line)
    assert run(server, "Hello", "--all-tools").stderr == "" and "todo" in offered(server.requests[-1])


@pytest.mark.parametrize(
    ("model", "more", "expected"),
    [
        *((model, {}, None) for model in ("m", "openai:m", "anthropic:m", "groq:m", "ollama:m", "azure:m")),
        *((m, {"SUREFOOT_API_KEY": "own"}, "own") for m in ("m", "openai:m", "anthropic:m", "groq:m")),
        ("openai:m", {"OPENAI_BASE_URL": "{url}"}, "OPENAI"),
        ("openai:m", {"OPENAI_BASE_URL": "http://127.0.0.1:1"}, None),
        ("anthropic:m", {"ANTHROPIC_BASE_URL": "{url}"}, "ANTHROPIC"),
        ("m", {"OPENAI_BASE_URL": "{url}"}, None),
        ("vllm:m", {}, "VLLM"),
    ],
)
async def test_a_key_goes_only_to_the_server_that_it_is_for(serve, monkeypatch, model, more, expected):
    server = serve(error(401, "No"))
    keys = {f"{n}_API_KEY": n for n in ("OPENAI", "ANTHROPIC", "GROQ", "OLLAMA", "AZURE_OPENAI", "VLLM")}
    for name, value in (keys | more).items():
        monkeypatch.setenv(name, value.format(url=server.url))
    with pytest.raises(ModelError):
        await Agent(choose_model(model, server.url)).run("Hello")
    names = ("authorization", "x-api-key", "api-key")
    sent = {headers[name].split()[-1] for headers in server.headers for name in names if name in headers}
    assert server.headers and sent == ({expected} - {None})


def test_the_command_keeps_keys_apart(surefoot, run, serve, tmp_path):
    server = serve(error(401, "No"))
    done = run(server, "Hello", "--model", "openai:m", env={"OPENAI_API_KEY": "for-openai"})
    assert done.returncode == 1 and "SUREFOOT_API_KEY" in done.stderr
    keys = {"OPENAI_API_KEY": "for-this", "OPENAI_BASE_URL": server.url, "SUREFOOT_API_KEY": "for-another"}
    assert "SUREFOOT" not in surefoot("run", "Hello", "-m", "openai:m", cwd=tmp_path, env=keys).stderr
    assert [headers.get("authorization") for headers in server.headers] == [None, "Bearer for-this"]
