"""Surefoot's control parts inside a loop of your own, here one on the OpenAI SDK.

pip install openai
python examples/own_loop.py qwen3 http://localhost:11434/v1
"""

import json
import sys

from openai import OpenAI

from surefoot.control import BufferExtractor, Finding, IntentClassifier, StepBudget, parse_tool_calls

QUESTION = "How many lamps are in stock?"
SCHEMA = {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]}
TOOLS = [
    {"type": "function", "function": {"name": "stock", "description": "Count an item.", "parameters": SCHEMA}}
]


def stock(item: str = "") -> str:
    return "4817 units" if "lamp" in item.lower() else "No such item."


def ask(client: OpenAI, model: str) -> str:
    messages = [{"role": "user", "content": QUESTION}]
    budget, classifier, findings = StepBudget(total_steps=8), IntentClassifier(), []
    while budget.remaining_steps:
        choice = "auto" if budget.can_explore else "none"  # The last steps are kept for the answer.
        completion = client.chat.completions.create(
            model=model, messages=messages, tools=TOOLS, tool_choice=choice
        )
        budget.increment()
        reply = completion.choices[0].message

        # Calls that the model wrote as text count too. What is left of the text has no markup.
        parsed = parse_tool_calls(reply.content or "", TOOLS)
        calls = [(c.id, c.function.arguments) for c in reply.tool_calls or ()]
        calls = calls or [(c.id, json.dumps(c.arguments)) for c in parsed.calls]
        if calls and choice == "auto":
            wire = [
                {"id": id, "type": "function", "function": {"name": "stock", "arguments": a}}
                for id, a in calls
            ]
            messages.append({"role": "assistant", "content": parsed.text, "tool_calls": wire})
            for id, arguments in calls:
                findings.append(Finding("stock", stock(**json.loads(arguments))))
                messages.append({"role": "tool", "tool_call_id": id, "content": findings[-1].content})
        elif parsed.text.strip() and not classifier.classify(parsed.text).is_intent:
            return parsed.text.strip()
        else:
            messages.append({"role": "user", "content": "Call the tool now, or give your final answer."})
    return BufferExtractor().extract(QUESTION, "", findings).response


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(ask(OpenAI(base_url=sys.argv[2], api_key="none"), sys.argv[1]))
