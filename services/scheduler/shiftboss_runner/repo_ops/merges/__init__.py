"""The runner's side of the merge queue: `previews`, then `planning`, then `landing`."""
