"""The version of the protocol between a runner and its server."""

# Increase this with any change to the internal protos that an older peer would misinterpret.
REVISION = 1
