"""The public contracts as .proto files, with what code generators need."""

import re
import zipfile
from importlib import resources
from pathlib import PurePosixPath

_PACKAGE = re.compile(r"^package [\w.]+;\n", re.MULTILINE)
_GOOGLE_API_IMPORT = re.compile(r'^import "(google/api/\w+\.proto)";', re.MULTILINE)


def proto_files(go_prefix: str) -> dict[str, str]:
    """Return each file's text by its path. protoc brings those under google/protobuf itself."""
    with (
        resources.files("shiftboss").joinpath("protos.zip").open("rb") as packed,
        zipfile.ZipFile(packed) as archive,
    ):
        files = {
            name: _with_options(archive.read(name).decode(), PurePosixPath(name), go_prefix)
            for name in archive.namelist()
        }
    unread = list(files.values())
    while unread:
        for name in set(_GOOGLE_API_IMPORT.findall(unread.pop())) - files.keys():
            source = resources.files("google.api").joinpath(PurePosixPath(name).name)
            files[name] = source.read_text("utf-8")
            unread.append(files[name])
    return files


def _with_options(text: str, path: PurePosixPath, go_prefix: str) -> str:
    """The source files have no options, which would rename what their users have generated."""
    parts = path.parent.parts
    titles = [part.title() for part in parts]
    names = {
        "csharp_namespace": ".".join(titles),
        "go_package": f"{PurePosixPath(go_prefix, path.parent)};{''.join(parts[1:])}",
        "java_outer_classname": f"{path.stem.title().replace('_', '')}Proto",
        "java_package": ".".join(parts),
        "php_namespace": r"\\".join(titles),
        "ruby_package": "::".join(titles),
    }
    options = [f'option {name} = "{value}";' for name, value in names.items()]
    block = "\n".join(sorted([*options, "option java_multiple_files = true;"]))
    return _PACKAGE.sub(lambda package: f"{package[0]}\n{block}\n", text, count=1)
