"""Imitates on Linux the process information that macOS provides, and what it withholds."""

import ctypes
import os
import sys
from pathlib import Path

import psutil

_HIDES_ITS_ENVIRONMENT = ("sh", "bash", "sleep")
_environ, _library = psutil.Process.environ, ctypes.CDLL


class _BsdInfo(ctypes.Structure):
    """`struct proc_bsdinfo` of XNU's bsd/sys/proc_info.h."""

    _fields_ = (
        ("flags_to_rfu_1", ctypes.c_uint32 * 12),
        ("comm", ctypes.c_char * 16),
        ("name", ctypes.c_char * 32),
        ("nfiles_to_nice", ctypes.c_uint32 * 6),
        ("start_tvsec", ctypes.c_uint64),
        ("start_tvusec", ctypes.c_uint64),
    )


class LibSystem:
    """A fake libSystem that returns Linux's figures, so it agrees with unpatched processes."""

    def sysctlbyname(self, name, value, size, new_value, new_size):
        if name != b"kern.bootsessionuuid":
            return -1
        value.value = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()
        return 0

    def proc_pidinfo(self, pid, flavor, argument, buffer, size):
        try:
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            return 0
        if fields[0] == b"Z" or flavor != 3 or size < ctypes.sizeof(_BsdInfo):
            return 0
        info = _BsdInfo.from_buffer(buffer)
        microseconds = int(fields[19]) * 10**6 // os.sysconf("SC_CLK_TCK")
        info.start_tvsec, info.start_tvusec = divmod(microseconds, 10**6)
        return ctypes.sizeof(info)


def library(name, **options):
    return LibSystem() if name is None else _library(name, **options)


def environ(process):
    if process.name() == "cat":
        raise SystemError("<built-in function proc_environ> returned a result with an exception")
    return {} if process.name() in _HIDES_ITS_ENVIRONMENT else _environ(process)


def imitate_in_keepers(monkeypatch, folder):
    """Apply the imitation to this process's psutil, and to keepers of runners started later."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(
        f"import runpy\nrunpy.run_path({__file__!r}, run_name='sitecustomize')\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setattr(psutil.Process, "environ", environ)


if __name__ == "sitecustomize" and "shiftboss_runner.keeper" in sys.orig_argv:
    sys.platform, ctypes.CDLL, psutil.Process.environ = "darwin", library, environ
