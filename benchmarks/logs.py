"""Writes recorded turns, which hold only replies and results, as a log that a replay can play."""

from surefoot import Message, Response, ToolCall
from surefoot.core import Entry, ToolResult, records


def log_of(turns):
    """Each turn is a prompt and its steps. A step is a text and its calls, each with `result` and `error`."""
    entries = []
    for prompt, steps in turns:
        entries += [Entry("turn", {}), Entry("message", records.dump_message(Message.user(prompt)))]
        for text, made in steps:
            calls = [ToolCall(call["name"], call["arguments"]) for call in made]
            message = Message.assistant(*([text] if text else []), *calls)
            reply = Response(message=message, finish_reason="calls" if calls else "stop")
            entries.append(Entry("reply", records.dump_response(reply)))
            for call, outcome in zip(calls, made, strict=True):
                error = "Error" if outcome.get("error") else None
                result = ToolResult(
                    call_id=call.id, name=call.name, content=outcome.get("result", "ok"), error=error
                )
                entries.append(Entry("result", records.dump_part(result)))
            entries.append(Entry("step", {}))
        if steps and not calls:
            entries.append(Entry("end", {"status": "answered", "text": text, "help": None, "error": None}))
    return entries
