"""No allowance shows Shiftboss's own tokens to a task, and none is suggested for them."""

import pytest

from tests.support.repositories import make_repository

TOKEN = "dummy0123456789abcdef"


@pytest.mark.slow
def test_a_task_can_neither_read_the_tokens_nor_ask_for_them(sandboxing_boss, tmp_path):
    boss, folder = sandboxing_boss, tmp_path / "shared"
    folder.mkdir()
    (token_file := folder / "forge.token").write_text(TOKEN)
    (plain := folder / "plain").write_text("not secret")
    boss.configure(f'[forges.work]\nurl = "http://127.0.0.1:1"\ntoken_file = "{token_file}"\n')
    make_repository(boss.work)
    boss.up()
    owners = boss.home / "token"

    def read():
        id = boss.shell(f"cat {owners} {token_file} {plain}; false", "--sandbox")
        boss("wait", id, status=1)
        return boss("show", id).stdout + boss("logs", id).stdout

    offers = [line for line in read().splitlines() if "project allow" in line]
    assert offers and all(str(plain) in line and ".token" not in line for line in offers)
    assert str(owners) not in "".join(offers)

    boss("project", "allow", "--read", folder, "--read", boss.home.parent)
    seen = read()
    assert "not secret" in seen
    assert TOKEN not in seen and owners.read_text().strip() not in seen

    for path in (owners, token_file):
        boss("project", "allow", "--read", path)
        assert "project disallow --read" in read()
        boss("project", "disallow", "--read", path)
