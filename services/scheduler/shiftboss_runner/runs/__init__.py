"""One run's life, from its start or adoption to its report."""
