"""Shows that the parser and the sanitizer take linear time, on ordinary and on hostile text.

    python benchmarks/markup.py [--megabytes 10] [--only WORD]

Each input is run at a tenth of the size and at the full size. "x" is the growth of the CPU time per
character: 1 is linear, and quadratic time would give 10. The exit code is 1 if any passes 3.
The last column defuses a tenth of the input as a tool result, and searches it for echoes.
"""

import argparse
import sys
import time
import timeit

from surefoot.control import Sanitizer, parse_tool_calls, sanitize
from surefoot.control.markup import defuse

PARAMETERS = {"type": "object", "properties": {"text": {"type": "string"}, "data": {"type": "object"}}}
TOOLS = [{"name": "save", "parameters": PARAMETERS}]
HEAD = '{"name": "save", "arguments": {"data": '
CALL = f"<tool_call>{HEAD}{{}}}}}}</tool_call>\n"
PROSE = "The pump ran for nine hours, and then the valve was closed by hand.\n"
CHUNK = 16

# Each is a beginning, a part that repeats, and an end.
INPUTS = {
    "prose": ("", PROSE, "<|im_end|>"),
    "markdown": ("", "- Use `x[0] < y` as [shown](a.md):\n\n```py\nf(<b>)\n```\n\n" + PROSE, ""),
    "reasoning, unclosed": ("<think>", PROSE, ""),
    "reasoning, orphan closer": ("", PROSE, "</think>Done."),
    "reasoning, nested": ("", "<think><thought>", ""),
    "reasoning, many closers": ("", "One more go.</think>", ""),
    "reasoning, mid-line openers": ("", "then some<think> more words ", ""),
    "many calls": ("", CALL, ""),
    "many openers": ("", "<tool_call>", ""),
    "many mentions": ("", "the <tool_call> tag is here ", ""),
    "many broken calls": ("", '<tool_call>{"name": oops}</tool_call>\n', ""),
    "one long call": (f'<tool_call>{HEAD}"', "a line of code, {x} > [y]\\n", '"}}</tool_call>'),
    "one long list": (f"<tool_call>{HEAD}[", '{"id": 1234567, "tag": "abc"}, ', "]}}</tool_call>"),
    "unclosed string": (f'<tool_call>{HEAD}"', PROSE, ""),
    "unclosed parameter": ("<function=save><parameter=text>", "</parameter> and some words ", ""),
    "nested calls": ("", "<function=save><parameter=text>", ""),
    "nested values": (f"<tool_call>{HEAD}", "[", ""),
    "nested bare JSON": ("", HEAD + "\n", ""),
    "lines of JSON data": ("", '{"name": "kettle", "price": 24}\n', ""),
    "lines of bare calls": ("Look:\n", HEAD + "{}}}\n", "That was all."),
    "unclosed fence": ("```\n", "<think> `` and more\n", ""),
    "one backtick run": ("", "`", "<eos>"),
    "uneven backtick runs": ("", "".join("`" * n + " word <eos> " for n in range(1, 30)), ""),
    "unclosed inline code": ("` ", "a few words and a token <eos>", ""),
    "white space": (CALL, " ", "x"),
    "blank lines": (CALL, "       \n", "x"),
    "angle brackets": ("", "<<<<<<< > ", ""),
    "unfinished tokens": ("", "<|unfinished_", ""),
    "unknown frames": ("", "<a>\n<save><text>", ""),
    "lines of names": ("", "save\n", ""),
    "lines of Python calls": ("Look:\n", 'save(text="a")\n', "That was all."),
    "tokens in strings": ("", 'stop = "<|im_end|>"\n', ""),
    "markup at the join": ("", "<|im_<|im_<|im_end|>end|>end|> ", ""),
}


def stream(text):
    flow = Sanitizer(tools=TOOLS).stream()
    for start in range(0, len(text), CHUNK):
        flow.feed(text[start : start + CHUNK])
    flow.finish()


JOBS = {
    "parse": lambda text: parse_tool_calls(text, TOOLS),
    "sanitize": sanitize,
    "stream": stream,
    "result (1/10)": lambda text: parse_tool_calls(CALL, TOOLS, results=[defuse(text[: len(text) // 10])]),
}


def seconds(job, parts, size):
    start, part, end = parts
    text = start + part * (size // len(part)) + end
    began = time.process_time()
    job(text)
    return time.process_time() - began


def microseconds(job):
    return min(timeit.repeat(job, number=5000, repeat=5, timer=time.process_time)) / 5000 * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=10)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    size = int(options.megabytes * 1e6)

    flow, reply = Sanitizer(tools=TOOLS).stream(), PROSE * 15
    print(f"plain chunk        {microseconds(lambda: flow.feed(' word')):6.1f} µs")
    print(f"plain 1 kB reply   {microseconds(lambda: parse_tool_calls(reply, TOOLS)):6.1f} µs")
    print(f"one call           {microseconds(lambda: parse_tool_calls(CALL, TOOLS)):6.1f} µs\n")
    print(f"{f'{options.megabytes:g} MB of':30}" + "".join(f"{name:>17}" for name in JOBS))
    worst = 0.0
    for name, parts in INPUTS.items():
        if options.only not in name:
            continue
        row = f"{name:30}"
        for job in JOBS.values():
            small, large = seconds(job, parts, size // 10), seconds(job, parts, size)
            growth = large / max(small, 0.005) / 10  # shorter times are noise
            worst = max(worst, growth)
            row += f"{large:9.2f} s x{growth:4.1f}"
        print(row, flush=True)
    print(f"\nworst growth: x{worst:.1f}")
    return int(worst > 3)


if __name__ == "__main__":
    sys.exit(main())
