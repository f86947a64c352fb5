"""A small tmpfs that only a test's own processes see, so that it can be filled without harm."""

import contextlib
import errno
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from tests.support.checks import require, require_program
from tests.support.instance import PROGRAM, Instance

MIB = 1024 * 1024
_FILES = 4096


class SmallDisk:
    """A tmpfs mounted over `folder` for commands run through `launcher`.

    Other processes reach it at `outside`.
    """

    def __init__(self, folder, size_bytes=64 * MIB):
        require(os.geteuid() == 0, "root, to mount a disk")
        folder.mkdir(parents=True, exist_ok=True)
        script = 'mount -t tmpfs -o "$1" tmpfs "$0" && echo && exec cat'
        options = f"size={size_bytes},nr_inodes={_FILES},mode=700"
        self._holder = subprocess.Popen(
            [require_program("unshare"), "--mount", "sh", "-c", script, folder, options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline(), "the disk could not be mounted"
        # Entering a mount namespace loses the working directory.
        enter = [require_program("nsenter"), f"--target={self._holder.pid}", "--mount"]
        back = shlex.join([*enter, "/bin/sh", "-c", 'cd "$0" && exec "$@"'])
        self.launcher = ["/bin/sh", "-c", f'exec {back} "$PWD" "$@"', "enter"]
        self.outside = Path(f"/proc/{self._holder.pid}/root{folder.absolute()}")
        self._filling = self.outside / "filling"
        self._filling.mkdir()

    def fill(self, *, files=False):
        """Take all the space that is left, also what came free since the last call.

        A full tmpfs still takes empty files and folders, which other file systems may not.
        With `files` it takes none.
        """
        status = os.statvfs(self._filling)  # Fails once the disk has gone.
        assert status.f_files == _FILES, "this is not the small disk"
        with _until_full(), (self._filling / "space").open("ab", buffering=0) as file:
            while True:
                file.write(bytes(MIB))
        with _until_full():
            while files:
                os.close(tempfile.mkstemp(dir=self._filling)[0])

    def free(self):
        for path in self._filling.iterdir():
            path.unlink()

    def close(self):
        """Release the disk. It is unmounted when the last process that sees it exits."""
        self._holder.communicate()


class InstanceOnSmallDisk(Instance):
    """An instance whose home is on `disk`. Its work folder is not, so tasks can still write."""

    def __init__(self, folder, size_bytes=64 * MIB, program=PROGRAM):
        super().__init__(folder, program)
        self.disk = SmallDisk(folder / "disk", size_bytes)
        self.home.joinpath("config.toml").unlink()
        self.home.rmdir()
        self.home = self.disk.outside / "shiftboss"
        self.home.mkdir()
        self.environment["SHIFTBOSS_HOME"] = str(folder / "disk" / "shiftboss")
        self.launch_through(self.disk.launcher)
        self.configure()

    def close(self):
        """Close the instance, and keep its logs in `last_logs`, since the home is discarded."""
        try:
            self.disk.free()
            super().close()
            self.last_logs = self.logs()
        finally:
            self.disk.close()


@contextlib.contextmanager
def _until_full():
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
