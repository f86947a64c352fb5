"""What the scheduler asks to be done in a task's repository. `desk.Desk` is the way in."""
