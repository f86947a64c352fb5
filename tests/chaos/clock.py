"""A settable wall clock that only the home's processes see."""

import struct
import subprocess
from pathlib import Path


class ShiftedClock:
    def __init__(self, folder):
        library, self._file = folder / "shifted_clock.so", folder / "clock"
        source = Path(__file__).with_name("shifted_clock.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-O1", "-o", library, source, "-ldl"], check=True)
        self._file.touch()
        self.environment = {"LD_PRELOAD": str(library), "CHAOS_CLOCK": str(self._file)}
        self.shift_seconds = 0
        self.jump(0)

    def jump(self, seconds):
        self.shift_seconds += seconds
        with self._file.open("r+b") as file:  # In place, since the processes have it mapped.
            file.write(struct.pack("q", self.shift_seconds))
