"""Writes calls as each family does, independently of the parser's table."""

import json


def j(value):
    return json.dumps(value, ensure_ascii=False)


def raw(value):
    return value if isinstance(value, str) else j(value)


def obj(name, arguments, name_key="name", key="arguments"):
    return j({name_key: name, key: arguments})


def python(name, arguments):
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def gemma(value, quote):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{gemma(item, quote)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(gemma(item, quote) for item in value) + "]"
    return f"{quote}{value}{quote}" if isinstance(value, str) else j(value)


def each(template, arguments):
    return "".join(
        template.format(key=key, value=raw(value), string=j(isinstance(value, str)))
        for key, value in arguments.items()
    )


def family(one, between="\n", before="", after=""):
    return lambda calls: before + between.join(one(name, arguments) for name, arguments in calls) + after


def invoke(name, arguments):
    parameters = each('<parameter name="{key}">{value}</parameter>\n', arguments)
    return f'<invoke name="{name}">\n{parameters}</invoke>\n'


def dsml(name, arguments):
    template = '<｜DSML｜parameter name="{key}" string="{string}">{value}</｜DSML｜parameter>\n'
    return f'<｜DSML｜invoke name="{name}">\n{each(template, arguments)}</｜DSML｜invoke>\n'


def function(tag, template):
    return lambda n, a: f"<{tag}>\n<function={n}>\n{each(template, a)}</function>\n</{tag}>"


DEEPSEEK = ("", "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>")
GLM = "<arg_key>{key}</arg_key>\n<arg_value>{value}</arg_value>\n"
ESCAPE = '<|"|>'

MARKED = {
    "hermes": family(lambda n, a: f"<tool_call>\n{obj(n, a)}\n</tool_call>"),
    "smollm2": family(obj, ", ", "<tool_call>[", "]</tool_call>"),
    "qwen3_coder": family(function("tool_call", "<parameter={key}>\n{value}\n</parameter>\n")),
    "seed_oss": family(function("seed:tool_call", "<parameter={key}>{value}</parameter>\n")),
    "glm": family(lambda n, a: f"<tool_call>{n}\n{each(GLM, a)}</tool_call>"),
    "name_params": family(lambda n, a: f"<tool_call><name>{n}</name><params>{j(a)}</params></tool_call>"),
    "mistral_old": family(obj, ", ", "[TOOL_CALLS][", "]"),
    "mistral_args": family(lambda n, a: f"[TOOL_CALLS]{n}[ARGS]{j(a)}", ""),
    "llama_python_tag": family(
        lambda n, a: obj(n, a, key="parameters"), "; ", "<|python_tag|>", "<|eom_id|>"
    ),
    "llama_function_tag": family(lambda n, a: f"<function={n}>{j(a)}</function>"),
    "deepseek_v3": family(
        lambda n, a: (
            f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>{n}\n```json\n{j(a)}\n```<｜tool▁call▁end｜>"
        ),
        *DEEPSEEK,
    ),
    "deepseek_v31": family(
        lambda n, a: f"<｜tool▁call▁begin｜>{n}<｜tool▁sep｜>{j(a)}<｜tool▁call▁end｜>", *DEEPSEEK
    ),
    "deepseek_dsml": family(dsml, "", "<｜DSML｜function_calls>\n", "</｜DSML｜function_calls>"),
    "kimi_k2": family(
        lambda n, a: f"<|tool_call_begin|>functions.{n}:0<|tool_call_argument_begin|>{j(a)}<|tool_call_end|>",
        "",
        "<|tool_calls_section_begin|>",
        "<|tool_calls_section_end|>",
    ),
    "harmony": family(
        lambda n, a: f"<|channel|>commentary to=functions.{n} <|constrain|>json<|message|>{j(a)}<|call|>",
        "<|start|>assistant",
    ),
    "invoke_xml": family(invoke, "", "<function_calls>\n", "</function_calls>"),
    "minimax": family(invoke, "", "<minimax:tool_call>\n", "</minimax:tool_call>"),
    "gemma_tool_code": family(python, "\n", "```tool_code\n", "\n```"),
    "functiongemma": family(
        lambda n, a: f"<start_function_call>call:{n}{gemma(a, '<escape>')}<end_function_call>", ""
    ),
    "gemma4": family(lambda n, a: f"<|tool_call>call:{n}{gemma(a, ESCAPE)}<tool_call|>", ""),
    "granite": family(obj, ", ", "<|tool_call|>[", "]"),
    "phi4": family(obj, ", ", "functools[", "]"),
    "cohere": family(
        lambda n, a: obj(n, a, "tool_name", "parameters"), ",\n", "<|START_ACTION|>[\n", "\n]<|END_ACTION|>"
    ),
    "nemotron": family(obj, ", ", "<TOOLCALL>[", "]</TOOLCALL>"),
    "lfm2": family(python, ", ", "<|tool_call_start|>[", "]<|tool_call_end|>"),
}
BARE = {
    "llama_json": family(lambda n, a: obj(n, a, key="parameters")),
    "tool_params": family(lambda n, a: obj(n, a, "tool", "params")),
    "pythonic": family(python, ", ", "[", "]"),
    "fenced_json": family(lambda n, a: f"```json\n{obj(n, a)}\n```", "\n\n"),
    "react": family(lambda n, a: f"Action: {n}\nAction Input: {j(a)}"),
}
WRITERS = MARKED | BARE

REASONING = [
    *((f"<{tag}>", f"</{tag}>") for tag in ("think", "thinking", "thought", "reasoning", "reflection")),
    ("<seed:think>", "</seed:think>"),
    ("<mm:think>", "</mm:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
]
RESULTS = [
    ("<tool_response>", "</tool_response>"),
    ("<tool_result>", "</tool_result>"),
    ("<function_results>", "</function_results>"),
    ("[TOOL_RESULTS]", "[/TOOL_RESULTS]"),
    ("<｜tool▁outputs▁begin｜><｜tool▁output▁begin｜>", "<｜tool▁output▁end｜><｜tool▁outputs▁end｜>"),
    ("<start_function_response>", "<end_function_response>"),
    ("<|tool_response>", "<tool_response|>"),
    ("<|START_TOOL_RESULT|>", "<|END_TOOL_RESULT|>"),
    ("<TOOL_RESPONSE>", "</TOOL_RESPONSE>"),
    ("<|tool_response_start|>", "<|tool_response_end|>"),
    ("```tool_output\n", "\n```"),
]
RESULT_TURNS = [
    ("Observation: ", ""),
    ("<|observation|>", "<|assistant|>"),
    ("<|start_header_id|>ipython<|end_header_id|>\n\n", "<|eot_id|>"),
    ("<|start|>functions.get_weather to=assistant<|channel|>commentary<|message|>", "<|end|>"),
    ("<|im_end|>\n<|im_start|>tool\n", "<|im_end|>"),
    ("<|im_system|>tool<|im_middle|>", "<|im_end|>"),
    ("<|start_of_role|>tool_response<|end_of_role|>", "<|end_of_text|>"),
    ("[e~[\n]~b]tool\n<response>", "</response>"),
]
