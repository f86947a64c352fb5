"""Finds the flags of a diff. `reading` asks git for it, and the other modules are pure rules."""
