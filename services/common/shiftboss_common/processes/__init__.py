"""Identifies and signals other processes."""
