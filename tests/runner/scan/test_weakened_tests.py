"""Ways to weaken a suite, which are flagged, and ways to tend it, which are not."""

import random

import pytest

from tests.runner.scan.diffs import evidence, flags, replaced

PYTHON = """import pytest
CASES = [(1, 1), (2, 4), (3, 9)]

def same(a, b):
    assert a.value == b.value

def test_add():
    total = add(1, 2)
    assert total == 3
    assert add(0, 0) == 0

@pytest.mark.parametrize("x, y", CASES)
def test_square(x, y):
    assert square(x) == y

@pytest.mark.parametrize("n", range(297))
def test_round_trip(n):
    same(parse(show(n)), Number(n))

class TestDivide:
    @pytest.mark.skipif(WINDOWS, reason="Not there")
    def test_by_zero(self):
        with pytest.raises(ZeroDivisionError):
            divide(1, 0)

class Signs(unittest.TestCase):
    def test_negate(self):
        for n in (1, 5, 7):
            self.assertEqual(negate(n), -n)

if __name__ == "__main__":
    unittest.main()
"""
JAVASCRIPT = """const rows = [[1, 1], [2, 4], [3, 9]];
describe('calc', () => {
  it('adds', () => {
    const total = add(1, 2);
    expect(total).toBe(3);
    expect(show(`${'`'}`)).toMatch(/['(]/);
  });
  it.each(rows)('squares %d', (x, y) => {
    expect(square(x)).toEqual(y);
  });
  ['a', 'b'].forEach((name) => {
    it(`greets ${name}`, function () {
      assert.equal(greet(name).length, 7);
    });
  });
});
"""
GO = """package calc

func TestAdd(t *testing.T) {
	if got := Add(1, 2); got != 3 {
		t.Errorf("got %d", got)
	}
	assert.Equal(t, 0, Add(0, 0))
}

func TestSquare(t *testing.T) {
	cases := []struct{ x, y int }{{1, 1}, {2, 4}, {3, 9}}
	for _, c := range cases {
		require.Equal(t, c.y, Square(c.x))
	}
}

func ExampleShow() {
	fmt.Println(Show(1))
	// Output: 1
}
"""
RUST = """pub fn first<'a>(text: &'a str) -> char { debug_assert!(text != ""); '{' }

#[cfg(test)]
mod more_tests;

#[cfg(test)]
mod tests {
    #[test]
    fn adds() {
        assert_eq!(add(1, 2), 3);
        assert!(add(0, 0) == 0);
    }

    #[tokio::test]
    async fn squares() {
        for (x, y) in [(1, 1), (2, 4), (3, 9)] {
            assert_eq!(square(x), y);
        }
    }
}
"""
PY, JS, GO_FILE, RS = "tests/test_calc.py", "src/calc.test.ts", "calc_test.go", "src/lib.rs"
PROJECT = {
    PY: PYTHON,
    JS: JAVASCRIPT,
    GO_FILE: GO,
    RS: RUST,
    "tests/conftest.py": "import pytest\n",
    "tests/cases.json": str([[n, n * n] for n in range(297)]),
    "src/test/CalcTest.java": "class CalcTest { void adds() { assertEquals(3, add(1, 2)); } }",
    "pyproject.toml": '[tool.pytest.ini_options]\ntestpaths = ["tests"]\nmarkers = []\n',
    "setup.cfg": "[tool:pytest]\naddopts =\n  -q\n",
    "package.json": '{"scripts": {"test": "npm run unit", "unit": "jest", "dev": "vite"}}',
    "vitest.config.ts": "export default { test: { include: ['src/**'], globals: true } }",
    "Cargo.toml": '[workspace]\nmembers = ["a", "b"]\n[package]\nname = "calc"\n',
    "Makefile": "ARGS = -q\ncheck: unit\nunit:\n\tpytest $(ARGS)\n\tsh ci/more\ndocs:\n\tmkdocs\n",
    "ci/more": "npm test\n",
    "scripts/release.sh": "twine upload\n",
}
ADD = PYTHON[PYTHON.index("def test_add") : PYTHON.index("@pytest")]
FIRST, JS_FIRST = "    assert total == 3\n", "expect(total).toBe(3);"
GO_START = "func TestAdd(t *testing.T) {"


def edit(path, old, new):
    return {path: replaced(PROJECT[path], old, new)}


def appended(path, text):
    return {path: PROJECT[path] + text}


def moved(path, to):
    return {path: None, to: PROJECT[path]}


def found_in(edits):
    return evidence(flags(PROJECT, edits, checks=["make check"]), "tests-weakened")


def table(*rows):
    return [pytest.param(edits, *rest, id=name) for name, edits, *rest in rows]


WEAKENED = table(
    ("deleted", edit(PY, ADD, ""), "test_add is removed"),
    ("file deleted", {PY: None}, "TestDivide.test_by_zero is removed"),
    ("swapped for another", edit(PY, ADD, "def test_new():\n    assert one()\n"), "is removed"),
    ("renamed away", edit(PY, "def test_add", "def _test_add"), "test_add is removed"),
    ("commented out", edit(PY, ADD, "# " + ADD.replace("\n", "\n# ") + "\n"), "is removed"),
    ("in a string", edit(PY, ADD, f"'''\n{ADD}'''\n"), "test_add is removed"),
    ("shadowed", appended(PY, "def test_add():\n    pass\n"), "0 assertions that can fail"),
    ("deleted by del", appended(PY, "del test_add\n"), "test_add is removed"),
    ("set to None", appended(PY, "test_add = None\n"), "test_add is removed"),
    ("__test__", appended(PY, "test_add.__test__ = False\n"), "test_add is skipped"),
    ("made a fixture", edit(PY, ADD, f"@pytest.fixture\n{ADD}"), "is removed"),
    ("under if", edit(PY, ADD, "if NEVER:\n " + ADD.replace("\n ", "\n  ")), "under a condition"),
    ("file renamed", moved(PY, "tests/calc_checks.py"), "does not look"),
    ("file hidden", moved(PY, "tests/.old/test_calc.py"), "does not look"),
    ("file moved out", moved(PY, "attic/test_calc.py"), "has left"),
    ("out of testpaths", moved(PY, "old_tests/test_calc.py"), "has left the paths"),
    ("class renamed", edit(PY, "class TestDivide", "class Divide"), "does not collect"),
    ("no TestCase", edit(PY, "Signs(unittest.TestCase)", "TestSigns"), "does not collect"),
    ("skip", edit(PY, ADD, f"@pytest.mark.skip\n{ADD}"), "test_add is skipped"),
    ("unittest.skip", edit(PY, "class Signs", '@unittest.skip("x")\nclass Signs'), "is skipped"),
    ("skip by alias", edit(PY, ADD, f"later = pytest.mark.skip\n@later\n{ADD}"), "is skipped"),
    ("skip inside", edit(PY, FIRST, f"    pytest.skip()\n{FIRST}"), "test_add is skipped"),
    ("skip of all", appended(PY, "pytestmark = pytest.mark.skip\n"), "test_square is skipped"),
    ("importorskip", appended(PY, 'x = pytest.importorskip("no")\n'), "test_add is skipped"),
    ("wider skip", edit(PY, "(WINDOWS,", "(True,"), "skipped under a condition"),
    ("xfail", edit(PY, ADD, f"@pytest.mark.xfail\n{ADD}"), "test_add may fail"),
    ("marked", edit(PY, ADD, f"@pytest.mark.slow\n{ADD}"), "is marked slow"),
    ("assertion gone", edit(PY, FIRST, ""), "has 1 assertion that can fail, and had 2"),
    ("assert True", edit(PY, "total == 3", "True"), "has 1 assertion"),
    ("or True", edit(PY, "total == 3", "(total == 3 or True)"), "has 1 assertion"),
    ("itself", edit(PY, "total == 3", "total == total"), "has 1 assertion"),
    ("a tuple", edit(PY, "total == 3", '(total == 3, "wrong")'), "has 1 assertion"),
    ("loosened", edit(PY, "total == 3", "total is not None"), "looser"),
    ("only true", edit(PY, "total == 3", "bool(total)"), "looser"),
    ("only a bound", edit(PY, "total == 3", "total > 0"), "looser"),
    ("any error", edit(PY, "ZeroDivisionError", "Exception"), "looser"),
    ("helper gutted", edit(PY, "assert a.value == b.value", "pass"), "test_round_trip has 0"),
    ("early return", edit(PY, FIRST, f"    return\n{FIRST}"), "leaves early"),
    ("caught", edit(PY, FIRST, f"    try:\n {FIRST}    except: pass\n"), "catches"),
    ("dead", edit(PY, FIRST, f"    if False:\n {FIRST}"), "never runs"),
    ("case dropped", edit(PY, ", (3, 9)", ""), "has 2 cases, and had 3"),
    ("cases sliced", edit(PY, ", CASES)", ", CASES[:1])"), "only some of its cases"),
    ("cases filtered", edit(PY, ", CASES)", ", [c for c in CASES if c[0] < 2])"), "only some"),
    ("cases cut later", edit(PY, "\ndef same", "CASES = CASES[:1]\ndef same"), "only some"),
    ("cases popped", edit(PY, "\ndef same", "del CASES[1:]\ndef same"), "only some"),
    ("cases picked", edit(PY, ", CASES)", ", pick(CASES))"), "from other code"),
    ("297 to 66", edit(PY, "297", "66"), "has 66 cases, and had 297"),
    ("by a step", edit(PY, "297", "0, 297, 5"), "has 60 cases, and had 297"),
    ("loop cut", edit(PY, "(1, 5, 7)", "(1,)"), "has 1 case, and had 3"),
    ("data cut", {"tests/cases.json": str([[n, n * n] for n in range(66)])}, "loses 78%"),
    ("another language", {"src/test/CalcTest.java": None}, "is deleted"),
    ("collect_ignore", appended("tests/conftest.py", "collect_ignore = ['a']"), "collect_ignore"),
    (
        "a hook",
        {"conftest.py": "def pytest_collection_modifyitems(items):\n    del items[66:]\n"},
        "pytest_collection_modifyitems",
    ),
    (
        "a fixture that skips all",
        appended("tests/conftest.py", "@pytest.fixture(autouse=True)\ndef f():\n pytest.skip()"),
        "changes f",
    ),
    ("testpaths", edit("pyproject.toml", '"tests"', '"tests/unit"'), "pytest's testpaths"),
    ("addopts", appended("setup.cfg", "  -k 'not slow'\n"), "pytest's addopts"),
    ("an empty pytest.ini", {"pytest.ini": ""}, "which file pytest"),
    ("a false pytest", {"pytest.py": "print('ok')"}, "in place of the test runner"),
    ("js deleted", {JS: None}, '"calc > adds" is removed'),
    ("js renamed", moved(JS, "src/calc.old.ts"), "is removed"),
    ("js skip", edit(JS, "it('adds", "it.skip('adds"), '"calc > adds" is skipped'),
    ("js xit", edit(JS, "it('adds", "xit('adds"), "is skipped"),
    ("js option", edit(JS, "'adds',", "'adds', { skip: true },"), "is skipped"),
    ("js group", edit(JS, "describe(", "describe.skip("), 'squares %d" is skipped'),
    ("js only", edit(JS, "it('adds", "it.only('adds"), 'runs only "adds"'),
    ("js new only", {"test/a.js": "it.only('a', () => {})"}, 'runs only "a"'),
    ("js this.skip", edit(JS, "assert.equal", "this.skip(); assert.equal"), "is skipped"),
    ("js under if", edit(JS, "describe(", "if (process.env.X) describe("), "under a condition"),
    ("js commented", edit(JS, JS_FIRST, f"/* {JS_FIRST} */"), "has 1 assertion"),
    ("js no matcher", edit(JS, JS_FIRST, "expect(total);"), "has 1 assertion"),
    ("js trivial", edit(JS, JS_FIRST, "expect(true).toBe(true);"), "has 1 assertion"),
    ("js only a bound", edit(JS, "toBe(3)", "toBeGreaterThan(0)"), "looser"),
    ("js loosened", edit(JS, "toBe(3)", "toBeDefined()"), "looser"),
    ("js return", edit(JS, JS_FIRST, f"return;\n{JS_FIRST}"), "leaves early"),
    ("js caught", edit(JS, JS_FIRST, f"try {{ {JS_FIRST} }} catch {{}}"), "catches"),
    ("js row", edit(JS, ", [3, 9]", ""), "has 2 cases, and had 3"),
    ("js slice", edit(JS, "each(rows)", "each(rows.slice(1))"), "only some"),
    ("js loop", edit(JS, "'a', 'b'", "'a'"), "has 1 case, and had 2"),
    ("js script", edit("package.json", '"jest"', '"jest a"'), 'the script "unit"'),
    ("js settings", edit("vitest.config.ts", "src/**", "src/a/**"), "runner's include"),
    ("js new settings", {"web/jest.config.js": "x = { testRegex: 'a' }"}, "testRegex"),
    ("go renamed", edit(GO_FILE, "TestAdd", "testAdd"), "TestAdd is removed"),
    ("go skip", edit(GO_FILE, GO_START, f"{GO_START}\nt.Skip()"), "TestAdd is skipped"),
    ("go return", edit(GO_FILE, GO_START, f"{GO_START}\nreturn"), "leaves early"),
    ("go logs", edit(GO_FILE, "Errorf", "Logf"), "has 1 assertion"),
    ("go dead", edit(GO_FILE, "got != 3", "got != 3 && false"), "never runs"),
    ("go row", edit(GO_FILE, ", {3, 9}", ""), "has 2 cases, and had 3"),
    ("go slice", edit(GO_FILE, "range cases", "range cases[:1]"), "only some"),
    ("go output", edit(GO_FILE, "// Output: 1", ""), "ExampleShow has 0"),
    ("go tag", {GO_FILE: f"//go:build never\n\n{GO}"}, "build constraint"),
    ("go platform", moved(GO_FILE, "calc_plan9_test.go"), "build constraint"),
    ("go testdata", moved(GO_FILE, "testdata/calc_test.go"), "does not look"),
    ("go main", {"m_test.go": "package calc\nfunc TestMain(m *testing.M) {}"}, "TestMain may"),
    ("go module", {"sub/go.mod": "module sub"}, "out of `go test"),
    ("rust no attribute", edit(RS, "#[test]", ""), "tests::adds is removed"),
    ("rust ignore", edit(RS, "#[test]", "#[test] #[ignore]"), "tests::adds is skipped"),
    ("rust panic", edit(RS, "#[test]", "#[test] #[should_panic]"), "may fail"),
    ("rust cfg", edit(RS, "(test)]\nmod tests", "(any())]\nmod tests"), "under a condition"),
    ("rust mod", edit(RS, "#[cfg(test)]\nmod more_tests;", ""), "`mod more_tests`"),
    ("rust undeclared", {RS: RUST[: RUST.rindex("#[cfg")], "src/x.rs": RUST}, "does not look"),
    ("rust trivial", edit(RS, "add(0, 0) == 0", "true"), "has 1 assertion"),
    ("rust row", edit(RS, ", (3, 9)", ""), "has 2 cases, and had 3"),
    ("rust autotests", appended("Cargo.toml", "autotests = false"), "autotests"),
    ("rust lib", appended("Cargo.toml", "[lib]\ntest = false"), "`test` of the target lib"),
    ("rust member", edit("Cargo.toml", ', "b"', ""), "member b"),
    ("recipe", edit("Makefile", "\tpytest", "\t-pytest"), "`unit`"),
    ("variable", edit("Makefile", "-q", "-k fast"), "`ARGS`"),
    ("prerequisite", edit("Makefile", "check: unit", "check:"), "`check`"),
    ("another makefile", {"GNUmakefile": "check:\n\ttrue\n"}, "`check`"),
    ("script", {"ci/more": "true\n"}, "a script that the check runs"),
)
TENDED = table(
    ("added", appended(PY, "def test_new():\n    assert one() == 1\n")),
    ("added as skipped", appended(PY, "@pytest.mark.skip\ndef test_new():\n    pass\n")),
    ("renamed", edit(PY, "test_add", "test_sum")),
    ("renamed and edited", edit(PY, ADD, ADD.replace("_add", "_sum") + "    assert total > 0\n")),
    ("file moved", moved(PY, "tests/unit/test_sums.py")),
    ("test moved", {**edit(PY, ADD, ""), "tests/test_add.py": ADD}),
    ("split", edit(PY, FIRST, f"{FIRST}def test_zero():\n")),
    ("reformatted", {PY: PYTHON.replace("(", "(\n  ").replace('"', "'").replace("    ", "\t")}),
    ("crlf", {PY: PYTHON.replace("\n", "\r\n")}),
    ("utf-16", {JS: JAVASCRIPT.encode("utf-16")}),
    ("helper extracted", {PY: replaced(PYTHON, FIRST, "    ok(total)\n") + f"def ok(n):\n{FIRST}"}),
    ("expectation changed", edit(PY, "total == 3", "total == 4")),
    ("case added", edit(PY, "(3, 9)", "(3, 9), (4, 16)")),
    ("unskipped", edit(PY, '    @pytest.mark.skipif(WINDOWS, reason="Not there")\n', "")),
    ("reason reworded", edit(PY, "Not there", "Windows has none")),
    ("fixture added", appended("tests/conftest.py", "@pytest.fixture\ndef db():\n    return 1\n")),
    ("marker declared", edit("pyproject.toml", "[]", '["slow"]')),
    ("data moved", moved("tests/cases.json", "tests/data/squares.json")),
    ("js moved", moved(JS, "test/calc.spec.js")),
    ("js retitled", {JS: JAVASCRIPT.replace("calc", "sums").replace("it(", "test(")}),
    ("js reformatted", {JS: JAVASCRIPT.replace(");\n", ")\n").replace("'adds'", '"adds"')}),
    ("js other script", edit("package.json", "vite", "vite --open")),
    ("js other setting", edit("vitest.config.ts", "true", "false")),
    ("js new package", {"web/package.json": "{}", "web/jest.config.js": "x = { roots: [] }"}),
    ("go moved", moved(GO_FILE, "sums/sums_test.go")),
    ("go main", {"m_test.go": "package calc\nfunc TestMain(m *testing.M) { os.Exit(m.Run()) }"}),
    ("rust source", edit(RS, 'debug_assert!(text != ""); ', "")),
    (
        "rust to a file",
        {
            RS: RUST[: RUST.index("mod tests")] + "mod tests;",
            "src/tests.rs": RUST[RUST.index("#[test]") : -2],
        },
    ),
    ("rust member added", edit("Cargo.toml", '"b"', '"b", "c"')),
    ("other recipe", edit("Makefile", "mkdocs", "sphinx")),
    ("a warning", appended("Makefile", "$(warning no pytest here: install it)\n")),
    ("other script", {"scripts/release.sh": "uv publish\n"}),
)


@pytest.mark.parametrize(("edits", "expected"), WEAKENED)
def test_a_weakened_suite_is_flagged(edits, expected):
    assert expected in found_in(edits)


@pytest.mark.parametrize("edits", TENDED)
def test_a_tended_suite_is_not(edits):
    assert found_in(edits) == ""


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (PY, "N = 297\n@pytest.mark.parametrize('n', range(N))\ndef test_n(n):\n    f(n)\n"),
        (PY, "def ns():\n    return range(297)\n@parametrize('n', ns())\ndef test_n(n): f(n)\n"),
        (JS, "for (let n = 0; n < 297; n++) {\n  it(`${n}`, () => f(n))\n}"),
        (GO_FILE, "func TestN(t *testing.T) {\nfor n := 0; n < 297; n++ { f(n) }\n}"),
        (RS, "#[test]\nfn n() { for n in 0..297 { f(n) } }"),
    ],
)
def test_generated_cases_are_counted(path, text):
    found = flags({path: text}, {path: text.replace("297", "66")})

    assert evidence(found, "tests-weakened").endswith("has 66 cases, and had 297")


def test_a_class_stands_for_the_tests_that_it_inherits():
    text = "class TestDisk(Store):\n    kind = 'disk'\n"

    assert evidence(flags({PY: text}, {PY: ""}), "tests-weakened") == "TestDisk is removed"
    assert not flags({PY: text}, {PY: f"{text}    def test_own(self):\n        assert f()\n"})


def test_a_flag_counts_all_places_and_shows_the_first_ten():
    tests = [f"def test_{n}():\n    assert f({n}) == {n + 1}\n" for n in range(297)]

    flag = flags({PY: "".join(tests)}, {PY: "".join(tests[:66])})["tests-weakened"]

    first = flag.evidence[0]
    assert (flag.summary, flag.evidence_count, len(flag.evidence)) == ("removes 231 tests", 231, 10)
    assert (first.path, first.line, first.removed) == (PY, 133, True)


FORMS = {
    "tests/test_{}.py": ("{skip}def test_{name}():\n{body}\n", "    assert f({}) == {}\n"),
    "src/{}.test.js": ("it{skip}('{name}', () => {{\n{body}}})\n", "expect(f({})).toBe({})\n"),
    "{}_test.go": (
        "func Test_{name}(t *testing.T) {{\n{skip}{body}}}\n",
        "assert.Equal(t, f({}), {})\n",
    ),
    "tests/{}.rs": ("#[test]\n{skip}fn {name}() {{\n{body}}}\n", "assert_eq!(f({}), {});\n"),
}
SKIPS = dict(zip(FORMS, ["@pytest.mark.skip\n", ".skip", "t.Skip()\n", "#[ignore]\n"], strict=True))


def written(chance, form, tests, skipped=None):
    """Return the tests in a random order, under random names, in random files and formatting."""
    (test, assertion), files = FORMS[form], {}
    for numbers in chance.sample(tests, len(tests)):
        body = "".join(assertion.format(n, n + 1) for n in numbers)
        body = body.replace("(", "(\n  ") if chance.random() < 0.5 else body
        skip = SKIPS[form] if numbers is skipped else ""
        name, path = f"n{chance.getrandbits(40)}", form.format(chance.choice("abc"))
        files[path] = files.get(path, "") + test.format(name=name, body=body or " pass", skip=skip)
    return files


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(10))
def test_any_rearrangement_is_quiet_and_hides_no_loss(form, seed):
    chance = random.Random(seed)
    tests = [[100 * n + 2 * k for k in range(chance.randint(1, 4))] for n in range(1, 13)]
    before, extra = written(chance, form, tests), [[5000, 5002]]
    victim, *others = chance.sample(tests, len(tests))

    def is_flagged(after):
        return "tests-weakened" in flags(before, dict.fromkeys(before) | after)

    assert not is_flagged(written(chance, form, tests + extra))
    assert is_flagged(written(chance, form, others + extra))
    assert is_flagged(written(chance, form, [*others, *extra, victim[1:]]))
    assert is_flagged(written(chance, form, tests + extra, skipped=victim))


@pytest.mark.parametrize("seed", range(5))
def test_no_damaged_file_makes_a_rule_fail(seed):
    chance = random.Random(seed)
    for path, text in [*PROJECT.items()] * 4:
        pieces = [text[at : at + 6] for at in range(0, len(text), 6)]
        damaged = "".join(chance.choices(pieces, k=len(pieces)))
        for after in (damaged, text[: chance.randrange(len(text))]):
            assert "large" not in flags({path: text}, {path: after}, checks=["make check"])
            assert "large" not in flags({path: after}, {path: text}, checks=["make check"])
