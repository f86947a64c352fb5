"""Substring search. The index gives candidates, which are checked against case-folded text."""
