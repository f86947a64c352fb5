"""What a caller can ask for. Each operation validates, and then makes a change or a query."""
