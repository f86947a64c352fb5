"""An MCP server, on standard input and output, with which an agent sees and controls a desktop."""
