"""What reaches an agent, against what Chromium shows of a real Gitea's rendering."""

import itertools
import re
from collections import Counter

import pytest

from shiftboss_scheduler.forges.visible_text import visible_text
from tests.forges.test_visible_text import UNENDING, documents
from tests.support.browser import chromium

pytestmark = pytest.mark.slow
_OUR_MARKS = re.compile(r"\[(left out|image|quote|end of quote)\]")
_SHOWN = """markups => markups.map(markup => {
    document.body.innerHTML = markup;
    return document.body.innerText;
})"""


def words(text):
    return Counter(re.findall(r"[^\W_]+", text))


def test_each_word_that_is_passed_on_shows_on_the_page(gitea_site):
    """Gitea's scripts draw formulas and diagrams, so here those show as their source."""
    sources = [*itertools.chain(*map(documents, range(4))), *(f"shown\n\n{u}" for u in UNENDING)]
    markups = []
    for source in sources:
        answer = gitea_site.request("POST", "/markdown", {"Text": source, "Mode": "comment"})
        markups.append(answer.raise_for_status().text)
    with chromium() as browser:
        pages = browser.new_page().evaluate(_SHOWN, markups)

    passed = [words(_OUR_MARKS.sub(" ", visible_text(source))) for source in sources]
    unseen = {
        source: missing
        for source, ours, page in zip(sources, passed, pages, strict=True)
        if (missing := ours - words(page))
    }
    assert not unseen, min(unseen.items(), key=lambda item: len(item[0]))
    assert sum(map(Counter.total, passed)) > len(sources)
