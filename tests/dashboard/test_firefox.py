"""The main workflow, in Firefox."""

import pytest

from tests.dashboard.crew import Crew
from tests.support.firefox import firefox

pytestmark = pytest.mark.slow


@pytest.fixture
def page(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox")) as page:
        yield page


def button(name):
    return f"//button[normalize-space() = '{name}' and not(@data-settling)]"


def test_a_task_goes_from_the_form_through_an_approval_to_its_merge(page, boss, repository):
    Crew(boss).up()
    page.open(boss("open", "--no-browser").stdout.strip())
    page.see("//strong[. = 'No tasks yet']")
    page.click("//option[. = 'scripted']")
    page.type("//*[@name = 'prompt']", "ask printf mended > notes.txt\nsay Looked **closely**")
    page.type("//*[@name = 'directory']", str(repository))
    page.click(button("Queue task"))

    page.click("//*[@id = 'needs-you']//li[pre = 'printf mended > notes.txt']//a")
    page.see("//*[@id = 'timeline']")
    page.click(button("Approve"))
    page.see("//*[@id = 'timeline']//strong[. = 'closely']")
    page.see("//*[@id = 'task-head']/*[. = 'Succeeded']")

    page.click("//nav/a[starts-with(., 'Diff')]")
    page.see("//*[@data-line and . = '+mended']")
    page.click("//button[@id = 'to-merge' and not(@data-settling)]")
    page.click(f"//dialog[@open]{button('Merge')}")

    page.see("//*[@id = 'landed']//a[. = '#1']")
    assert (repository / "notes.txt").read_text() == "mended"
