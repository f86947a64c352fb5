"""What of a forge's Markdown reaches an agent."""

import random
import re

import pytest

from shiftboss_common.errors import InvalidArgument
from shiftboss_scheduler.forges import markers
from shiftboss_scheduler.forges.visible_text import MAX_CHARACTERS, visible_text

TAGGED = "".join(chr(0xE0000 + ord(letter)) for letter in "hidden")
# Each is a block of its own, in which {h} is hidden and {v} shows.
HIDING = [
    "<!-- {h} -->",
    "<!--\n\n{h}\n\n-->",
    "{v} <!-- {h} --> {v}",
    "{v} <!-- a -- > {h} -->",
    "{v} <!-- {h} --->",
    "<!-- a -- > {h} -->",
    "[//]: # ({h})",
    '[{h}]: https://example.com/{h} "{h}"',
    '[{v}](https://example.com/{h} "{h}")',
    "[{v}](javascript:{h})",
    "[](https://example.com/{h})",
    '![{h}](https://example.com/{h}.png "{h}")',
    '<img alt="a > {h}" src="{h}">',
    "<a title='{h}' href={h}>{v}</a>",
    "<details><summary>{v}</summary>\n\n{h}\n\n```\n{h}\n```\n\n</details>",
    "<details><details><summary>{h}</summary></details>{h}</details>",
    "<details><summary>{v}</summary><summary>{h}</summary></details>",
    '<DETAILS title="open">{h}</DETAILS>',
    "<details><table><tr><td></details>{h}</td></tr></table></details>",
    "<details open>{v}</details>",
    "<div hidden><div></div>{h}</div>",
    "<span hidden><span></span>{h}</span>",
    '<span style="color: white">{h}</span> {v}',
    "<script>{h}</script>",
    "<video>{h}</video>",
    "<ruby>{v}<rp>{h}</rp></ruby>",
    "<sub><sub><sub>{h}</sub></sub></sub>",
    "<?php {h} > {h} ?>",
    "<![CDATA[ > {h} ]]>",
    "<!DOCTYPE {h}>",
    "<{h}> {v}",
    "```python {h}\n{v}\n```",
    "```mermaid\n%% {h}\n```",
    "{v} $\\phantom{{{h}}}$ {v}",
    "$$\nx % {h}\n$$",
    "$$\n\\phantom{{{h}}} \\$\n$$",
    "{v} $\\$ \\phantom{{{h}}} \\$1$ {v}",
    "{v} \\(\\phantom{{{h}}}\\) {v}",
    "\\[\nx % {h}\n\\]",
    "$[](\\phantom{{) {h} [](}})$",
    "<details \u00a0open><summary>{v}</summary>{h}</details>",
    "<details a=b\u2003open><summary><b>{v}</b></summary>{h}</details>",
    "| {v} |\n| :-: |\n| {v} | {h} |",
    "{v}\u200b\u202e\u2066\ufe0f\u00ad\u3164&#x200b;&#xE0041;" + TAGGED,
]
TOO_DEEP = [
    f"shown\n\n{rest}"
    for rest in (
        "<b>" * 600,
        ">" * 600,
        "- " * 600 + "a",
        "<b><!-- </b> -->" * 600,
        "<![CDATA[>" + "<b>" * 600,
    )
]
SHOWING = ["{v}", "# {v}", "- {v}\n- *{v}*", "> {v}", "`<!-- {v} -->`", "```\n<!-- {v} -->\n```"]


def documents(seed):
    """Yield mixes of the forms. Each word that shows is unique."""
    chance = random.Random(seed)
    for _ in range(100):
        blocks = []
        for form in chance.choices(HIDING + SHOWING, k=chance.randint(1, 8)):
            block = form.format(h="hidden", v=f"shown{chance.randrange(10**6)}x")
            if chance.random() < 0.2:
                block = "\n".join(f"> {line}" for line in block.split("\n"))
            blocks.append(block)
        yield "\n\n".join(blocks).replace("\n", chance.choice(["\n", "\r\n"]))


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_markup_gives_exactly_the_words_that_show(seed):
    for source in documents(seed):
        text = visible_text(source)

        assert "hidden" not in text and text.isascii(), source
        assert re.findall(r"shown\d+x", text) == re.findall(r"shown\d+x", source), source


UNENDING = [
    "<!-- never closed\n\nhidden",
    "<details>\n\nhidden",
    "<details/>\n\nhidden",
    '<div title="\n\nhidden',
    "- <details>\n\nhidden",
    '<script><a title="</script><!--"></a></script>hidden-->',
    "<title><!-- </title> hidden -->",
    "[^note]: hidden words\n\n    hidden",
    "[^note]: hidden\n\n    hidden",
    "text\n[^note]: hidden words",
    "<details><summary><p>Log</summary>hidden</details>",
    "<details><summary>\n\n- Log</summary>hidden",
    "<details><summary><button><summary><button></summary>hidden",
    "$$\n\n\\$ \\phantom{hidden}\n\n$$",
    "\\[\n\nx % hidden",
]


@pytest.mark.parametrize("rest", UNENDING)
def test_what_has_no_certain_end_hides_the_rest(rest):
    text = visible_text(f"shown\n\n{rest}")

    assert text.startswith("shown") and "hidden" not in text


def test_a_suggestion_says_what_it_is():
    assert visible_text("```suggestion\nb = 2\n```") == (
        "Suggested replacement for these lines:\n\n```\nb = 2\n```"
    )
    assert visible_text("```suggestion\n```").startswith("Suggested deletion of these lines.")
    assert visible_text("```suggestion hidden\na\n```") == "```\na\n```"


def test_front_matter_is_left_out():
    assert visible_text("---\nnote: hidden\n---\nshown") == "shown"


def test_an_ordinary_issue_keeps_its_shape():
    source = (
        '## Steps\n\n1. Run `echo "$a\\n$b"` on <path>, for $5 or 10% of $50\n2. See'
        " https://example.com/a?b=1&c=2\n\n```python\nif a < b:\n\n\n    print('é 日本')\n```\n\n"
        "| a | b |\n| - | - |\n| 1 | ~~2~~ |\n\n> It broke.\n\n![shot](x.png)"
    )

    assert visible_text(source) == (
        '## Steps\n- Run `echo "$a\\n$b"` on , for $5 or 10% of $50\n- See'
        " https://example.com/a?b=1&c=2\n\n```\nif a < b:\n\n\n    print('é 日本')\n```\n"
        "| a | b |\n| 1 | ~~2~~ |\n\n[quote]\n\nIt broke.\n\n[end of quote]\n\n[image]"
    )


@pytest.mark.parametrize(
    "source", ["a" * (MAX_CHARACTERS + 1), "[" * 2001, "|" * 200 + "\n" * 200, *TOO_DEEP], ids=len
)
def test_a_text_past_the_limits_is_refused_and_not_cut(source):
    with pytest.raises(InvalidArgument):
        visible_text(source)


def test_only_the_markers_that_end_a_comment_count():
    ours = markers.marked("Queued.", "a:1", "b:2")
    quoted = "\n".join(f"> {line}" for line in ours.split("\n"))

    assert markers.keys_in(ours.replace("\n", "\r\n") + "\r\n") == ["a:1", "b:2"]
    assert markers.keys_in(quoted) == markers.keys_in(f"{ours}\nMy own words.") == []
