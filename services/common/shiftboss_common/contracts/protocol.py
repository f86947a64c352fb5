"""What a runner and its server must agree on."""

# Raise it with any change of the internal contracts that the other side would get wrong.
REVISION = 1
