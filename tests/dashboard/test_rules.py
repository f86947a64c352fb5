"""Rules and passkeys in a real browser, with Chromium's virtual authenticator."""

import socket
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, button, follow_login_link, scrolls_sideways
from tests.support.checks import PATIENCE_SECONDS
from tests.support.passkeys import add_rule_at, enrol_at

pytestmark = pytest.mark.slow


def with_authenticator(page):
    session = page.context.new_cdp_session(page)
    session.send("WebAuthn.enable")
    abilities = dict.fromkeys(("hasResidentKey", "hasUserVerification", "isUserVerified"), True)
    options = {"protocol": "ctap2", "transport": "internal", **abilities}
    session.send("WebAuthn.addVirtualAuthenticator", {"options": options})
    return page


def enrol(page, title):
    page.get_by_label("Name of the passkey").fill(title)
    button(page, "Enrol a passkey").click()


def confirm(page):
    button(page, "Confirm with passkey").click()
    page.wait_for_url("**/settings#rules")


def add_rule(page, text):
    page.get_by_label("New rule for default").fill(text)
    button(page, "Add rule").click()


def test_a_rule_is_added_changed_and_removed_with_a_passkey(boss, visitors):
    page = with_authenticator(visitors.log_in(boss.up(), "/settings"))
    onlooker = visitors.log_in(boss, "/settings", viewer=True, viewport=PHONE)
    shown = onlooker.locator(".rule")

    add_rule(page, "Ask <b>first</b>.\nAlways.\U000e0041")
    enrol(page.locator("main:has(> .card)"), "Laptop")
    expect(page.get_by_role("region", name="New")).to_contain_text("<b>first</b>. Always.<U+E0041>")
    confirm(page)
    expect(shown).to_have_text(["Ask <b>first</b>. Always.<U+E0041>"])

    page.get_by_text("Change", exact=True).click()
    page.get_by_label("Text of rule 1").fill("Ask twice.")
    button(page, "Review").click()
    expect(page.get_by_role("region", name="Now")).to_contain_text("Always.")
    confirm(page)
    expect(shown).to_have_text(["Ask twice."])
    assert not scrolls_sideways(onlooker)

    page.evaluate("localStorage.clear()")
    removing = boss.background("rule", "rm", "1", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    follow_login_link(page, removing.stdout.readline().strip())
    expect(page.get_by_role("heading", level=1)).to_have_text("Remove rule 1 in workspace default?")
    confirm(page)
    assert "Removed rule 1" in removing.communicate(timeout=PATIENCE_SECONDS)[1]
    expect(shown).to_have_count(0)


def test_a_rules_text_is_kept_until_it_is_confirmed(boss, visitors):
    visitors.tolerate("status of 400")
    page = with_authenticator(visitors.log_in(boss.up(), "/settings"))
    field = page.get_by_label("New rule for default")

    add_rule(page, "x" * 2001)
    expect(page.get_by_role("alert")).to_contain_text("shorten it")
    page.get_by_role("link", name="Back to the rules").click()
    expect(field).to_have_value("x" * 2001)

    add_rule(page, "Ask first.\nAlways.")
    enrol(page.locator("main:has(> .card)"), "Laptop")
    page.get_by_role("link", name="Cancel").click()
    expect(field).to_have_value("Ask first.\nAlways.")

    button(page, "Add rule").click()
    confirm(page)
    page.get_by_text("Change", exact=True).click()
    expect(field).to_have_value("")


def test_a_passkey_at_localhost_vouches_for_one_at_the_public_name(boss, visitors):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    public = f"http://boss.localhost:{port}"
    boss.configure(f'[server]\npublic_url = "{public}"')
    boss("up", "-d", "--port", 0, "--http-port", port)
    visitors.tolerate(f"To {public}/")
    laptop = with_authenticator(visitors.log_in(boss, "/settings"))
    phone = with_authenticator(visitors.stranger(boss, viewport=PHONE))

    enrol(laptop, "Laptop")
    laptop.get_by_label("Address of the new passkey").select_option(public)
    button(laptop, "Add another").click()
    follow_login_link(phone, laptop.locator(".grant a[href]").get_attribute("href"))
    enrol(phone, "Phone")
    add_rule(phone, "From the phone.")
    confirm(phone)
    assert not scrolls_sideways(phone)
    button(phone.locator(".passkeys li", has_text="Laptop"), "Remove").click()

    expect(laptop.locator(".passkeys .name")).to_have_text(["Phone"])
    expect(laptop.locator(".rule")).to_have_text(["From the phone."])


def test_a_page_does_not_sign_a_change_of_a_rule_that_it_does_not_show(boss, visitors):
    passkey = enrol_at(boss.up())
    add_rule_at(boss, passkey, "Old")
    page = visitors.log_in(boss, "/workspaces/default/rules/confirm?rule=1&remove=1")
    with boss.http() as http:
        change = {"rule": "1", "text": "New"}
        challenge = http.post("/v1/workspaces/default/ruleChallenges", json=change).json()
        change["assertion"] = passkey.sign(challenge["optionsJson"])
        http.patch("/v1/workspaces/default/rules/1", json=change).raise_for_status()

    button(page, "Confirm with passkey").click()

    expect(page.get_by_role("alert")).to_contain_text("has changed since")


def test_at_an_ip_address_the_page_says_why_not_and_links_to_localhost(boss, visitors):
    local = boss.up().endpoints["http"]
    numeric = local.replace("localhost", "127.0.0.1")
    visitors.tolerate(f"To {numeric}/")

    page = visitors.log_in(boss, "/settings", base_url=numeric)

    expect(page.get_by_text("never to an IP address")).to_be_visible()
    expect(page.get_by_role("link", name=local)).to_have_attribute("href", f"{local}/settings")
    expect(button(page, "Enrol a passkey")).to_be_hidden()
