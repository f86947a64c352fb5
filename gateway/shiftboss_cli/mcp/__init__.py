"""The tools that `shiftboss mcp` offers. Their docstrings are what the model reads."""
