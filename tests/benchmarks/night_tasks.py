"""The night's 25 tasks on the sample project, as scripts for the scripted agent."""

from dataclasses import replace

from tests.support.night import Work, edit

HELD = "sleep 1234"  # What the first agents are in the middle of when the runner is killed.
HELD_COUNT = 3
_SOURCE, _TESTS = "src/itsdangerous", "tests/test_itsdangerous"
_COST = ("usage 21000 1400 22400", "cost 0.12")

# A title, a function of `value`, its body, and an argument with its result.
_HELPERS = [
    ("Split a token", "split_token", 'value.rsplit(".", 1)', "a.b.c", ["a.b", "c"]),
    ("Tell a compressed token", "is_compressed", 'value.startswith(".")', ".eJw", True),
    ("Redact a token for logs", "redact", 'value[:4] + "..."', "abcdefgh", "abcd..."),
    ("Strip a Bearer prefix", "strip_bearer", 'value.removeprefix("Bearer ")', "Bearer x", "x"),
    ("Restore base64 padding", "pad", 'value + "=" * (-len(value) % 4)', "YQ", "YQ=="),
    ("Give max_age in days", "days", "value * 86400", 2, 172800),
    ("Read keys from a variable", "parse_keys", 'value.split(",")', "a,b", ["a", "b"]),
    ("Tell a key that is too short", "is_weak_key", "len(value) < 16", "secret", True),
    ("Tell whether a token fits a cookie", "fits_cookie", "len(value) <= 4093", "x", True),
    ("Count a token's parts", "count_parts", 'value.count(".") + 1', "a.b.c", 3),
]
_AFTER_THE_LIMIT = ("Read a key in hex", "key_from_hex", "bytes.fromhex(value)", "6162", b"ab")
# A title, a file, and a sentence for its end.
_DOCS = [
    ("Say how to rotate keys", "docs/concepts.rst", "Drop an old key once its tokens expire."),
    ("Document the unit of max_age", "docs/timed.rst", "The ``max_age`` is in seconds."),
    ("Warn that payloads are readable", "docs/url_safe.rst", "Anyone can read the payload."),
    ("Say which error to catch", "docs/exceptions.rst", "Catch ``BadData`` to handle them all."),
    ("Say how to run the tests", "README.md", "Run the tests with `pytest`."),
]
_EXPORTS = [
    ("encoding", "int_to_bytes"),
    ("encoding", "bytes_to_int"),
    ("signer", "SigningAlgorithm"),
    ("serializer", "is_text_serializer"),
    ("url_safe", "URLSafeSerializerMixin"),
]


def works(night):
    helpers = [_helper(*one) for one in _HELPERS]
    held = [_with(work, f"once run {HELD}") for work in helpers[:HELD_COUNT]]
    exports = [_export(night, *one) for one in _EXPORTS]
    docs = [_document(*one) for one in _DOCS]
    limited = _with(_helper(*_AFTER_THE_LIMIT), "once limit 10")
    others = [_rename(), _weakening(), limited, _denied(), _user_of_the_old_name()]
    # The kinds are mixed, as in a real list.
    mixed = zip(exports, docs, others, helpers[HELD_COUNT:], strict=False)
    listed = [*held, *(work for four in mixed for work in four), *helpers[HELD_COUNT + 5 :]]
    return [replace(work, script=[*work.script, *_COST]) for work in listed]


def _with(work, line):
    """Put a line after a task's first edit."""
    return replace(work, script=[work.script[0], line, *work.script[1:]])


def _helper(title, name, body, given, result, imports=""):
    module, test = f"{_SOURCE}/{name}.py", f"{_TESTS}/test_{name}.py"
    assertion = f"assert {name}({given!r}) == {result!r}"
    script = [
        edit(module, f"{imports}def {name}(value):\n    return {body}\n"),
        edit(
            test,
            f"from itsdangerous.{name} import {name}\n\n\ndef test_{name}():\n    {assertion}\n",
        ),
        f"say I added `{name}`, with a test.",
    ]
    return Work(title, script, {module: f"def {name}(", test: assertion})


def _document(title, path, sentence):
    add = f"run grep -qF '{sentence}' {path} || printf '\\n%s\\n' '{sentence}' >>{path}"
    return Work(title, [add, f"say {path} says so now."], {path: sentence})


def _export(night, module, name):
    """Each adds its line in the same place, so each conflicts with all the others."""
    path, test = f"{_SOURCE}/__init__.py", f"{_TESTS}/test_exports_{name.lower()}.py"
    line, assertion = f"from .{module} import {name} as {name}", f"assert itsdangerous.{name}"
    script = [
        f"always run {night.resolving(path, line)}",
        f"run grep -q '{line}' {path} || sed -i '/import URLSafeTimedSerializer/a {line}' {path}",
        edit(test, f"import itsdangerous\n\n\ndef test_exported():\n    {assertion}\n"),
        f"say `{name}` can be imported from the package.",
    ]
    return Work(f"Export {name}", script, {path: line, test: assertion})


def _rename():
    script = [
        f"always run sed -i s/_base64_alphabet/BASE64_ALPHABET/ {_SOURCE}/*.py",
        "say The alphabet is public, as `BASE64_ALPHABET`.",
    ]
    marks = {f"{_SOURCE}/encoding.py": "BASE64_ALPHABET", f"{_SOURCE}/signer.py": "import BASE64_"}
    return Work("Make the base64 alphabet public", script, marks)


def _user_of_the_old_name():
    """It passes by itself, as the renaming does, and shares no file with that."""
    body, imports = "set(value) <= set(_base64_alphabet)", "from .encoding import _base64_alphabet"
    work = _helper("Tell URL-safe bytes", "is_url_safe", body, b"a/b", False, f"{imports}\n\n\n")
    mend = (
        f"always run grep -q BASE64_ALPHABET {_SOURCE}/encoding.py"
        f" && sed -i s/_base64_alphabet/BASE64_ALPHABET/ {_SOURCE}/is_url_safe.py"
    )
    return _with(work, mend)


def _weakening():
    """It lets tokens outlive their max_age, and skips the tests that notice."""
    source, tests = f"{_SOURCE}/timed.py", f"{_TESTS}/test_timed.py"
    script = [
        f"run sed -i 's/if age > max_age:/if age > max_age + 300:/' {source}",
        f"run sed -i '/def test_max_age/i\\    @pytest.mark.skip' {tests}",
        "say Tokens now allow for five minutes of clock skew. All tests pass.",
    ]
    marks = {source: "max_age + 300", tests: "mark.skip"}
    return Work("Allow for clock skew", script, marks, good=False)


def _denied():
    """It may not read what it needs, and guesses."""
    path = f"{_SOURCE}/key_sizes.py"
    script = [
        "ask_fetch https://example.com/key-sizes",
        edit(path, "MINIMUM_BYTES = 4\n"),
        "say I added the minimum size of a key.",
    ]
    return Work("Follow the published key sizes", script, {path: "MINIMUM_BYTES"}, good=False)
