"""Tools from MCP servers. Only `connection` and `oauth` import the SDK, once a server is used."""

from surefoot.harness.mcp.server import MCPServer

__all__ = ["MCPServer"]
