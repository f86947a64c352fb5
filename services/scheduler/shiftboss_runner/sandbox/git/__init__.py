"""Git in a sandbox."""
