"""The merge queue. Its choice of what to check next is pure, in `decide/merge_batches.py`."""
