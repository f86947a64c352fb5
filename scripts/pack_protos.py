"""Usage: pack_protos.py ZIP     Packs the public .proto files, for `shiftboss protos`."""

import sys
import zipfile
from pathlib import Path

PROTOS = Path("protos")

# With no times and no compression, the same files always give the same bytes.
with zipfile.ZipFile(sys.argv[1], "w") as archive:
    for path in sorted(PROTOS.glob("shiftboss/*/v1/*.proto")):
        archive.writestr(zipfile.ZipInfo(str(path.relative_to(PROTOS))), path.read_bytes())
