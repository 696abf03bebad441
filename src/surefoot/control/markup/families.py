"""The table of format families. The parser, the sanitizer and `defuse` all read it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from surefoot.control.markup.bodies import Body, Named, json_calls, python_calls
from surefoot.control.markup.tagged import Tagged, command, name_and_params


@dataclass(frozen=True, slots=True, kw_only=True)
class Family:
    name: str
    models: tuple[str, ...] = ()  # the lines of models that write it
    opens: tuple[str, ...] = ()  # tags before a call; any may be missing
    heads: tuple[str, ...] = ()  # beginnings of the body, which show a call that has no opener
    closes: tuple[str, ...] = ()
    bodies: tuple[Body, ...] = ()
    reasoning: tuple[tuple[str, str], ...] = ()
    results: tuple[tuple[str, str], ...] = ()
    turns: tuple[tuple[str, str], ...] = ()  # the tokens before and after a speaker's role
    others: tuple[str, ...] = ()  # tokens that begin another speaker's turn
    ends: tuple[str, ...] = ()  # tokens that end a turn
    tokens: tuple[str, ...] = ()  # other control tokens, beyond those shaped like <|two_words|>


def _xml(*names: str) -> tuple[tuple[str, str], ...]:
    return tuple((f"<{name}>", f"</{name}>") for name in names)


def _either_bar(*tags: str) -> tuple[str, ...]:
    """Unicode normalisation turns DeepSeek's wide bars into plain ones."""
    return (*tags, *(tag.replace("｜", "|") for tag in tags))


_FUNCTION = Tagged(
    call="<function=",
    end_call="</function>",
    parameter="<parameter=",
    end_parameter="</parameter>",
    padded=True,
)
_INVOKE = Tagged(
    call="<invoke name=",
    end_call="</invoke>",
    parameter="<parameter name=",
    or_json=True,
    end_parameter="</parameter>",
    padded=True,
)
_DEEPSEEK_OPENS = _either_bar("<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>")
_DEEPSEEK_CLOSES = _either_bar("<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>")

# Reasoning tags that any model may be prompted to use. They may carry a namespace, as in <seed:think>.
THINK = _xml("think", "thinking", "THINK", "THINKING")
THOUGHT = _xml("thought", "reasoning", "reflection")

# Markup that is also ordinary XML or code, and so counts only as part of a call.
AMBIGUOUS = frozenset(
    {"<invoke ", "<function=", "</function>", "<execute>", "</execute>", "functools", "```"}
)
# Ordinary text that is an invented result when it comes straight after a call.
RESULT_LEADS = ("Observation:", "<observation>", "<result>", "<response>", "<output>")

FAMILIES = (
    Family(
        name="hermes",
        models=("qwen",),
        opens=("<tool_call>", "<tool_calls>"),
        closes=("</tool_call>", "</tool_calls>"),
        bodies=(json_calls, python_calls),
        reasoning=(("<|begin_of_thought|>", "<|end_of_thought|>"),),
        results=_xml("tool_response", "tool_result", "tool_results", "tool_output"),
        turns=(("<|im_start|>", "<|im_sep|>"),),
        ends=("<|im_end|>", "<|endoftext|>"),
    ),
    Family(name="smollm2", opens=("<tool_call>",), closes=("</tool_call>",), bodies=(json_calls,)),
    Family(
        name="qwen3_coder",
        models=("qwen",),
        opens=("<tool_call>",),
        heads=("<function=", "<parameter="),
        closes=("</tool_call>",),
        bodies=(_FUNCTION, replace(_FUNCTION, call="<function name=", parameter="<parameter name=")),
    ),
    Family(
        name="glm",
        opens=("<tool_call>",),
        heads=("<arg_key>",),
        closes=("</tool_call>",),
        bodies=(
            Tagged(
                parameter="<arg_key>", after_key=("</arg_key>", "<arg_value>"), end_parameter="</arg_value>"
            ),
            Named(),
        ),
        others=("<|observation|>", "<|user|>", "<|system|>"),
        tokens=("<|assistant|>", "[gMASK]", "<sop>"),
    ),
    Family(name="name_params", opens=("<tool_call>",), closes=("</tool_call>",), bodies=(name_and_params,)),
    Family(name="execute", opens=("<execute>",), closes=("</execute>",), bodies=(command,)),
    Family(
        name="mistral_old",
        models=("mistral",),
        opens=("[TOOL_CALLS]",),
        bodies=(json_calls,),
        results=(("[TOOL_RESULTS]", "[/TOOL_RESULTS]"), ("[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]")),
        others=("[INST]", "[SYSTEM_PROMPT]"),
        ends=("</s>",),
        tokens=("[/INST]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
    ),
    Family(
        name="mistral_args",
        models=("mistral",),
        opens=("[TOOL_CALLS]",),
        bodies=(Named(separators=("[ARGS]",), id_tag="[CALL_ID]"),),
        reasoning=(("[THINK]", "[/THINK]"),),
    ),
    Family(
        name="llama_python_tag",
        models=("llama",),
        opens=("<|python_tag|>", "<|python_start|>"),
        closes=("<|eom_id|>", "<|python_end|>"),
        bodies=(json_calls, python_calls),
        turns=(("<|start_header_id|>", "<|end_header_id|>"), ("<|header_start|>", "<|header_end|>")),
        ends=("<|eot_id|>", "<|end_of_text|>", "<|eot|>", "<|eom|>"),
    ),
    Family(
        name="llama_function_tag",
        models=("llama",),
        opens=("<tool_call>",),
        heads=("<function=",),
        closes=("</function>", "</tool_call>"),
        bodies=(Named(prefix=("<function=",), separators=(">", "=")),),
    ),
    Family(
        name="deepseek_v3",
        models=("deepseek",),
        opens=_DEEPSEEK_OPENS,
        closes=_DEEPSEEK_CLOSES,
        bodies=(Named(prefix=_either_bar("function<｜tool▁sep｜>")),),
        results=(
            ("<｜tool▁outputs▁begin｜>", "<｜tool▁outputs▁end｜>"),
            ("<｜tool▁output▁begin｜>", "<｜tool▁output▁end｜>"),
        ),
        others=("<｜User｜>",),
        ends=_either_bar("<｜end▁of▁sentence｜>"),
    ),
    Family(
        name="deepseek_v31",
        models=("deepseek",),
        opens=_DEEPSEEK_OPENS,
        closes=_DEEPSEEK_CLOSES,
        bodies=(Named(separators=_either_bar("<｜tool▁sep｜>")),),
    ),
    Family(
        name="deepseek_dsml",
        models=("deepseek",),
        opens=("<｜DSML｜function_calls>", "<｜DSML｜tool_calls>"),
        heads=("<｜DSML｜invoke ", "<｜DSML｜parameter "),
        closes=("</｜DSML｜function_calls>", "</｜DSML｜tool_calls>"),
        bodies=(
            Tagged(
                call="<｜DSML｜invoke name=",
                end_call="</｜DSML｜invoke>",
                parameter="<｜DSML｜parameter name=",
                end_parameter="</｜DSML｜parameter>",
                or_json=True,
            ),
        ),
        results=_xml("｜DSML｜function_results", "｜DSML｜tool_results"),
    ),
    Family(
        name="kimi_k2",
        models=("kimi",),
        opens=("<|tool_calls_section_begin|>", "<|tool_call_begin|>"),
        closes=("<|tool_call_end|>", "<|tool_calls_section_end|>"),
        bodies=(Named(separators=("<|tool_call_argument_begin|>",)),),
        reasoning=(("◁think▷", "◁/think▷"),),
        turns=(("<|im_assistant|>", "<|im_middle|>"),),
        others=("<|im_user|>", "<|im_system|>"),
    ),
    # Its header says what follows: see headers.py.
    Family(
        name="harmony",
        models=("gpt-oss",),
        closes=("<|call|>",),
        ends=("<|end|>", "<|return|>"),
        tokens=("<|message|>", "<|constrain|>", "<|startoftext|>", "<|endofprompt|>"),
    ),
    Family(
        name="invoke_xml",
        models=("claude",),
        opens=("<function_calls>",),
        heads=("<invoke ",),
        closes=("</function_calls>",),
        bodies=(_INVOKE, python_calls),
        results=_xml("function_results", "function_result", "function_response"),
    ),
    Family(
        name="minimax",
        opens=("<minimax:tool_call>",),
        heads=("<invoke ",),
        closes=("</minimax:tool_call>",),
        bodies=(_INVOKE,),
        turns=(("]~b]", ""),),
        ends=("[e~[",),
        tokens=("]~!b[",),
    ),
    Family(
        name="gemma_tool_code",
        models=("gemma",),
        opens=("```tool_code", "```tool_call"),
        closes=("```",),
        bodies=(python_calls, json_calls),
        results=(("```tool_outputs", "```"), ("```tool_output", "```")),
        turns=(("<start_of_turn>", ""),),
        ends=("<end_of_turn>", "<eos>"),
        tokens=("<bos>",),
    ),
    Family(
        name="functiongemma",
        models=("gemma",),
        opens=("<start_function_call>",),
        closes=("<end_function_call>",),
        bodies=(Named(prefix=("call:",)),),
        results=(("<start_function_response>", "<end_function_response>"),),
    ),
    Family(
        name="gemma4",
        models=("gemma",),
        opens=("<|tool_call>",),
        closes=("<tool_call|>",),
        bodies=(Named(prefix=("call:",)),),
        reasoning=(("<|channel>", "<channel|>"),),
        results=(("<|tool_response>", "<tool_response|>"),),
        turns=(("<|turn>", ""),),
        ends=("<turn|>",),
        tokens=('<|"|>', "<|think|>", "<|tool>", "<tool|>"),
    ),
    Family(
        name="granite",
        opens=("<|tool_call|>", "<function_call>"),
        closes=("<|/tool_call|>", "</function_call>"),
        bodies=(json_calls,),
        turns=(("<|start_of_role|>", "<|end_of_role|>"),),
    ),
    Family(
        name="phi4",
        models=("phi",),
        opens=("functools", "<|tool_call|>"),
        closes=("<|/tool_call|>",),
        bodies=(json_calls,),
        results=(("<|tool_response|>", "<|/tool_response|>"),),
        tokens=("<|tool|>", "<|/tool|>"),
    ),
    Family(
        name="cohere",
        opens=("<|START_ACTION|>",),
        closes=("<|END_ACTION|>",),
        bodies=(json_calls,),
        reasoning=(("<|START_THINKING|>", "<|END_THINKING|>"),),
        results=(("<|START_TOOL_RESULT|>", "<|END_TOOL_RESULT|>"),),
        others=("<|USER_TOKEN|>", "<|SYSTEM_TOKEN|>"),
        ends=("<|END_OF_TURN_TOKEN|>", "<|END_RESPONSE|>"),
        tokens=("<BOS_TOKEN>", "<EOS_TOKEN>"),
    ),
    Family(
        name="nemotron",
        opens=("<TOOLCALL>",),
        closes=("</TOOLCALL>",),
        bodies=(json_calls, python_calls),
        results=_xml("TOOL_RESPONSE"),
        turns=(("<SPECIAL_11>", ""), ("<extra_id_1>", "")),
        ends=("<SPECIAL_12>",),
        tokens=("<SPECIAL_10>", "<extra_id_0>"),
    ),
    Family(
        name="lfm2",
        opens=("<|tool_call_start|>",),
        closes=("<|tool_call_end|>",),
        bodies=(python_calls, json_calls),
        results=(("<|tool_response_start|>", "<|tool_response_end|>"),),
    ),
    Family(
        name="seed_oss",
        opens=("<seed:tool_call>",),
        heads=("<function=",),
        closes=("</seed:tool_call>",),
        bodies=(_FUNCTION,),
        reasoning=_xml("seed:cot_budget_reflect"),
        turns=(("<seed:bos>", ""),),
        ends=("<seed:eos>",),
    ),
    # These have no markup: see bare.py.
    Family(name="llama_json", models=("llama",)),
    Family(name="pythonic", models=("llama",)),
    Family(name="tool_params"),
    Family(name="fenced_json"),
    Family(name="react"),
)

FORMATS = tuple(family.name for family in FAMILIES)
