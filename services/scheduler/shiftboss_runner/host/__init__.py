"""This machine: its agents' profiles, projects, ports and environment."""
