"""The pure rules of what a sandbox shows."""

import random
from pathlib import Path, PurePath

import pytest

from shiftboss.scheduler.v1.sandbox_pb2 import BLOCKED_KIND_READ, BLOCKED_KIND_WRITE, Blocked
from shiftboss_runner.sandbox import (
    blocked_paths,
    mounts,
    task_files,
    tool_settings,
    tools,
    variables,
)
from shiftboss_runner.sandbox.spec import Mount, Spec
from tests.support.repositories import write

DUMMY = "dummy0123456789abcdef"


@pytest.mark.parametrize(
    ("name", "value", "inside"),
    [
        ("LANG", "en_US.UTF-8", "en_US.UTF-8"),
        ("RAILS_ENV", "development", "development"),
        ("CI", "true", "true"),
        ("JAVA_HOME", "/usr/lib/jvm/default", "/usr/lib/jvm/default"),
        ("GIT_AUTHOR_NAME", "A Long Enough Name", "A Long Enough Name"),
        ("PIP_INDEX_URL", f"https://me:{DUMMY}@pkg.test/simple", "https://pkg.test/simple"),
        ("GITHUB_TOKEN", DUMMY, None),
        ("DB_PW", "short", None),
        ("MYSQL_PWD", "short", None),
        ("STRIPE_SK", DUMMY, None),
        ("GOOGLE_SERVICE_ACCOUNT", DUMMY, None),
        ("DATABASE_URL", f"postgres://me:{DUMMY}@db.test/app", None),
        ("SLACK_WEBHOOK", f"https://hooks.test/{DUMMY}", None),
        ("npm_config_//pkg.test/:_authToken", DUMMY, None),
        ("SSH_AUTH_SOCK", "/run/user/1000/agent", None),
        ("DISPLAY", ":0", None),
        ("UV_CACHE_DIR", "/data/cache/uv", None),
    ],
)
def test_only_variables_that_cannot_be_secrets_pass(name, value, inside):
    assert variables.kept({name: value}, given=()).get(name) == inside
    assert variables.kept({name: value}, given=[name]) == {name: value}


@pytest.mark.parametrize(
    ("name", "original", "copy"),
    [
        (
            ".npmrc",
            f"registry=https://pkg.test/\n//pkg.test:8443/:_authToken={DUMMY}\n_auth = {DUMMY}\n"
            f"; was {DUMMY}\nhttps-proxy=http://proxy.test\n@own:registry=https://own.test/\n",
            "registry=https://pkg.test/\n@own:registry=https://own.test/\n",
        ),
        (
            "pip.conf",
            f"[global]\r\nindex-url = https://me:{DUMMY}@pkg.test\r\ncache-dir = /c\r\n",
            "[global]\r\nindex-url = https://pkg.test\r\n",
        ),
        (
            ".yarnrc.yml",
            f"npmScopes:\n  own:\n    npmAuthToken: {DUMMY}\n    npmRegistryServer: own.test\n",
            "npmScopes:\n  own:\n    npmRegistryServer: own.test\n",
        ),
        (".condarc", "proxy_servers:\n  http: proxy.test\nchannels: [a]\n", "channels: [a]\n"),
        ("env", "GOPROXY=https://go.test\nGONOPROXY=a\n", "GOPROXY=https://go.test\nGONOPROXY=a\n"),
        (".npmrc", "@authlab:registry=https://a.test\n", "@authlab:registry=https://a.test\n"),
        (".condarc", f"channels: [https://c.test/t/{DUMMY}/own]", "channels: [https://c.test/own]"),
        (".yarnrc.yml", f"npmScopes:\n  own: {{npmAuthToken: {DUMMY}}}\n", "npmScopes:\n"),
        ("config.toml", '[source.rsproxy]\nregistry = "u"\n', '[source.rsproxy]\nregistry = "u"\n'),
        (
            "config.toml",
            f'registry = {{ url = "u", token = "{DUMMY}" }}\n[env]\nSTRIPE_SK = "{DUMMY}"\n',
            '[registry]\nurl = "u"\n',
        ),
        (".npmrc", "init-author-name=Me\n", "init-author-name=Me\n"),
    ],
)
def test_a_package_managers_settings_lose_their_credentials(name, original, copy):
    assert tool_settings.for_sandbox(name, original) == copy


def test_tools_are_shown_with_their_installations_and_nothing_else(tmp_path):
    home, work = tmp_path / "home", tmp_path / "work"
    names = (
        *(".pyenv/shims/python", "sdk/bin/tool", "sdk/lib/library", "project/bin/run", "bin/own"),
        *(".local/bin/plain", ".local/share/app/bin/app", ".local/share/app/lib/x", ".ssh/key"),
        *("project/lib/code", "project/.git/HEAD", "project/.env", "Downloads/editor"),
        *("code/bin/built", "code/lib/part", "code/app/.git/HEAD"),
        *(".volta/bin/node", ".volta/tools/image"),
        ".npm-global/lib/node_modules/cli/dist/main.js",
    )
    write(home, dict.fromkeys(names, ""))
    (home / ".local/bin/app").symlink_to("../share/app/bin/app")
    (home / "bin/cli").symlink_to(home / names[-1])
    (home / "bin/editor").symlink_to(home / "Downloads/editor")
    (work / "bin").mkdir(parents=True)
    (work / "bin/planted").symlink_to(home / ".ssh/key")
    folders = (".pyenv/shims", "sdk/bin", "project/bin", "bin", ".local/bin", ".volta/bin", ".")
    folders += ("code/bin",)
    path = ":".join(map(str, [*(home / name for name in folders), work / "bin"]))

    found = tools.find({"PATH": path}, "", [], home, [work])

    assert {str(one.relative_to(home)) for one in found} == {
        *(".pyenv", "sdk", "project/bin", "bin", ".local/bin", ".local/share/app"),
        *(".npm-global/lib/node_modules", "project/lib", "Downloads/editor", ".volta"),
        *("code/bin", "code/lib"),
    }


@pytest.mark.parametrize("seed", range(40))
def test_a_hidden_path_shows_only_where_it_is_granted(tmp_path, seed):
    chance = random.Random(seed)
    paths = [tmp_path.joinpath(*chance.choices("ab", k=chance.randint(1, 4))) for _ in range(12)]
    for path in paths:
        path.mkdir(parents=True, exist_ok=True)
    (link := tmp_path / "link").symlink_to(chance.choice(paths))
    shown, granted, hidden = [*paths[:5], link], paths[5:7], set(paths[7:10])

    spec = Spec(mounts.arrange(map(Mount.of, shown), map(Mount.of, granted), hidden), {}, ())

    for path in (*paths, *(link / p.relative_to(tmp_path) for p in paths)):
        real, mount = path.resolve(), spec.mount_at(path)
        nearest = next((p for p in (real, *real.parents) if p in {*granted, *hidden}), None)
        if path.exists() and nearest in hidden - {*granted}:
            assert not (mount and mount.source), path
        elif path == real and nearest in granted:
            assert mount.source / path.relative_to(mount.path) == path


def test_a_link_that_a_task_left_is_never_followed(tmp_path):
    top, outside = tmp_path / "own", tmp_path / "outside"
    write(outside, {"file": "kept"})
    top.mkdir()
    (top / "folder").symlink_to(outside)
    (top / "file").symlink_to(outside / "file")

    task_files.make(top, PurePath("folder/point"), is_folder=True)
    task_files.write_if_older(top, PurePath("file"), b"new", 0)

    assert [path.read_text() for path in outside.iterdir()] == ["kept"]
    assert (top / "folder/point").is_dir()
    assert (top / "file").read_text() == "new"


@pytest.mark.parametrize(
    ("line", "kind", "target"),
    [
        ("cat: {}/hidden/file: No such file or directory", BLOCKED_KIND_READ, "hidden/file"),
        ("[Errno 2] No such file or directory: '{}/hidden/a b'", BLOCKED_KIND_READ, "hidden/a b"),
        (
            "Cannot connect to unix://{}/hidden/file.",
            BLOCKED_KIND_READ,
            "hidden/file",
        ),
        ("touch: cannot touch '{}/shown/new': Read-only file system", BLOCKED_KIND_WRITE, "shown"),
        ("cat: {}/hidden/none: No such file or directory", None, ""),
        ("{}/shown/file: module not found", None, ""),
        ("read {}/hidden/file", None, ""),
    ],
)
def test_errors_tell_which_path_was_blocked(tmp_path, line, kind, target):
    write(tmp_path, {"hidden/file": "", "hidden/a b": "", "shown/file": ""})
    spec = Spec([Mount.of(tmp_path / "shown")], {}, ())

    found = list(blocked_paths.find(line.format(tmp_path), spec))

    assert found == ([Blocked(kind=kind, target=str(Path(tmp_path, target)))] if kind else [])
