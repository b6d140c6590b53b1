"""MCP servers in the sandbox. Only `client` needs the mcp extra."""
