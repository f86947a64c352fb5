"""A browser that was logged in before a restore."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.support.instance import free_ports

pytestmark = pytest.mark.slow


def test_a_device_is_told_why_it_is_refused_and_works_after_the_release(boss, visitors, tmp_path):
    visitors.tolerate("status of 401")
    port, http_port = free_ports(2)
    boss.configure(f"[server]\nport = {port}\nhttp_port = {http_port}")
    boss("up", "-d")
    id = boss.shell("echo heron")
    page = visitors.log_in(boss)
    page.goto("about:blank")
    boss("down", "--force")
    boss("backup", tmp_path / "backup.tar.gz")
    shutil.rmtree(boss.home)
    boss("restore", tmp_path / "backup.tar.gz")
    boss("up", "-d")

    page.goto(f"/tasks/{id}")
    expect(page.locator("body")).to_contain_text("restored from a backup")
    expect(page.locator("body")).not_to_contain_text("heron")

    [device] = boss.json("token", "list")["tokens"]
    assert device["id"] in boss("resume", "--all").stderr
    page.goto(f"/tasks/{id}")
    expect(page.locator("body")).to_contain_text("heron")
