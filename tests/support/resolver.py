"""Usage: resolver.py FILE LINE. Resolves a file's conflicts for a task that added that line.

It keeps the other side and its own line, and none of the lines that its side merely inherited.
"""

import re
import shlex
import sys
from pathlib import Path

_CONFLICT = re.compile(r"^<{7}.*?\n(.*?)(?:^\|{7}.*?)?^={7}\n(.*?)^>{7}.*?\n", re.M | re.S)


def command(file, line):
    return shlex.join([sys.executable, "-I", "-S", __file__, file, line])


def _resolved(text, own):
    def sides(conflict):
        return "".join(own if own in side else side for side in conflict.groups())

    return _CONFLICT.sub(sides, text)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(_resolved(path.read_text(), f"{sys.argv[2]}\n"))
