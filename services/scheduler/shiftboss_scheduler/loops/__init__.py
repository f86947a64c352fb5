"""Background work: clean-up, repository sync, lost machines and desktops."""
