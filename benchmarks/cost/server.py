"""A Chat Completions server that answers at once. It prints its port, and ends when its input closes.

It counts the whole tool results in a request to choose its reply, so a client that drops or cuts any of
its history never gets the right answer.
"""

import asyncio
import json
import re
import sys
from contextlib import suppress

from benchmarks.cost.work import RESULT, answer

_MODEL = re.compile(rb"bench-(\d+)-(\d+)-(\d+)")
_STREAM = re.compile(rb'"stream": ?true')
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: %s\r\n%s\r\n\r\n"


def deltas(body: bytes, steps: int, chunks: int) -> list[dict]:
    done = body.count(RESULT.encode())
    if done < steps - 1:
        name, pieces = "read_file", ['{"path":', f'"file-{done}.txt"}}']
    elif b'"respond"' in body:  # forge takes its answer through a tool.
        name, pieces = "respond", ['{"message":"', *(json.dumps(w)[1:-1] for w in answer(done, chunks)), '"}']
    else:
        return [{"content": word} for word in answer(done, chunks)]
    first = {"id": f"call_{done}", "type": "function", "function": {"name": name, "arguments": ""}}
    rest = [{"function": {"arguments": piece}} for piece in pieces]
    return [{"tool_calls": [{"index": 0, **call}]} for call in (first, *rest)]


def whole(parts: list[dict]) -> dict:
    if "content" in parts[0]:
        return {"role": "assistant", "content": "".join(part["content"] for part in parts)}
    first, *rest = (part["tool_calls"][0] for part in parts)
    function = first["function"] | {"arguments": "".join(call["function"]["arguments"] for call in rest)}
    call = {"id": first["id"], "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


async def reply(body: bytes, writer: asyncio.StreamWriter) -> None:
    model = _MODEL.search(body)
    steps, chunks, pause = map(int, model.groups())
    parts = deltas(body, steps, chunks)
    end = {"index": 0, "finish_reason": "stop" if "content" in parts[0] else "tool_calls"}
    read = len(body) // 4
    usage = {"prompt_tokens": read, "completion_tokens": len(parts), "total_tokens": read + len(parts)}
    base = {"id": f"chatcmpl-{read}", "created": 1, "model": model[0].decode()}
    if not _STREAM.search(body):
        choices = [end | {"message": whole(parts)}]
        data = json.dumps(base | {"object": "chat.completion", "choices": choices, "usage": usage}).encode()
        writer.write(_HEAD % (b"application/json", b"content-length: %d" % len(data)) + data)
        return
    base["object"] = "chat.completion.chunk"
    parts[0]["role"] = "assistant"
    values = [base | {"choices": [{"index": 0, "delta": part, "finish_reason": None}]} for part in parts]
    values += [base | {"choices": [end | {"delta": {}}]}, base | {"choices": [], "usage": usage}]
    events = [b"data: %s\n\n" % text.encode() for text in (*map(json.dumps, values), "[DONE]")]
    pieces = [_HEAD % (b"text/event-stream", b"transfer-encoding: chunked")]
    pieces += [b"%x\r\n%s\r\n" % (len(event), event) for event in (*events, b"")]
    for piece in pieces if pause else [b"".join(pieces)]:
        writer.write(piece)
        await asyncio.sleep(pause / 1e6)


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            if head.startswith(b"POST"):
                length = re.search(rb"(?i)content-length: *(\d+)", head)
                await reply(await reader.readexactly(int(length[1])), writer)
            else:
                writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
    writer.close()


async def main() -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=4096, limit=2**22)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
