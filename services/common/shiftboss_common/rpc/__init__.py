"""gRPC servers and clients, and what happens around every call."""
