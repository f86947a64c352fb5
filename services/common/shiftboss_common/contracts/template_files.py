"""Reads a folder of templates: the home's on the server, or a project's on its runner."""

import os
import re
from pathlib import Path

from shiftboss.internal.runner.v1.runner_pb2 import TemplateFile
from shiftboss_common.text.plain import encodable
from shiftboss_common.text.units import KIB, MIB, format_size

HOME_FOLDER = "templates"
PROJECT_FOLDER = ".shiftboss/templates"
_FILE_NAME = re.compile(r"(\w[\w.-]{0,63})\.md", re.IGNORECASE)
_MAX_FILES = 100
_MAX_BYTES = 64 * KIB
_MAX_TOTAL_BYTES = MIB  # Both folders' templates must fit in one message.


def read_folder(folder: Path, *, follow_links: bool) -> list[TemplateFile]:
    """Return a folder's templates. Unless `follow_links`, `folder` must be a resolved path."""
    try:
        names = sorted(path.name for path in folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    files: list[TemplateFile] = []
    room = _MAX_TOTAL_BYTES
    for name in filter(None, map(_FILE_NAME.fullmatch, names)):
        if name[1].lower() == "readme":
            continue
        path = folder / name[0]
        files.append(file := TemplateFile(name=name[1], path=encodable(str(path))))
        if len(files) > _MAX_FILES or room < 0:
            file.problem = f"a folder holds {_MAX_FILES} templates, of 1 MiB together; remove some."
            break
        if not follow_links and os.path.realpath(path) != str(path):
            # It could lead to any of the user's files, which would then become a prompt.
            file.problem = "it is behind a symbolic link; put the file itself there."
        else:
            _read(path, file)
            room -= len(file.content)
    return files


def _read(path: Path, file: TemplateFile) -> None:
    try:
        if not path.is_file():  # Opening a pipe would block.
            file.problem = "it is not a file; remove it."
            return
        with path.open("rb") as opened:
            content = opened.read(_MAX_BYTES + 1)
    except OSError as error:
        file.problem = f"it cannot be read ({error.strerror}); check its permissions."
        return
    if len(content) > _MAX_BYTES:
        file.problem = f"it is over {format_size(_MAX_BYTES)}; move the long parts to other files."
    else:
        file.content = content
