"""The service managers that can keep a home up: systemd and launchd."""
