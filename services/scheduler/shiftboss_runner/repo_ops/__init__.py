"""The repository operations that the scheduler requests. The entry point is `handler.Handler`."""
