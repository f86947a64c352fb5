"""The home folder, which holds everything that one Shiftboss stores."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

# Either variable gives the CLI a token to use instead of the home's.
TOKEN_VARIABLES = ("SHIFTBOSS_TOKEN_FILE", "SHIFTBOSS_TOKEN")
FORGE_TOKENS = "forge-tokens.json"
WORK_FOLDER = "work"  # The directory of each sandboxed task that names none.
UNSAVED = "unsaved"  # What sandboxed agents could not save in their own folders, by task.


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def locate(cls) -> "Home":
        if chosen := os.environ.get("SHIFTBOSS_HOME"):
            return cls(Path(chosen).expanduser().absolute())
        import platformdirs

        return cls(platformdirs.user_data_path("shiftboss"))

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def token(self) -> Path:
        return self.path / "token"

    @property
    def signing_key(self) -> Path:
        return self.path / "signing.key"

    @property
    def authority_key(self) -> Path:
        return self.path / "authority.key"

    @property
    def authority_certificate(self) -> Path:
        return self.path / "authority.crt"

    @property
    def membership(self) -> Path:
        """The runner's credential, on a machine that has joined a server."""
        return self.path / "machine.json"

    @property
    def login(self) -> Path:
        """The CLI's credential for a server on another machine."""
        return self.path / "login.json"

    @property
    def forge_tokens(self) -> Path:
        return self.path / FORGE_TOKENS

    @property
    def endpoints(self) -> Path:
        return self.path / "endpoints.json"

    def database(self, service: str) -> Path:
        return self.path / f"{service}.db"

    def folder(self, name: str) -> Path:
        """Return a subfolder, made if it is missing."""
        folder = self.path / name
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    def create(self) -> None:
        """Make the home if it is missing, and keep other users out of it."""
        self.path.mkdir(parents=True, exist_ok=True)
        self.path.chmod(0o700)


def write_private(path: Path, content: bytes, *, replace: bool = True) -> None:
    """Atomically write a file that only its owner can read.

    Without `replace` the first of several writers wins, and the rest change nothing.
    """
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        if replace:
            Path(draft).replace(path)
        else:
            os.link(draft, path)
    except FileExistsError:
        pass
    except OSError as error:
        # The error of a failed write has no file name.
        error.filename = error.filename or str(path)
        raise
    finally:
        Path(draft).unlink(missing_ok=True)
