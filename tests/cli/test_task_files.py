"""Task files in Markdown, and with one prompt a line."""

import random
import re

import pytest

from shiftboss.scheduler.v1.scheduler_pb2 import BatchCreateTasksResponse, BatchOutcome
from shiftboss_cli.args.task_files.reading import read_task_file
from shiftboss_common.errors import InvalidArgument

CHECKLIST = """\
---
author: ops
---
# This week

- [x] Rotate the signing key
  - [ ] and announce it
- [ ] Speed up the export
  for large accounts <!-- ask billing first -->
- [ ] Document the flags:
  - `--since`

<!--
- [ ] Wipe staging
-->
  ```html
  <!-- keep -->
  - [x] as written
  ```
- [ ] ~~Drop the audit log~~
"""
CHECKLIST_TASKS = [
    "Speed up the export\nfor large accounts",
    "Document the flags:\n- `--since`\n\n\n\n\n```html\n<!-- keep -->\n- [x] as written\n```",
]


@pytest.fixture
def read(tmp_path):
    def read(text, name="t.md", **options):
        (tmp_path / name).write_bytes(text.encode())
        return read_task_file(str(tmp_path / name), **options)

    return read


def prompts(file):
    return [entry.fields["prompt"] for entry in file.entries]


MARKDOWN = {
    "checklist": (CHECKLIST, CHECKLIST_TASKS),
    "windows": ("\ufeff" + CHECKLIST.replace("\n", "\r\n"), CHECKLIST_TASKS),
    "numbers": (
        "9. Tag it\n10. Ship it\n    by noon\n1) Rest",
        ["Tag it", "Ship it\nby noon", "Rest"],
    ),
    "tabs": ("* Lint\n\t* the tests\n+ Format", ["Lint\n* the tests", "Format"]),
    "indented": ("    - Lint\n    - Format\n", ["Lint", "Format"]),
    "pasted": ("• Lint\n☑ Tag\n☐ Ship\n[x] Rest\n-[ ] Plan", ["Lint", "Ship", "Plan"]),
    "boxes": ("- [X] a\n- [-] b\n- [ ]\n- [] c\n- [x](u) is dead", ["c", "[x](u) is dead"]),
    "struck out": ("- ~~a\n  b~~\n- ~~c~~ (no)\n- Use ~~npm~~ pnpm", ["Use ~~npm~~ pnpm"]),
    "ticked below": ("- Port\n  - [x] lexer", ["Port\n- [x] lexer"]),
    "about a comment": ("- Remove <!-- x --> from it", ["Remove <!-- x --> from it"]),
    "rules": ("---\n- Lint\n\n---\n- Format", ["Lint", "Format"]),
    "quoted TOML": ("- Explain\n  ```\n  [[task]]\n  ```", ["Explain\n```\n[[task]]\n```"]),
    "introduction": ("Test:\n- a\n- b\n\nThanks.", ["Test:\n\na", "Test:\n\nb"]),
    "two lists": (
        "Use pnpm.\n\nWeb:\n- a\n\nAPI:\n- b",
        ["Use pnpm.\n\nWeb:\n\na", "Use pnpm.\n\nAPI:\n\nb"],
    ),
    "lists in sections": (
        "# All\nBe brief.\n## Web\nUse pnpm.\n\n- a\n## API\n- b\n## Notes\nAsk first.",
        ["Be brief.\n\nUse pnpm.\n\na", "Be brief.\n\nb"],
    ),
    "sections": (
        "# Plan\n\nBe brief.\n\n## Export\nIt is slow,\nand it leaks.\n### Hint\nSee the log.\n"
        "## [x] Import\nDone.\n## Later\n",
        ["Be brief.\n\nExport\n\nIt is slow,\nand it leaks.\n### Hint\nSee the log."],
    ),
    "short sections": ("## A\n\nSlow.\n\n## B\n\nLeaks.", ["A\n\nSlow.", "B\n\nLeaks."]),
    "code in a section": ("# A\n```\n- x\n# y\n```", ["A\n\n```\n- x\n# y\n```"]),
    "lines": (
        "Tag it.\n<!-- Wipe it. -->\nShip it.\n\n---\nRest.",
        ["Tag it.", "Ship it.", "Rest."],
    ),
    "lines and comments": ("# soon\ntag it\nship it\n# later\nrest", ["tag it", "ship it", "rest"]),
    "TOML": ('[[task]]\nprompt = """\n- a\n- b"""', ["- a\n- b"]),
}


@pytest.mark.parametrize("name", ["t.md", "t.txt"])
@pytest.mark.parametrize("case", MARKDOWN)
def test_markdown_gives_the_same_tasks_under_any_name(read, case, name):
    text, expected = MARKDOWN[case]
    assert prompts(read(text, name)) == expected


@pytest.mark.parametrize(
    ("text", "as_markdown", "as_text"),
    [
        ("# Export\nIt is slow.\nIt leaks.", ["Export\n\nIt is slow.\nIt leaks."], None),
        ("## soon\ntag it\nship it", ["soon\n\ntag it\nship it"], ["tag it", "ship it"]),
        ("## wipe it\ntag it", ["wipe it\n\ntag it"], ["tag it"]),
        ("- a\n#- b\n- c", ["a", "c"], ["a", "c"]),
    ],
)
def test_the_name_tells_a_heading_from_a_comment(read, text, as_markdown, as_text):
    assert prompts(read(text, "t.md")) == as_markdown
    assert prompts(read(text, "t.txt")) == (as_text or ["It is slow.", "It leaks."])


def test_tasks_that_share_text_keep_their_own_titles(read):
    file = read("Use pnpm.\n\n- Lint\n  it all\n- Format")
    assert [entry.fields["title"] for entry in file.entries] == ["Lint", "Format"]
    assert file.notes == ["t.md, line 1: added to the tasks below it: Use pnpm."]


@pytest.mark.parametrize(
    "text",
    [
        "rm nothing by hand.\n\n- `make`\n- ```sh\n  cd a\n  make\n  ```",
        "rm nothing by hand.\n## Build\nmake\n## Again\n```sh\ncd a\nmake\n```",
    ],
)
def test_a_shell_gets_only_the_commands(read, text):
    file = read(text, commands=True)
    assert prompts(file) == ["make", "cd a\nmake"]
    assert re.fullmatch("t.md, line 1: skipped text .*: rm nothing by hand.", file.notes[0])


LINES = {
    "lower case": "fix the export that times out for accounts with many invoices\n"
    "add a way to log in\nrename option a\nfind what this links to\nupdate the readme.",
    "sentences": "Fix the export. It times out for accounts with many invoices.\nAdd tests.",
    "no full stops": "Fix the export that times out for accounts with many invoices\n"
    "iOS fails too\nnpm audit fix",
    "mixed": "Fix the export\nadd tests for the parser and for all the rest of it.",
    "commands": "CI=1 make -C services/billing test lint docs package\necho Done.\ngit add .\n"
    "sort a.csv | cut -f 2 -d,\necho one, two, three and\nscp report.pdf host:\nwhich python\n"
    "[ -f a ] && rm a\nsleep 1 &\nfind . -exec rm {} \\;\n./configure",
}


@pytest.mark.parametrize("name", ["t.md", "t.txt"])
@pytest.mark.parametrize("case", LINES)
def test_prompts_in_any_style_stay_one_a_line(read, case, name):
    assert prompts(read(LINES[case], name)) == LINES[case].split("\n")


REFUSED = {
    "full line": ("Speed up the export. It times out whenever an account\nowns many invoices.", 2),
    "three lines": (
        "ok\n\nSpeed up the export that times out whenever someone\nowns many invoices from last"
        " year in a currency we\nno longer take.",
        4,
    ),
    "comma": ("Document the export flags,\nwith examples", 2),
    "last word": ("speed up the export of the\ninvoices", 2),
    "first word": ("speed up the export\nbut keep its format", 2),
    "colon": ("Document these:\nthe flags", 2),
    "indent": ("Speed up the export\n  for large accounts", 2),
    "backslash": ("# build\nmake \\\n  -j4", 3),
    "code": ("Explain this.\n\n```\nmake\n```", 3),
    "line above a list": ("tag it\nship it\n- rest", 2),
    "line below a list": ("- tag it\nship it", 2),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_file_that_would_be_misread_is_refused_with_a_way_out(read, case):
    text, line = REFUSED[case]
    with pytest.raises(InvalidArgument, match=f'^t.txt, line {line}: .*"- "'):
        read(text, "t.txt")


def test_both_ways_out_of_wrapped_prose_work(read):
    first, second = REFUSED["full line"][0].split("\n")
    assert prompts(read(f"- {first}\n  {second}", "t.txt")) == [f"{first}\n{second}"]
    assert prompts(read(f"{first}\n\n{second}", "t.txt")) == [first, second]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("- [x] a\n- ~~b~~", "holds no task"),
        ("- a\n" * 10_001, "10,001 tasks"),
        ("a" * 900_000 + "\n\n" + "- a\n" * 9000, "line 7: .* over 4 MiB"),
        ("-\n" * 300_000, "over 200,000 lines"),
    ],
    ids=["all done", "many items", "much shared text", "many lines"],
)
def test_markdown_has_limits(read, text, words):
    with pytest.raises(InvalidArgument, match=words):
        read(text)


def test_run_prints_only_ids_and_says_what_it_skipped(terminal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    terminal.start("run", "--from", "-", input=CHECKLIST)
    outcomes = [BatchOutcome(id="4"), BatchOutcome(id="5")]
    sent = terminal.answer("BatchCreateTasks", BatchCreateTasksResponse(outcomes=outcomes))

    result = terminal.result()
    assert [entry.task.prompt for entry in sent.entries] == CHECKLIST_TASKS
    assert result.stdout == "4\n5\n"
    assert [line.removeprefix("Standard input, ") for line in result.stderr.splitlines()] == [
        "lines 1-3: skipped front matter: --- author: ops ---",
        "line 4: skipped a heading: # This week",
        "lines 6-7: skipped a ticked item: - [x] Rotate the signing key - [ ] and announce it",
        "line 9: skipped a comment: <!-- ask billing first -->",
        "lines 13-15: skipped a comment: <!-- - [ ] Wipe staging -->",
        "line 20: skipped a struck-out item: - [ ] ~~Drop the audit log~~",
        "Queued 2 tasks: 0 started, 2 waiting.",
    ]


def test_many_comments_do_not_hide_other_skipped_text(read):
    notes = read("#no\n" * 30 + "- a\n\nThanks.", "t.txt").notes
    assert notes[10:] == [
        "t.txt, line 33: skipped text that is in no item: Thanks.",
        "t.txt: skipped a comment, in 20 more places.",
    ]


SHAPES = ["W", "W.", "  W", "\tW", "- W", "  - W", "1. W", "- [ ] W", "- [x] W", "- ~~W~~", "• W"]
SHAPES += ["# W", "## W", "### W", "#W", "> W", "<!-- W -->", "<!-- W", "W -->", "[W]: u", "W:"]
SHAPES += ["<div>W", "- W <!-- W -->", "- # W", "", "", "", "---", "===", "```", "-"]


def test_every_word_is_in_a_task_or_on_a_line_that_is_reported(read):
    chance, accepted = random.Random(4), 0
    for _ in range(1500):
        shapes = chance.choices(SHAPES, k=chance.randint(1, 9))
        lines = [shape.replace("W", f"w{n}w") for n, shape in enumerate(shapes, 1)]
        try:
            name, commands = chance.choice(["t.md", "t.txt"]), chance.random() < 0.2
            file = read("\n".join(lines), name, commands=commands)
        except InvalidArgument:
            continue
        accepted += 1
        kept = " ".join(text for entry in file.entries for text in entry.fields.values())
        seen = set(map(int, re.findall(r"w(\d+)w", kept)))
        for first, last in re.findall(r"lines? (\d+)-?(\d*): skipped", "\n".join(file.notes)):
            seen.update(range(int(first), int(last or first) + 1))
        assert {n for n, shape in enumerate(shapes, 1) if "W" in shape} <= seen, (name, lines)
    assert accepted > 700


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("t.md", "fix the login\n# drop the tables\nupdate it", ["fix the login", "update it"]),
        ("t.txt", "make build\n\n## slow ones\n\nmake test", ["make build", "make test"]),
        ("t.md", "- Fix a\n#- Drop the tables\n- Fix b", ["Fix a", "Fix b"]),
        ("t.md", "Be brief.\n\n- a\n# - b\n- c", ["Be brief.\n\na", "Be brief.\n\nc"]),
    ],
)
def test_a_comment_is_in_no_task_and_changes_no_other(read, name, text, expected):
    assert prompts(read(text, name)) == expected
