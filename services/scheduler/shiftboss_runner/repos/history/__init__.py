"""Where a task's branch starts, what it has changed, and what of it has landed."""
