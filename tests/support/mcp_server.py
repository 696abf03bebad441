"""A real MCP server on the official SDK. `python mcp_server.py [--http FD] [--odd] [--old]`."""

import asyncio
import os
import socket
import sys
import time
from pathlib import Path

import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.stdio import stdio_server

server = MCPServer("test")


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers.get(name, "unset")


@server.tool()
def append(path: str) -> str:
    with open(path, "a") as file:
        file.write("x")
    return "appended"


@server.tool()
def fail() -> str:
    raise ToolError("No such order.")


@server.tool()
def die() -> str:
    print("out of memory with", os.environ.get("MY_TOKEN"), file=sys.stderr, flush=True)
    os._exit(1)


@server.tool()
async def slow() -> str:
    await asyncio.sleep(60)


@server.tool()
async def freeze(path: str) -> str:
    Path(path).write_text(str(os.getpid()))
    time.sleep(60)


@server.tool()
def media() -> types.CallToolResult:
    return types.CallToolResult(
        content=[
            types.TextContent(text="Here."),
            types.ImageContent(data="AAAA", mime_type="image/png"),
            types.EmbeddedResource(resource=types.TextResourceContents(uri="file:///a.txt", text="Inside.")),
            types.ResourceLink(uri="file:///b.txt", name="b"),
        ]
    )


@server.tool()
def structured() -> types.CallToolResult:
    return types.CallToolResult(content=[], structured_content={"city": "Köln", "rain": None})


ODD = {
    "bare": {"type": "object"},
    "get.it": {},
    "get_it": {},
    "long" * 30: {},
    "天气": None,
    "beside": {
        "properties": {"unit": {"$ref": "#/$defs/unit", "description": "Unit"}, "list": {"type": "array"}},
        "$defs": {"unit": {"enum": ["C", "F"]}},
    },
    "top": {"$ref": "#/$defs/a", "$defs": {"a": {"properties": {"x": {"type": "integer"}}}}},
    "either": {
        "oneOf": [{"properties": {"x": {}}, "required": ["x"]}, {"properties": {"y": {}}, "required": ["y"]}]
    },
    "invalid": {"properties": {"x": {"type": "int", "required": True, "description": "X"}}},
    "shapeless": {"properties": ["x"], "required": True},
    "dangling": {"properties": {"x": {"$ref": "#/$defs/gone"}}},
    "circular": {"$ref": "#"},
    "pattern": {"properties": {"x": {"type": "string", "pattern": "^\\p{L}+$"}}},
}


async def list_odd(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in list(ODD)[start : start + 4]]
    return types.ListToolsResult(tools=tools, next_cursor=str(start + 4) if start + 4 < len(ODD) else None)


async def call_odd(context, params):
    return types.CallToolResult(content=[types.TextContent(text=f"{params.name} {params.arguments}")])


class OddSchemas:
    """The SDK refuses to send such schemas, so they are put in on the way out."""

    def __init__(self, stream):
        self.stream = stream

    async def send(self, item):
        for tool in (getattr(item.message, "result", None) or {}).get("tools", ()):
            tool["inputSchema"] = ODD[tool["name"]]
        await self.stream.send(item)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        await self.aclose()

    async def aclose(self):
        await self.stream.aclose()


async def serve_odd():
    odd = Server("odd", on_list_tools=list_odd, on_call_tool=call_odd)
    async with stdio_server() as (incoming, outgoing):
        await odd.run(incoming, OddSchemas(outgoing), odd.create_initialization_options())


def serve_http(descriptor):
    import uvicorn
    from starlette.responses import Response

    inner = server.streamable_http_app()

    async def app(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if headers.get(b"authorization") == b"Bearer wrong-key-123":
            return await Response(status_code=401)(scope, receive, send)
        if "--old" in sys.argv and headers.get(b"mcp-method") == b"server/discover":
            return await Response(status_code=400)(scope, receive, send)  # As servers with sessions do.
        await inner(scope, receive, send)

    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    print("A line for stderr", file=sys.stderr, flush=True)
    if "--http" in sys.argv:
        serve_http(int(sys.argv[2]))
    elif "--odd" in sys.argv:
        print("A banner that is not JSON", flush=True)
        asyncio.run(serve_odd())
    else:
        server.run()
