"""Pictures and files in a conversation."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.test_accessibility import VIOLATIONS, violations
from tests.support.artifacts import image, png, resource, returns, says
from tests.support.browser import PHONE, button, scrolls_sideways
from tests.support.real_agents import require_tool

pytestmark = pytest.mark.slow

PAGE = "<script>alert('ran')</script>"
SVG = f'<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)">{PAGE}</svg>'


def test_pictures_are_shown_and_all_else_is_only_downloaded(crew, visitors, tmp_path):
    go = tmp_path / "go"
    id = crew.queue(
        says(resource(f"{'long' * 40}<img src=x>.html", "text/html", PAGE)),
        says(image(SVG.encode(), "image/svg+xml")),
        says(image(SVG.encode(), "image/png")),
        says({"type": "resource_link", "name": "Elsewhere", "uri": "http://localhost/a.png"}),
        f"wait {go}",
        returns(image(png(size=(1400, 900)))),
    )
    page = visitors.log_in(crew.boss, f"/tasks/{id}", viewer=True)
    files = page.locator(".artifact")
    expect(files.nth(2)).to_contain_text("not a picture that the browser can show")
    expect(files.nth(3)).to_contain_text("only its name was recorded")
    go.touch()

    picture = page.locator(".picture img")
    expect(picture).to_have_js_property("naturalWidth", 1400)
    expect(picture).to_be_in_viewport(ratio=1)
    picture.click()
    enlarged = page.get_by_role("dialog").get_by_role("img")
    assert enlarged.bounding_box()["width"] > 1200
    page.evaluate(require_tool("axe").read_text())
    assert page.evaluate(VIOLATIONS) == []
    page.keyboard.press("Escape")
    expect(page.locator(".picture button")).to_be_focused()
    for index, (ending, content) in enumerate([("_img_src_x_.html", PAGE), ("-image.svg", SVG)]):
        with page.expect_download() as started:
            files.nth(index).get_by_role("button").click()
        assert started.value.suggested_filename.endswith(ending)
        assert started.value.path().read_text() == content

    page.keyboard.press("Control+f")
    page.keyboard.type("image")
    expect(files.last.locator("mark")).to_be_visible()
    expect(picture).to_have_js_property("naturalWidth", 1400)
    page.set_viewport_size(PHONE)
    assert not scrolls_sideways(page)
    assert picture.bounding_box()["width"] < PHONE["width"]
    picture.click()
    assert enlarged.bounding_box()["width"] > 2 * PHONE["width"]
    button(page, "Close").click()
    assert violations(page, f"/tasks/{id}") == []


def test_a_picture_that_could_not_be_fetched_can_be_tried_again(crew, visitors):
    id = crew.queue(says(image(png())))
    visitors.tolerate("ERR_FAILED")
    page = visitors.log_in(crew.boss)
    page.route("**/content", lambda route: route.abort(), times=1)
    page.goto(f"/tasks/{id}")

    button(page.locator(".picture"), "Try again").click()

    expect(page.locator(".picture img")).to_have_js_property("naturalWidth", 64)
