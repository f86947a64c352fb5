"""Tasks that come from the issues of a forge."""
