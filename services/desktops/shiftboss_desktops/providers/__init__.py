"""The providers that run desktops: local processes, or containers."""
