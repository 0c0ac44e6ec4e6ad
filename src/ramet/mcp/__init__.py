"""The MCP server, and the Claude Code plugin with its hooks."""
