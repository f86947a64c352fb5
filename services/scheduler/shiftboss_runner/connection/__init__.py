"""The runner's stream to the scheduler, and its status."""
