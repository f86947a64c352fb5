"""Takes a task's code to the machine that runs it, and its work back, through the depot."""
