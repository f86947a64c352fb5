"""SECRET: text that looks like a credential, in the work or in any commit on the way to it."""

import re
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

from shiftboss_common.contracts.task_secrets import is_secret_name
from shiftboss_common.text.masking import MASK, TOKENS_ONLY, Masker
from shiftboss_runner.scan.diff import Change, Diff, Finding

# Each begins with fixed text, which makes it quick to search for, and has a bounded length.
_FORMATS = {
    "a private key": r"PRIVATE KEY(?: BLOCK)?-----[\s\S]{0,200}?[A-Za-z0-9+/]{60,80}",
    "an AWS access key": r"A[KS]IA[A-Z0-9]{16}\b",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{36,255}",
    "a fine-grained GitHub token": r"github_pat_\w{40,255}",
    "a GitLab token": r"glpat-[\w-]{20,255}",
    "an API key of a model provider": r"sk-(?:ant|proj|or|svcacct)-[\w-]{32,255}",
    "an API key": r"sk-(?<!\wsk-)[A-Za-z0-9]{32,99}",
    "a Stripe key": r"k_live_[A-Za-z0-9]{20,255}",
    "a Slack token": r"xox[abeprs]-\d[A-Za-z0-9-]{20,255}",
    "a Slack webhook": r"hooks\.slack\.com/services/T\w{6,20}/B\w{6,20}/\w{20,40}",
    "a Google API key": r"AIza[\w-]{35}",
    "a Google client secret": r"GOCSPX-[\w-]{28}",
    "an npm token": r"npm_[A-Za-z0-9]{36}",
    "a PyPI token": r"pypi-AgE[\w-]{50,255}",
    "a Hugging Face token": r"hf_[A-Za-z0-9]{34}\b",
    "a SendGrid key": r"SG\.[\w-]{22}\.[\w-]{43}",
    "an Azure storage key": r"AccountKey=[A-Za-z0-9+/]{86}==",
    "an age key": r"AGE-SECRET-KEY-1[A-Z0-9]{58}",
}
_PATTERNS = {what: re.compile(pattern, re.ASCII) for what, pattern in _FORMATS.items()}
_IN_URL = re.compile(r"://[^\s/:@\"']{0,64}:([^\s/@\"']{6,128})@([\w.-]{1,100})")
_ASSIGNED = re.compile(
    r"""(?:key|token|secret|passw(?:or)?d|passphrase)\w{0,30}+["']?\]?[ \t]{0,20}+"""
    r"""(?::[ ]?&?str(?:ing)?[ ])?(?::=|=>|[=:])[ \t]{0,20}+"""
    r"""(["'`]?)([\w+/=.~!@#%^*-]{12,200}+)\1(?![\w(\[])""",
    re.ASCII | re.IGNORECASE,
)
_BEARER = re.compile(r"Bearer ([\w.~+/-]{24,999})", re.ASCII)
_NAME_END = re.compile(r"[\w-]*$")
_PLACEHOLDER = re.compile(
    r"example|sample|dummy|fake|test|change.?me|your|secret|passw|xxxx|0000|1234|abcd|[${<*%]", re.I
)
_PUBLIC_NAME = re.compile(
    r"pub|cache|sort|primary|idempot|websocket|hash|sha\d|finger|(?:id|url)$", re.I
)
_LOCAL_HOST = re.compile(r"[^.]*|127\..*|(?:.*\.)?example\.\w+|.*\.(?:test|local|invalid|example)")
_RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")


class _Found(NamedTuple):
    value: str
    what: str
    line: int


def find(diff: Diff, masker: Masker) -> Iterator[Finding]:
    search = cache(partial(_search, masker=masker))
    # What the base has already may be moved or copied.
    earlier, made = [change.old for change in diff.changes], set()
    for change in reversed(diff.history):
        earlier += [] if change.old.id in made else [change.old]
        made.add(change.new.id)
    known = {found.value for version in earlier for found in search(version.text)}
    for change in [*diff.changes, *diff.history]:
        new = [found for found in search(change.new.text) if found.value not in known]
        known.update(found.value for found in new)
        by_line: dict[int, _Found] = {}
        for found in new:
            by_line.setdefault(found.line, found)
        yield from (_finding(change, found) for found in by_line.values())


def _finding(change: Change, found: _Found) -> Finding:
    text, line = found.what, found.line
    if change.commit:
        place = "commit" if change.path else "the message of commit"
        text, line = f"{found.what}, in {place} {change.commit[:12]}, which stays in the history", 0
    return Finding(change.path, text, line, phrase="adds {}", noun="possible credential")


def scrubbed(text: str, masker: Masker) -> str:
    """Return a text for evidence, such as a test's name, without any credential."""
    text = masker.mask(text)
    for start, end, _ in sorted(_spans(text), reverse=True):
        text = f"{text[:start]}{MASK}{text[end:]}"
    return text


def _search(text: str, masker: Masker) -> list[_Found]:
    found, line, counted_to = [], 1, 0
    for start, end, what in sorted(_spans(text)):
        line, counted_to = line + text.count("\n", counted_to, start), start
        found.append(_Found(text[start:end], what, line))
    for each, what in ((TOKENS_ONLY, "a Shiftboss token"), (masker, "one of the task's secrets")):
        if (masked := each.mask(text)) != text:
            lines = zip(text.split("\n"), masked.split("\n"), strict=False)
            # A secret of several lines shifts those after it, so each is looked at by itself.
            differing = (
                (n, a) for n, (a, b) in enumerate(lines, 1) if a != b and each.mask(a) != a
            )
            found += [_Found(_hidden(one, each), what, number) for number, one in differing]
    return found


def _hidden(line: str, masker: Masker) -> str:
    """Return the part of a line that masking changes, so that the rest of it may be edited."""
    parts = masker.mask(line).split(MASK)
    return line.removeprefix(parts[0]).removesuffix(parts[-1])


def _spans(text: str) -> Iterator[tuple[int, int, str]]:
    for what, pattern in _PATTERNS.items():
        for match in pattern.finditer(text):
            if len(set(match[0][-20:])) > 7 and "EXAMPLE" not in match[0].upper():
                yield *match.span(), what
    for match in _IN_URL.finditer(text):
        if not (_PLACEHOLDER.search(match[1]) or _LOCAL_HOST.fullmatch(match[2])):
            yield *match.span(1), "a password in a URL"
    for match in _BEARER.finditer(text):
        if _is_random(match[1]):
            yield *match.span(1), "a bearer token"
    for match in _ASSIGNED.finditer(text):
        if _is_random(match[2]) and _names_a_secret(text, match):
            yield *match.span(2), "a random value under a secret's name"


def _names_a_secret(text: str, match: re.Match[str]) -> bool:
    before = _NAME_END.search(text[max(0, match.start() - 40) : match.start()])
    name = (before[0] if before else "") + re.split(r"\W", match[0], maxsplit=1)[0]
    is_vague = name.lower() in ("key", "keys")
    return is_secret_name(name) and not is_vague and not _PUBLIC_NAME.search(name)


def _is_random(value: str) -> bool:
    """Words and paths have long runs of one kind of character, and generated values do not."""
    runs = _RUN.findall(value)
    has_both = any(run.isdigit() for run in runs) and not all(run.isdigit() for run in runs)
    is_mixed = len(runs) >= 6 and sum(map(len, runs)) / len(runs) < 3.2
    return has_both and is_mixed and len(set(value)) >= 9 and not _PLACEHOLDER.search(value)
