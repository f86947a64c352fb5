"""Installs an agent into the home, for `shiftboss setup NAME`."""
