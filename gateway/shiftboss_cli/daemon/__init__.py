"""Starts, stops, supervises and backs up a home's processes."""
