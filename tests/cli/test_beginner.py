"""What `surefoot run` offers a small model without native tools."""

import json

import pytest

from tests.support.server import Raw

PROPS = {
    "chat_template_caps": {"supports_tools": False, "supports_tool_calls": False},
    "default_generation_settings": {"n_ctx": 8192},
}


@pytest.fixture
def ask(run, serve):
    def requests(folder, question, *script):
        server = serve(*script, routes={"/props": Raw(PROPS)})
        done = run(server, question, cwd=folder)
        assert done.returncode == 0, done.stderr
        return server.requests

    return requests


def forced_tools(request):
    schema = request.get("response_format", {}).get("json_schema", {}).get("schema", {})
    return [option["properties"]["name"]["const"] for option in schema.get("anyOf", ())]


def search(query):
    return json.dumps({"name": "search_files", "arguments": {"query": query}})


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Which port does the server use?", ["search_files"]),
        ("What is in conf/app.toml?", ["read_file"]),
        ("What is in ../outside.txt?", ["search_files"]),
        ("Thanks!", []),
        ("Summarize this.\n\nThe text that was piped in.", []),
    ],
)
def test_a_question_starts_with_a_look_at_the_files(ask, tmp_path, question, expected):
    (tmp_path / "work/conf").mkdir(parents=True)
    (tmp_path / "work/conf/app.toml").write_text("port = 1\n")
    (tmp_path / "outside.txt").write_text("private\n")
    assert forced_tools(ask(tmp_path / "work", question, "Done.")[0]) == expected


def test_a_search_gives_passages_and_then_lets_the_model_answer(ask, tmp_path):
    lines = [f"filler {number}" for number in range(40)]
    lines[20:22] = ["[server]", "port = 8217"]
    (tmp_path / "app.toml").write_text("\n".join(lines))
    last = ask(tmp_path, "Which port does the server use?", search("server"), "8217")[-1]
    shown = last["messages"][-1]["content"]
    assert "In app.toml:\nfiller 17" in shown and "port = 8217" in shown and "filler 30" not in shown
    assert forced_tools(last) == []


def test_a_search_that_finds_nothing_lists_the_files(ask, tmp_path):
    (tmp_path / "menu.txt").write_text("soup\n")
    last = ask(tmp_path, "Which port does the server use?", search("zebra"), "I found none.")[-1]
    assert "menu.txt" in last["messages"][-1]["content"]
