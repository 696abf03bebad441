"""Tools from MCP servers. Only `connection` imports the SDK, and only once a server is used."""

from surefoot.harness.mcp.server import MCPServer

__all__ = ["MCPServer"]
