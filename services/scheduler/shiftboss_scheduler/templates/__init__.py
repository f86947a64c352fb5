"""Templates: Markdown files that make a task from named values. They are imported on demand."""
