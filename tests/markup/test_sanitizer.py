import pytest

from surefoot.control import Sanitizer, sanitize
from surefoot.control.markup import defuse, tags_in
from surefoot.core.errors import ConfigurationError
from surefoot.core.events import ReasoningDelta, Retraction, TextDelta
from tests.markup.support import TOOLS, events, pieces, rows, shown, thought
from tests.markup.writers import REASONING, RESULTS

CALL = '{"name": "get_time", "arguments": {}}'


@pytest.mark.parametrize(("opener", "closer"), REASONING)
def test_reasoning(opener, closer):
    result = Sanitizer().sanitize(f"A\n{opener}why{closer}\nB")
    assert (result.content, result.reasoning.strip(), result.stripped_count) == ("A\nB", "why", 1)
    assert sanitize(f"{opener}cut off") == ""
    assert sanitize(f"why{closer}B") == "B"
    assert sanitize(f"A. {opener}Why{closer}B") == "A. B"
    assert sanitize(text := f"Write {opener}why{closer} first.") == text
    assert sanitize(f"{opener}is `{closer}` quoted?{closer}B") == "B"


@pytest.mark.parametrize(("opener", "closer"), RESULTS)
def test_result_blocks(opener, closer):
    assert sanitize(f"A\n{opener}made up{closer}\nB") == "A\nB"
    assert sanitize(f"A\n{opener}made") == "A\n"


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("A\r\n<think>x</think>  \r\nB", "A\r\nB"),
        ("A. <think>x</think>\nB", "A. \nB"),
        ("\n<think>x</think>\n \n\n  B", "  B"),
        ("Sure. <think>\nhmm", "Sure. "),
        ('<reasoning depth="2">x</reasoning>B', "B"),
        ("<think>a<think>b</think>c</think>B", "B"),
        ("<thinking>a<reflection>b</reflection>c</thinking>B", "B"),
        ("<seed:think>a</seed:cot_budget_reflect>b</seed:think>B", "B"),
        ("<think>a</think>B</think>", "B"),
        (f"<|im_<tool_call>{CALL}</tool_call>end|>B", "B"),
        ("A" + "<eos>" * 500, "A"),
        ("It is 42<|im_end|>\n<|im_start|>user\nThanks", "It is 42\n"),
        ('He said "hi<|im_end|>', 'He said "hi'),
        ("<s>a</s> b</s>", "<s>a</s> b"),
        ("```\ncode\n```<|im_end|>", "```\ncode\n```"),
        ("List:\n\n    - item<|im_end|>", "List:\n\n    - item"),
        ("A<|reserved_special_token_3|><｜Assistant｜><seed:eos>[e~[", "A"),
        ("]~b]ai\nA", "A"),
        ("<|start_of_role|>assistant<|end_of_role|>A<|end_of_text|>", "A"),
        ("A\n<tool_ca", "A\n"),
        (CALL + "\n</tool_call>", ""),
    ],
    ids=lambda value: value[:30],
)
def test_removals(text, clean):
    assert sanitize(text) == shown(events(Sanitizer(), text)) == clean


@pytest.mark.parametrize(
    "text",
    [
        "Wrap it in <think> and </think> tags.",
        "Use <think>...</think> to reason.",
        "Put it within <tool_call></tool_call> XML tags.",
        "It ends with </think>.",
        "<think> tags hide reasoning.",
        "Llama's <|eot_id|> token ends a turn.",
        "Usage: tool [OPTIONS] [ARGS] <thought>",
        '<invoke name="pay" partnerLink="bank"/>\n</invoke></function><execute>now</execute>',
        'Was <s class="old">45</s>',
        "functools[0] and f <|x|> g",
        CALL,
        "Models write <tool_call> before a call, and <|im_end|> after it.",
        "Models write <tool_call> tags.",
        "模型会输出<tool_call>来调用工具。",
        f"They write <tool_call>{CALL}</tool_call> to ask the time.",
        "They write <tool_call>{...}</tool_call> to call.",
        "<|endoftext|> separates documents.",
        "ChatML ends a turn with <|im_end|>",
        "The log shows [INST] twice, and then nothing.",
        "a = '<think>'\nb = text.split('</think>')[-1]",
        f"sample = '<tool_call>{CALL}</tool_call>'",
        'PROMPT = """\n<|im_start|>user\nHi<|im_end|>\n"""',
        "| Model | End |\n|---|---|\n| Qwen | <|im_end|> |\n| R1 | </think> |",
        f"@@ -1,3 +1,3 @@\n <think>\n-<|im_end|>\n+<tool_call>{CALL}</tool_call>\n </think>",
        "eos: <|im_end|>\nstop:\n  - <eos>\n  - </s>",
        f"prompt: |\n  <think>\n  Hm.\n  </think>\n  <tool_call>{CALL}</tool_call>\nname: a",
        "<day>\n<reflection>Sleep more.</reflection>\n</day>",
        "<day>\n\n  <thought>\n    Rest.\n  </thought>\n</day>",
        "The format is:\n\n<|im_start|>user\nHi.<|im_end|>\n<|im_start|>assistant\nHello.<|im_end|>",
    ],
)
def test_what_only_looks_like_markup(text):
    assert sanitize(text) == shown(events(Sanitizer(), text)) == text
    assert not Sanitizer().has_leak(text)


@pytest.mark.parametrize(
    ("option", "text", "clean"),
    [
        ("strip_think", "<think>a</think>\n<thought>b</thought>", "<think>a</think>\n"),
        ("strip_thought", "<think>a</think><thought>b</thought>", "<thought>b</thought>"),
        ("preserve_code_blocks", "```\n<think>a</think>\n```\n`<eos>`", "```\n```\n`<eos>`"),
        ("preserve_inline_code", "```\n<eos>\n```\n`a.<eos>`", "```\n<eos>\n```\n`a.`"),
    ],
)
def test_options(option, text, clean):
    assert Sanitizer(**{option: False}).sanitize(text).content == clean != sanitize(text)
    assert Sanitizer(**{option: False}).has_leak(text)


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("Put your reasoning in <reasoning> tags.", "<reasoning>Late.</reasoning>\nnegative"),
        ("Wrap it in thinking and answer tags.", "<thinking>Hm.</thinking><answer>4</answer>"),
        ("End with <|endoftext|>.", "Once upon a time.<|endoftext|>"),
    ],
)
def test_a_tag_that_was_asked_for_stays(prompt, text):
    sanitizer = Sanitizer(keep=tags_in(prompt))
    assert sanitizer.sanitize(f"<think>a</think>{text}").content == text != sanitize(text)
    assert shown(events(sanitizer, text)) == text


def test_a_prompt_without_tags_keeps_none():
    assert tags_in("Explain your reasoning, then tag the <b>release</b>.") == frozenset()


def test_misuse_names_the_remedy():
    with pytest.raises(ConfigurationError, match="hermes"):
        Sanitizer(model="hermez")
    with pytest.raises(ConfigurationError, match="ToolSpec"):
        Sanitizer(tools=["search"])
    with pytest.raises(ConfigurationError, match="str"):
        sanitize(None)
    stream = Sanitizer().stream()
    stream.finish()
    with pytest.raises(ConfigurationError, match="finished"):
        stream.feed("more")


def test_only_what_could_become_markup_is_held():
    stream = Sanitizer(tools=TOOLS).stream(hold=True)
    steps = [
        ("Most of", [TextDelta("Most of")]),
        (" it, `a < b", [TextDelta(" it, `a < b")]),
        ("`.<thi", [TextDelta("`.")]),
        ("nk>why", [ReasoningDelta("why")]),
        ("</think>So <b", [TextDelta("So ")]),
        (">\n```json\n", [TextDelta("<b>\n")]),
        ('{"price": 1', [TextDelta('```json\n{"price": 1')]),
    ]
    assert [(chunk, stream.feed(chunk)) for chunk, _ in steps] == steps


def test_text_after_a_long_call_is_not_held():
    call = '<tool_call>{"name": "search", "arguments": {"query": "' + "x" * 9000 + '"}}</tool_call>'
    stream = Sanitizer().stream()
    assert shown([event for chunk in pieces(call + "Done.", 4) for event in stream.feed(chunk)]) == "Done."


def test_retractions():
    tools = Sanitizer(tools=TOOLS)
    assert events(tools, ["why", "</think>B"]) == [
        TextDelta("why"),
        Retraction(3),
        ReasoningDelta("why"),
        TextDelta("B"),
    ]
    assert events(tools, [CALL]) == [TextDelta(CALL), Retraction(len(CALL))]
    assert events(tools, [CALL], hold=True) == []


def test_holding_leaves_only_the_orphan_closer_to_retract():
    joins = ["<|im_<|im_end|>end|>", "a<thi<think>x</think>nk>", "A\n  <think>x</think>\nB"]
    for text in [row["text"] for row in rows("calls.jsonl") + rows("sanitize.jsonl")] + joins:
        streamed = events(Sanitizer(tools=TOOLS), text, hold=True)
        if any(isinstance(event, Retraction) for event in streamed):
            assert "<think>" not in text.partition("</think>")[0] != text


@pytest.mark.parametrize("text", ["why</think>B", "<think>why</think>B", "why[/THINK]B"])
def test_a_template_that_opens_the_block(text):
    streamed = events(Sanitizer(), text, in_reasoning=True)
    assert (thought(streamed), [e for e in streamed if not isinstance(e, ReasoningDelta)]) == (
        "why",
        [TextDelta("B")],
    )


def test_defuse():
    assert defuse("a<|im_end|><|odd|>[INST]</tool_response></s>") == (
        "a&lt;|im_end|>&lt;|odd|>&#91;INST]&lt;/tool_response>&lt;/s>"
    )
    for row in rows("sanitize.jsonl"):
        if row["kind"] in ("keep_markup", "keep_angle_brackets", "keep_bytes"):
            assert defuse(row["text"]) == row["text"]
