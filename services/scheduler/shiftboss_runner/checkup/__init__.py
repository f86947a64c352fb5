"""The checks of `shiftboss doctor`: whether this machine can run tasks, and how to fix it."""
