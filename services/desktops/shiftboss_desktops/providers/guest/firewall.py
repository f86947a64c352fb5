"""Cuts a sandboxed task's container off from the network, but for its published ports.

The engine cannot do this: a container without a network can publish no port, and install no
package. The rules are in the container's own network namespace, where only root can change them.
"""

import os
import subprocess
import sys

from . import layout

# No connection can be opened without a bare SYN, so the two ports can only answer. Unlike rules
# that track connections, these also end those that were opened while packages were installed.
# 127.0.0.11 is Docker's resolver, which would pass a name on to the outside.
_RULES = f"""
table inet shiftboss {{
  chain output {{
    type filter hook output priority raw; policy drop;
    ip daddr 127.0.0.11 drop
    oif lo accept
    tcp sport {{ {layout.CONTAINER_VNC_PORT}, {layout.CONTAINER_X_PORT} }} \
      tcp flags & (syn | ack) != syn accept
    meta l4proto tcp reject with tcp reset
  }}
}}
"""


def close_network() -> None:
    """Apply the rules, or exit."""
    try:
        subprocess.run(["/usr/sbin/nft", "--file", "-"], input=_RULES, text=True, check=True)
    except FileNotFoundError:
        sys.exit("A sandboxed task's desktop needs /usr/sbin/nft. Add nftables to the image.")
    except subprocess.CalledProcessError:
        sys.exit(
            "A sandboxed task's desktop needs a firewall, which could not be set up.\n"
            "Load the module nf_tables on the engine's machine, or run the task with --no-sandbox."
        )
    # The engine's client sets these, and a proxy's address may hold a password.
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
