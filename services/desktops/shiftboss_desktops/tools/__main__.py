"""Usage: python -m shiftboss_desktops.tools FILE FOLDER

FILE holds a Desktop in protobuf's binary form, with its VNC port and password. A copy of each
screenshot is written to FOLDER.
"""

import sys
from pathlib import Path

from google.protobuf.message import DecodeError

from shiftboss.desktops.v1.desktops_pb2 import Desktop
from shiftboss_desktops.tools.server import build_server


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        desktop = Desktop.FromString(Path(sys.argv[1]).read_bytes())
    except (OSError, DecodeError) as error:
        sys.exit(f"Cannot read which desktop to work on ({error}); its run may have ended.")
    build_server(desktop.vnc_port, desktop.vnc_password, Path(sys.argv[2])).run()


if __name__ == "__main__":
    main()
