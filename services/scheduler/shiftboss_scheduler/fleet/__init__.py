"""The machines, their connections and their cached state."""
