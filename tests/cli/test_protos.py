"""`shiftboss protos` writes files that protoc takes by themselves."""

from importlib import resources

import pytest
from click.testing import CliRunner
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

from shiftboss_cli.main import cli


def public(files):
    return {
        file.name: file
        for file in files
        if file.name.startswith("shiftboss/") and "/internal/" not in file.name
    }


def test_the_files_compile_alone_into_the_servers_public_contracts(tmp_path):
    folder, compiled = tmp_path / "my protos", tmp_path / "set"
    done = CliRunner().invoke(cli, ["protos", str(folder), "--go-prefix", "example.com/app/gen"])
    assert done.exit_code == 0, done.output

    includes = [f"-I{folder}", f"-I{resources.files('grpc_tools') / '_proto'}"]
    files = map(str, folder.rglob("*.proto"))
    assert protoc.main(["", *includes, "--include_source_info", f"-o{compiled}", *files]) == 0

    written = public(FileDescriptorSet.FromString(compiled.read_bytes()).file)
    served = resources.files("shiftboss").joinpath("descriptors.binpb").read_bytes()
    options = written["shiftboss/chat/v1/chat.proto"].options
    assert options.go_package == "example.com/app/gen/shiftboss/chat/v1;chatv1"
    assert (options.java_package, options.php_namespace) == (
        "shiftboss.chat.v1",
        r"Shiftboss\Chat\V1",
    )
    assert not (folder / "shiftboss" / "internal").exists()
    assert written.keys() == public(FileDescriptorSet.FromString(served).file).keys()
    for name, own in public(FileDescriptorSet.FromString(served).file).items():
        assert contract(written[name]) == contract(own)


def contract(file):
    comments = [at.leading_comments for at in file.source_code_info.location if at.leading_comments]
    return [*file.message_type], [*file.enum_type], [*file.service], comments


@pytest.mark.parametrize("prefix", ['a"; option', "/absolute", "a//b", "a b", "../up"])
def test_a_prefix_that_is_no_import_path_is_refused(tmp_path, prefix):
    done = CliRunner().invoke(cli, ["protos", str(tmp_path / "out"), "--go-prefix", prefix])

    assert done.exit_code == 2
    assert "it is no import path" in done.output
    assert not (tmp_path / "out").exists()
