"""Untrusted text is escaped, and its highlights are the matches that search counts."""

import random
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftboss.chat.v1.item_pb2 import APPROVAL_STATE_ANSWERED, Item
from shiftboss_common.git.diff_parser import parse_files
from shiftboss_common.text.plain import fold
from shiftboss_dashboard import formatting
from shiftboss_dashboard.rendering import code, diffs, items, markdown
from tests.chat.harness import Chat, put

PIECES = [
    *("<script>", "</div>", "<img src=x onerror=a>", '" onclick="a', "<mark>", "&lt;", "&", "<!--"),
    *(
        "[ab](javascript:a)",
        "[ab](JaVa&#115;cript:a)",
        "![ab](http://a.example/ab)",
        "[a](/logout)",
    ),
    *(
        "<http://a.example>",
        "[r]: data:text/html,a\n",
        "[r]",
        "**",
        "*",
        "`",
        "\\",
        "# ",
        "- ",
        "> ",
    ),
    *("\n```python\n", "\n```\n", "\n|a|b|\n|-:|-|\n", "\n@@ -1 +1 @@\n", "\n+", "\n-", "\r\n"),
    *("a", "b", "ab", "AB", " ", "\n", "İ", "i", "ς", "Σ", "ß", "😀", "\x1b[31m", "\u202e", "\0"),
]
QUERIES = ["ab", "aa", "b ", "İİ", "ia", "σσ", "aς", "**", "<m", "&l", "t;", "a>", "+a", "😀a"]
TAGS = "a article b blockquote br button code details div em h1 h2 h3 h4 h5 h6 header hr li mark ol"
TAGS += " p pre s span strong summary svg table tbody td th thead time tr ul use"
ATTRIBUTES = "aria-hidden class datetime href rel start tabindex target title"


class Page(HTMLParser):
    """Parses HTML, and fails on any tag or attribute that is not known to be harmless."""

    def __init__(self, html):
        super().__init__()
        self.text, self.marks, self._open = "", [], []
        self.feed(str(html))
        self.close()
        assert self._open == []

    def handle_starttag(self, tag, attributes):
        assert tag in TAGS.split()
        for name, value in attributes:
            assert name in ATTRIBUTES.split() or name.startswith("data-")
            assert name != "href" or value.startswith(("http://", "/static/icons.svg#"))
        self._open += [tag] * (tag not in ("br", "hr"))
        self.marks += [""] * (tag == "mark")

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        self.text += data
        if "mark" in self._open:
            self.marks[-1] += data


def bodies(text):
    """Return every kind of body, each filled by calls of `text`."""
    plain = ("user", "assistant", "reasoning", "command_output", "plan", "note", "error")
    questions = [{"text": text(), "answer": text()}]
    return [
        *({kind: {"text": text()}} for kind in plain),
        {"tool": {"title": text(), "name": text(), "command": text(), "output": text()}},
        {"tool": {"name": text(), "input_json": text(), "output": text()}},
        {"tool": {"title": text(), "diffs": [{"path": f"{text()}.py", "patch": text()}]}},
        {"todos": {"entries": [{"text": text()}, {"text": text()}]}},
        {"approval": {"title": text(), "state": APPROVAL_STATE_ANSWERED, "questions": questions}},
        {"artifact": {"title": text(), "uri": text()}},
    ]


texts = st.lists(st.sampled_from(PIECES), max_size=15).map("".join)


@given(texts, st.sampled_from(["", *QUERIES]))
def test_no_text_becomes_markup_that_acts(text, query):
    for body in bodies(lambda: text):
        page = Page(items.to_html(Item(id=text, **body), query, opened=True))
        assert not {"\x1b", "\u202e", "\0"} & set(page.text)
        assert {fold(mark) for mark in page.marks} <= {fold(query)}
    Page(formatting.sentence(text))


async def test_the_marks_are_the_matches_that_search_counts(host, home, clock):
    chat, chance = Chat(host, home, clock), random.Random(8)
    await chat.start()
    made = [b for _ in range(12) for b in bodies(lambda: "".join(chance.choices(PIECES, k=40)))]
    await chat.write(*(put(str(number), **body) for number, body in enumerate(made)))
    stored = await chat.items()

    for query in QUERIES:
        hits = (await chat.search(query, "task-1", page_size=200)).hits
        marked = {item.id: len(Page(items.to_html(item, query)).marks) for item in stored}
        assert {id: n for id, n in marked.items() if n} == {h.item_id: h.count for h in hits}
        assert hits, query


@given(texts, st.sampled_from(["py", "html", "sh", "json", "diff", "none"]))
def test_colours_change_no_character(text, language):
    assert "\n".join(Page(line).text for line in code.coloured_lines(text, language)) == text


def test_a_match_keeps_the_markdown_unless_that_would_hide_it():
    assert "<strong><mark>bold</mark></strong>" in markdown.to_html("**bold**", "bold")
    assert "[link](http://a.example/<mark>bold</mark>)" in markdown.to_html(
        "[link](http://a.example/bold)", "bold"
    )


def test_a_reason_shows_its_commands_as_code():
    assert formatting.sentence("it needs `a <b>`") == "It needs <code>a &lt;b&gt;</code>"


def test_a_diff_is_numbered_and_names_what_would_not_be_seen():
    patch = "diff --git a/a b.py b/a b.py\nnew file mode 100644\n--- /dev/null\n+++ b/a b.py\t\n"
    [file] = parse_files([f"{patch}@@ -7,2 +9,2 @@\n kept\n-old\n+new\u202e\n"])

    html = diffs.file_to_html(file)

    assert (file.path, diffs.remarks(file)) == ("a b.py", ["new file"])
    assert 'class="removed" data-line="8"' in html and 'class="added" data-line="10"' in html
    assert "+new<U+202E>" in Page(html).text


@pytest.mark.parametrize(
    ("hunk", "marked"),
    [
        pytest.param("-f(a, b, c)\n+f(x, b, y)", ["a", "c", "x", "y"], id="two words"),
        pytest.param("-x = '<a>'\n+x = '<b&>'", ["a", "b&amp;"], id="markup in a string"),
        pytest.param("-if a:\n+    if a:", ["    "], id="indented"),
        pytest.param("-x = f(1)\n+import y\n+x = f(2)", ["1", "2"], id="after a new line"),
        pytest.param("-x = y\n-x = f(1)\n+x = f(2)", ["1", "2"], id="the closer of two"),
        pytest.param("-one two\n+three four", [], id="nothing alike"),
        pytest.param("-x = 1\n kept\n+x = 2", [], id="apart"),
    ],
)
def test_changed_words_are_marked_and_the_text_stays_whole(hunk, marked):
    [file] = parse_files([f"diff --git a/x.py b/x.py\n@@ -1 +1 @@\n{hunk}\n"])

    html = diffs.file_to_html(file)

    assert re.findall("<mark>(.*?)</mark>", html.replace("</mark><mark>", "")) == marked
    assert Page(html).text.endswith(hunk.replace("\n", ""))


def test_a_hunk_that_begins_inside_a_docstring_does_not_colour_code_as_text():
    patch = '@@ -5 +5 @@\n """\n+import a\n@@ -9 +9 @@\n+import b\n'

    html = diffs.to_html(patch, "x.py")

    assert "c-string" not in html and html.count('<span class="c-keyword">import') == 1


@pytest.mark.parametrize(
    ("hunk", "remarks", "spelled_out"),
    [
        pytest.param("-a\r\n+a\n", ["line endings CRLF to LF"], 1, id="converted"),
        pytest.param(" a\n+b\r\n", ["line endings LF to mixed"], 1, id="one line differs"),
        pytest.param(" a\r\n-b\r\n+c\n\\ No newline\n", [], 0, id="CRLF throughout"),
        pytest.param("+a\r\n", [], 1, id="a page of added lines alone"),
    ],
)
def test_a_change_of_line_endings_is_visible(hunk, remarks, spelled_out):
    [file] = parse_files([f"diff --git a/x b/x\n@@ -1 +1 @@\n{hunk}"])

    assert diffs.remarks(file) == remarks
    assert Page(diffs.file_to_html(file)).text.count("<U+000D>") == spelled_out


@pytest.mark.parametrize(
    ("header", "remarks"),
    [
        ("deleted file mode 100755", ["deleted file mode 100755"]),
        ("old mode 100644\nnew mode 100755", ["new mode 100755"]),
        ('rename from "\\303\\250\\342\\200\\256"', ["rename from è<U+202E>"]),
        (
            'new file mode 100644\nBinary files /dev/null and "b/\\303\\251" differ',
            ["new file", "Binary files /dev/null and b/é differ"],
        ),
    ],
)
def test_a_files_remarks_have_its_modes_and_unquoted_names(header, remarks):
    [file] = parse_files([f'diff --git "a/\\303\\251" "b/\\303\\251"\n{header}\n'])

    assert (file.path, diffs.remarks(file)) == ("é", remarks)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("![" * 40_000, id="brackets that never close"),
        pytest.param(("|a" * 250 + "\n" + "|-" * 250 + "\n" + "a\n" * 250 + "\n") * 60, id="cells"),
        pytest.param("**a** " * 20_000, id="long"),
    ],
)
def test_markdown_that_would_take_long_is_shown_as_written(text):
    assert markdown.to_html(text) == f'<div class="source">{text}</div>'


def test_a_long_reference_is_not_repeated_at_each_use():
    text = f"[r]: http://a.example/{'a' * 50_000}\n\n{'[r] ' * 1000}"
    assert len(markdown.to_html(text)) < len(text)
