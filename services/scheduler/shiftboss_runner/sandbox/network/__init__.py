"""A sandbox's only ways to the network: a proxy out, and its own ports in."""
