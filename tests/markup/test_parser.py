from types import SimpleNamespace
from typing import Literal

import pytest
from pydantic import BaseModel

from surefoot.control import parse_tool_calls
from surefoot.control.markup import ArgumentsError, coerce_arguments, defuse, repair_arguments, resolve_name
from surefoot.core.errors import ConfigurationError
from surefoot.core.model import ToolSpec
from tests.markup.support import TOOLS, calls

CALL = '{"name": "list_dir", "arguments": {"path": "a"}}'
MARKED = f"<tool_call>{CALL}</tool_call>"


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>{CALL[:-1]}</tool_call>",
        f"<tool_call>{CALL}]</tool_call>",
        f"<tool_call>\n```json\n{CALL}\n```\n</tool_call>",
        f"[{CALL}]</TOOLCALL>",
        f"```\n{CALL}\n```<|im_end|>",
        '<tool_call>{name: "list_dir", arguments: {path: "a"}}</tool_call>',
        '<tool_call>{"name": "list_dir", "path": "a"}</tool_call>',
        '<tool_call>list_dir("a")</tool_call>',
        "<tool_call><name>list_dir</name><params><path>a</path></params></tool_call>",
        "<tool_call> list_dir\n<arg_key>path</arg_key><arg_value>a</arg_value></tool_call>",
        "<tool_call>\n<function=list_dir>\n<parameter=path>\na\n</function>\n</tool_call>",
        "<tool_call>\n<function=list_dir>\n<parameter=path>\na\n</parameter>\n</tool_call>",
        '<function=list_dir {"path": "a"}></function>',
        '<invoke name="list_dir"><parameter name="path">a</parameter></invoke></minimax:tool_call>',
        '<｜DSML｜invoke name="list_dir">\n{"path": "a"}\n</｜DSML｜invoke>',
        '[TOOL_CALLS]list_dir{"path": "a"}',
        ' to=functions.list_dir<|channel|>commentary json<|message|>{"path": "a"}',
        '<|python_tag|>list_dir.call(path="a")',
        'Action: list_dir\nAction Input: "a"',
    ],
)
def test_damage_with_one_reading(text):
    assert (calls(text), parse_tool_calls(text, TOOLS).text.strip()) == ([("list_dir", {"path": "a"})], "")


@pytest.mark.parametrize(
    "text",
    [
        f"Here is an example:\n```json\n{CALL}\n```",
        f"```json\n{CALL}\n```\nThat is the format.",
        "Many words. " * 20 + f"\n```json\n{CALL}\n```",
        f"```python\n{CALL}\n```",
        f"```\n{MARKED}\n```",
        f"I sent {CALL}",
        f'{{"log": [\n{CALL}\n]}}',
        '{"name": "get_time"}',
        '{"name": "search", "parameters": {"type": "object", "properties": {}}}',
        'Send this:\n{"name": "search", "arguments": {"query": ...}}',
        "[get_time()](docs/time.md)",
    ],
)
def test_examples_and_data(text):
    parsed = parse_tool_calls(text, TOOLS)
    assert (parsed.status, parsed.text, parsed.problems) == ("plain", text, [])


@pytest.mark.parametrize(
    ("text", "name", "detail"),
    [
        ('<tool_call>{"name": "search", "arguments": {"query": "a "b" c"}}</tool_call>', "search", "'b\" c"),
        ('<tool_call>{"name": "search", "arguments": [1]}</tool_call>', "search", "JSON object"),
        ('<tool_call>{"arguments": {}}</tool_call>', None, "name"),
        ("<tool_call>please look it up</tool_call>", None, "no readable call"),
        ('[write_file("a", "b")]', "write_file", "key=value"),
        ("[search(query=__import__('os'))]", "search", "a value"),
        ("Action: get_weather\nAction Input: Quito", "get_weather", "must be JSON"),
    ],
)
def test_bad_syntax_is_explained(text, name, detail):
    parsed = parse_tool_calls(text, TOOLS)
    [problem] = parsed.problems
    assert (parsed.status, parsed.text, problem.kind, problem.name) == ("malformed", "", "syntax", name)
    assert detail in problem.detail


def test_a_lead_in_that_only_sounds_like_an_example():
    for lead_in in ("Let me see what the folder looks like:", "I'll list example.com first."):
        assert len(calls(f"{lead_in}\n```json\n{CALL}\n```")) == 1


def test_good_calls_survive_bad_ones():
    parsed = parse_tool_calls(f'<tool_call>{{oops}}</tool_call>{MARKED}<tool_call>{{"name": "sea', TOOLS)
    assert (parsed.status, len(parsed.calls)) == ("calls", 1)
    assert [problem.kind for problem in parsed.problems] == ["syntax", "cut_off"]


def test_execute_calls_the_tool_that_the_user_names():
    text = "<execute>\n<command>echo '</command>' > a</command>\n</execute>"
    wanted = [("run_sql", {"query": "echo '</command>' > a"})]
    assert calls(text, execute_tool="run_sql") == wanted
    assert calls(text, execute_tool="run_sql", results=[defuse(text)]) == []
    assert calls(text[:30], execute_tool="run_sql") == []
    assert parse_tool_calls(text, TOOLS).problems[0].kind == "unknown_tool"


def test_bad_options_name_the_remedy():
    with pytest.raises(ConfigurationError, match="hermes"):
        parse_tool_calls("Hi", TOOLS, formats=["hermez"])
    with pytest.raises(ConfigurationError, match="offered"):
        parse_tool_calls("Hi", TOOLS, execute_tool="shell")


def test_tools_in_any_form():
    spec = ToolSpec("list_dir")
    for tool in (spec, SimpleNamespace(spec=spec), {"name": "list_dir"}):
        assert parse_tool_calls(MARKED, [tool]).calls[0].arguments == {"path": "a"}


def test_results_are_read_only_for_a_call():
    results = iter([MARKED])
    assert calls("<think>a</think>No call.", results=results) == []
    assert list(results) == [MARKED]
    assert len(calls(MARKED, results=["list_dir shows a"])) == 1


def test_a_result_too_tangled_to_search_blocks_the_tools_that_it_names():
    assert calls(MARKED, results=["<function=list_dir><parameter=path>" * 2000]) == []


@pytest.mark.parametrize(
    ("raw", "arguments"),
    [
        ("", {}),
        ('{"a": [1,],}', {"a": [1]}),
        ("{'a': True, 'b': None, 'c': (1, 2)}", {"a": True, "b": None, "c": [1, 2]}),
        ('"{\\"a\\": 1}"', {"a": 1}),
        ('{"a": {}}}', {"a": {}}),
        ('{"a": "x\ny"}', {"a": "x\ny"}),
        ('```json\n{"a": 1}\n```', {"a": 1}),
        (r'{"a": "\d+\.", "b": "it\'s\n"}', {"a": r"\d+\.", "b": "it's\n"}),
    ],
)
def test_repairs(raw, arguments):
    assert repair_arguments(raw) == arguments


@pytest.mark.parametrize(
    "raw",
    [
        "hello",
        "[1]",
        '{"a": 1 "b": 2}',
        '{"a": 1}{"a": 2}',
        '{"a": NaN}',
        '{"a": 1e999}',
        r'{"a": "C:\new\dir"}',
        r'{"a": "\ud83c"}',
        '{"a": ' + "9" * 5000 + "}",
        '{"a": ' + "[" * 9999,
    ],
    ids=lambda raw: raw[:20],
)
def test_uncertain_arguments_are_refused(raw):
    with pytest.raises(ArgumentsError) as caught:
        repair_arguments(raw)
    assert not caught.value.cut_off


def test_cut_off_arguments_are_never_completed():
    raw = '{"a": [-1.5e+3, true, null], "b": {"c": "x\\"\\u00e9}"}, "d": 12}'
    for cut in range(1, len(raw)):
        with pytest.raises(ArgumentsError) as caught:
            repair_arguments(raw[:cut])
        assert caught.value.cut_off, raw[:cut]


class Cat(BaseModel):
    kind: Literal["cat"]
    tag: int


class Dog(BaseModel):
    kind: Literal["dog"]
    tag: str


class Node(BaseModel):
    size: int | None = None
    label: str | None = None
    either: int | str = 0
    level: Literal[1, 2] = 1
    pair: tuple[bool, str] = (True, "")
    scores: dict[str, float] = {}
    pet: Cat | Dog | None = None
    children: list["Node"] = []


@pytest.mark.parametrize(
    ("key", "given", "wanted"),
    [
        ("size", "3", 3),
        ("size", "3.0", 3),
        ("size", "null", None),
        ("size", "3.5", "3.5"),
        ("size", "1_000", "1_000"),
        ("size", "true", "true"),
        ("label", "null", "null"),
        ("label", 7, "7"),
        ("label", True, True),
        ("either", "007", "007"),
        ("level", "2", 2),
        ("pair", '["False", "1"]', [False, "1"]),
        ("scores", {"a": "0.5"}, {"a": 0.5}),
        ("pet", {"kind": "cat", "tag": "7"}, {"kind": "cat", "tag": 7}),
        ("pet", {"kind": "dog", "tag": "7"}, {"kind": "dog", "tag": "7"}),
        ("children", '[{"children": [{"size": "1"}]}]', [{"children": [{"size": 1}]}]),
        ("unlisted", "3", "3"),
    ],
)
def test_coercion(key, given, wanted):
    arguments = {key: given}
    coerced = coerce_arguments(arguments, Node.model_json_schema())
    assert repr(coerced) == repr({key: wanted})
    assert (coerced is arguments) == (repr(given) == repr(wanted))
    assert arguments == {key: given}


@pytest.mark.parametrize(
    "field", [True, None, {"$ref": "#/properties/a"}, {"$ref": "x"}, {"anyOf": 1}, {"type": 1}]
)
def test_odd_schemas_change_nothing(field):
    assert coerce_arguments({"a": "1"}, {"properties": {"a": field}}) == {"a": "1"}


def test_names():
    offered = {"search", "functions.own"}
    for name in (
        "search",
        " search\n",
        "functions.search:3",
        "search<|channel|>commentary",
        "default_api.search",
    ):
        assert resolve_name(name, offered) == "search"
    assert resolve_name("functions.own:0", offered) == "functions.own"
    for name in ("", "Search", "search_web", "web.search", "serch"):
        assert resolve_name(name, offered) is None
