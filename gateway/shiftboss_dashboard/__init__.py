"""The web dashboard, which is an ordinary client of the gRPC API."""
