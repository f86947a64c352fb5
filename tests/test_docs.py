"""The manual's links resolve, and the commands and source files that it names exist."""

import re
import shlex
from functools import cache
from itertools import takewhile
from pathlib import Path

import click
import pytest
from markdown_it import MarkdownIt

from shiftboss.scheduler.v1.task_pb2 import WaitCode
from shiftboss_cli.main import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCES = ("deploy", "gateway", "protos/shiftboss", "scripts", "services", "tests")
SOURCE_SUFFIXES = {".py", ".proto", ".sh", ".yaml", ".html", ".js", ".Containerfile"}
OPERATORS = set("();<>|&")
ARCHITECTURE = ROOT / "docs/architecture.md"
DEVELOPER_PAGES = [
    ROOT / f"docs/{name}.md"
    for name in ("architecture", "development", "testing", "api", "performance")
]
# These look like source paths, but are in a home, a user's project or an agent's history, or
# are made by `make protos`.
NOT_SOURCES = {"locks/", "spool/", "refs/shiftboss/", "storage/", "protos/google", "buf.gen.yaml"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@cache
def tokens(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ()))]


def anchors(page):
    """Return the anchors that GitHub makes of a page's headings."""
    found = tokens(page)
    headings = [found[at + 1] for at, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", each.content.lower()).replace(" ", "-") for each in headings}


def links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in tokens(page))
    return [target for target in targets if target and "://" not in target]


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def shell_lines(page):
    for token in tokens(page):
        if token.type == "code_inline" and token.content.startswith("shiftboss "):
            yield token.content
        elif token.type == "fence" and token.info == "sh":
            yield from token.content.replace("\\\n", "").splitlines()
        elif token.type == "fence" and token.info == "console":
            yield from re.findall(r"^\$ (.*)", token.content, re.MULTILINE)


def calls(line):
    """Yield the arguments of each call of shiftboss in a line of shell."""
    for substituted in re.findall(r'"[^"]*\$\((shiftboss [^)]*)\)', line):
        yield from calls(substituted)
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = [";", *(word for word in lexer if not re.fullmatch(r"[A-Z_]+=.*", word))]
    for at, word in enumerate(words):
        if word == "shiftboss" and is_operator(words[at - 1]):
            yield list(takewhile(lambda each: not is_operator(each), words[at + 1 :]))


def is_operator(word):
    return bool(word) and set(word) <= OPERATORS


def unknown_word(arguments):
    """Return the first command or flag that does not exist. Values may be placeholders."""
    command = cli
    words = takewhile(lambda word: word != "--", arguments)
    for word in words:
        context = click.Context(command, help_option_names=["-h", "--help"])
        if word.startswith("-") and word != "-":
            flag, equals, _ = word.partition("=")
            options = [p for p in command.get_params(context) if flag in p.opts + p.secondary_opts]
            if not options:
                return word
            if not (options[0].is_flag or equals):
                next(words, None)
        elif isinstance(command, click.Group) and word != "COMMAND":
            command = command.get_command(context, word)
            if command is None:
                return word
    return None


def mistakes(line):
    return [word for arguments in calls(line) if (word := unknown_word(arguments))]


def source_paths(page):
    """Yield the inline code that names a source file or folder, unless it has a placeholder."""
    for token in tokens(page):
        text = token.content
        if token.type != "code_inline" or not re.fullmatch(r"[a-z_][a-z0-9_./-]*", text):
            continue
        is_nested = "/" in text and text.startswith((*SOURCES, "protos/", "shiftboss_"))
        if is_nested or text.endswith("/") or Path(text).suffix in SOURCE_SUFFIXES:
            yield text


@cache
def source_tree():
    return [path for top in (*SOURCES, "protos") for path in (ROOT / top).rglob("*")]


def sources_named(text):
    """Return the files and folders whose path ends with `text`."""
    # A folder that has only a bytecode cache left does not count.
    return [
        path
        for path in {ROOT / text, *source_tree()}
        if path.as_posix().endswith(f"/{text.rstrip('/')}")
        and (path.is_file() or any(child.name != "__pycache__" for child in path.glob("*")))
    ]


@each_page
def test_every_link_and_anchor_resolves(page):
    assert [link for link in links(page) if not resolves(link, page)] == []


def test_the_readme_leads_to_every_page():
    readme, *manual = PAGES

    assert {f"docs/{page.name}" for page in manual} - set(links(readme)) == set()


def test_every_page_that_the_source_names_exists():
    files = [path for folder in SOURCES for path in (ROOT / folder).rglob("*")]
    named = {
        link
        for path in files
        if path.suffix in SOURCE_SUFFIXES and path.is_file()
        for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", path.read_text())
    }

    assert named
    assert [link for link in named if not resolves(link, ROOT / "README.md")] == []


@pytest.mark.parametrize("page", DEVELOPER_PAGES, ids=lambda page: page.name)
def test_every_source_path_in_the_developers_pages_exists(page):
    named = set(source_paths(page)) - NOT_SOURCES

    assert named or page != ARCHITECTURE
    assert sorted(text for text in named if not sources_named(text)) == []


def test_the_architecture_page_names_the_file_behind_every_wait_code():
    rows = re.findall(r"^\| `(\S+\.py)` \|.*\|(.*`[A-Z_]+`) \|$", ARCHITECTURE.read_text(), re.M)
    listed = [
        (f"WAIT_CODE_{name}", sources_named(file)[0])
        for file, names in rows
        for name in re.findall(r"`([A-Z_]+)`", names)
    ]

    assert {code for code, _ in listed} == set(WaitCode.keys()) - {"WAIT_CODE_UNSPECIFIED"}
    assert [(code, file) for code, file in listed if code not in file.read_text()] == []


@each_page
def test_every_command_and_flag_exists(page):
    assert {line: wrong for line in shell_lines(page) if (wrong := mistakes(line))} == {}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("shiftboss run -a shell 'ls --all' # not --this", []),
        ("shiftboss find -- --force | grep --count x", []),
        ("kubectl -n shiftboss exec", []),
        ("shiftboss runn", ["runn"]),
        ("shiftboss ps && shiftboss desktop lss", ["lss"]),
        ("SHIFTBOSS_HOME=x shiftboss desktop create qa --size 1", ["--size"]),
        ('auth="Bearer $(shiftboss token create --rol owner)"', ["--rol"]),
    ],
)
def test_a_wrong_command_or_flag_is_noticed(line, expected):
    assert mistakes(line) == expected
