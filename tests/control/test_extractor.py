import logging
from types import SimpleNamespace

import pytest

from surefoot.control import BufferExtractor, Finding
from surefoot.core.errors import ConfigurationError
from surefoot.core.messages import ToolResult


def test_a_long_enough_response_is_unchanged():
    result = BufferExtractor(min_final_response_length=1).extract("q", " 42\n", [("add", "42")])
    assert (result.response, result.is_fallback, result.source_count) == (" 42\n", False, 1)


@pytest.mark.parametrize(("final", "why"), [(None, "empty"), (" " * 99, "empty"), ("42", "too short")])
def test_it_logs_why_it_fell_back(final, why, caplog):
    with caplog.at_level(logging.INFO, "surefoot"):
        result = BufferExtractor().extract("q", final, [])
    assert (result.is_fallback, result.source_count, result.file_count) == (True, 0, 0)
    assert "partial" in result.response
    assert "Nothing was found" in result.response
    assert why in caplog.text


@pytest.mark.parametrize(
    "make",
    [
        Finding,
        lambda *fields: fields,
        lambda name, content, success: {"name": name, "content": content, "success": success},
        lambda name, content, success: SimpleNamespace(name=name, content=content, success=success),
        lambda name, content, success: ToolResult(
            call_id="1", name=name, content=content, error=None if success else "OSError"
        ),
    ],
)
def test_only_successes_with_content_are_findings(make):
    extractor = BufferExtractor(include_disclaimer=False)
    results = [make("a", "boom", False), make("b", " ", True), make("c", "port 80", True)]
    assert extractor.extract("q", "", results).response == "Findings:\n- c: port 80"
    assert extractor.has_usable_content(results)
    assert not extractor.has_usable_content(results[:2])
    assert "1 of 2 tool calls failed" in extractor.extract("q", "", results[:2]).response


def test_files_come_from_arguments_or_from_listings():
    results = [
        Finding("read_file", "see other.py", arguments={"path": "Makefile"}),
        Finding("search", "src/a.py:3: os.path, r.json(), https://x.test/b.html", arguments={"path": "src"}),
        Finding("list", "src/a.py\nnotes.md."),
    ]
    result = BufferExtractor().extract("q", "", results)
    assert "Files seen: Makefile, src/a.py, notes.md\n" in result.response
    assert result.file_count == 3


@pytest.mark.parametrize("separator", ["\n", " "])
@pytest.mark.parametrize(
    ("query", "fact"),
    [("What is the refund window?", "Refund window: 30 days"), ("退款期限是多久", "退款期限为30天")],
)
def test_the_relevant_part_of_the_relevant_result_comes_first(query, fact, separator):
    filler = f"nothing to see in this window{separator}" * 5000
    results = [*(("other", f"window {n}") for n in range(20)), ("policy", filler + fact + separator + filler)]
    extractor = BufferExtractor(max_findings=1, max_summary_length=100, include_disclaimer=False)
    response = extractor.extract(query, "", results).response
    assert fact in response
    assert "20 more not shown" in response
    assert len(response) < 170


def test_repeated_results_show_once():
    assert BufferExtractor().extract("q", "", [("a", "same")] * 5).response.count("same") == 1


def test_bad_input_is_named():
    with pytest.raises(ConfigurationError, match="max_findings"):
        BufferExtractor(max_findings=0)
    with pytest.raises(ConfigurationError, match="Pass Finding"):
        BufferExtractor().extract("q", "", ["text"])
