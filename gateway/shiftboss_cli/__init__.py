"""The `shiftboss` command, and the only package that assembles services into processes."""

import os

# The environment that tasks and child processes inherit, copied before the variables below are set.
USER_ENVIRONMENT = dict(os.environ)

# gRPC reads these when it is imported. Its own log lines would be mixed into our output, and its
# fork handlers are for programs that fork without exec, which this one never does.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
# gRPC's own resolver cannot resolve names like mini.local, or the names of some VPNs.
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")
