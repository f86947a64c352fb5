"""What each agent needs in its sandbox: its settings, its log-in, its history and its vendor."""
