import json
import re
from pathlib import Path

import pytest

from surefoot import SurefootError
from surefoot.evaluation.reading import MAX_BYTES, read_suite

TASK = "tasks:\n  - id: a\n    prompt: Café?\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "suite").write_bytes(text.encode(encoding))
        return read_suite(tmp_path / "suite")

    return read


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_files_as_people_save_them(read, encoding):
    [task] = read(
        f"{TASK}    expect: [12:30, 0042, NO, 2031-05-06, 0.00005]\n".replace("\n", "\r\n"), encoding
    ).tasks
    assert (task.prompt, task.expect) == ("Café?", [["12:30"], ["0042"], ["NO"], ["2031-05-06"], ["0.00005"]])


def test_json(read):
    [task] = read(json.dumps({"tasks": [{"id": 1, "prompt": "Hi 🙂", "nothing": True}]}, indent="\t")).tasks
    assert (task.id, task.prompt, task.nothing) == ("1", "Hi 🙂", True)


MISTAKES = {
    "is no suite": "",
    "line 2, task a: it has no check": TASK,
    "line 4, task a, expcet: there is no such field": f"{TASK}    expcet: 1",
    "line 4, task a, expect: it needs a letter": f"{TASK}    expect: ''",
    "line 4: mapping values are not allowed": f"{TASK}    expect: a: b",
    "line 4: 'prompt' is given twice": f"{TASK}    prompt: b",
    "line 5, task a, tools: there is no tool 'b'": f"{TASK}    expect: 1\n    tools: [b]",
    "line 5, task A, id: an earlier task": f"{TASK}    expect: 1\n  - {{id: A, prompt: b, expect: 1}}",
    "line 1, task ../a, id: use up to 64": "tasks: [{id: ../a, prompt: b, expect: 1}]",
    "line 2, tool b, replies: give either": "tools:\n  b: {replies: [{}]}\ntasks: []",
    "line 4: # would cut this text short": f"{TASK}    expect: order #17",
    "line 4: 'Inc' has no value": f"{TASK}    each: {{carrier: Pelican, Inc}}",
    "an alias repeats": "tasks: &a [*a]",
    "levels deep": "[" * 100 + "]" * 100,
    "is over 2 MB": "#" * (MAX_BYTES + 1),
    "is not text": "\0\1\2\3\0\0\0\0",
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_gets_one_line(read, message):
    with pytest.raises(SurefootError, match=re.escape(message)) as caught:
        read(MISTAKES[message])
    assert "\n" not in str(caught.value)


def test_the_manuals_suite_loads(read):
    page = (Path(__file__).parents[2] / "docs/eval.md").read_text(encoding="utf-8")
    assert len(read(re.search(r"(?s)```yaml\n(.*?)```", page)[1]).tasks) == 2
