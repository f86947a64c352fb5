"""Values that programs often mishandle, and ways to mix them into valid input."""

import copy

TEXTS = [
    *("", " ", "\n", "\0", "a\0b", "\r\n", "\t", "\x1b[2J", "\u202e", "\ufeff", "\u2028", "\x85"),
    *("0", "-1", "+1", "01", " 1", "1.0", "1e3", "1_0", "²", "٣", "１", "9" * 19, "9" * 4400),
    *("nan", "inf", "none", "null", "true", "*", "%", "_", "\\", "'", '"', '""', "{", "{0}", "%s"),
    *(".", "..", "/", "//", "a/b", "~", "~nobody-here", "-", "--", "a:b", "a,b", "a=b", "[", "(?"),
    *("İ", "ß", "ﬃ", "e\u0301", "\N{ROBOT FACE}", "\U0010ffff", "日本語", "<b>", "NEAR(", "a OR"),
    *("{}", "[]", "[1]", '{"id": 1}', '"\\ud800"', "[" * 2000, "http://[", "http://a:b", "::1"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2027-02-30", "99999d", "0.1ms"),
    *("a" * 65, "é" * 300, "a/" * 2100, "x" * 70_000),
]
INTEGERS = [0, 1, -1, 2, 20, 101, 1001, 65_536, 253_402_300_799, 253_402_300_800, -62_135_596_801]
INTEGERS += [edge for bits in (31, 32, 53, 63) for edge in (2**bits - 1, 2**bits, -(2**bits))]
FLOATS = [0.0, -0.0, 0.5, -1.5, 5e-324, 1e308, float("inf"), float("-inf"), float("nan")]
SHAPES = [True, False, [], [[]], [""], ["x"], [1], [{}], {}, {"": ""}, {"type": []}]


def spliced(text, random, pieces=TEXTS):
    """Return the text with a stretch of it replaced, dropped or repeated."""
    start = random.randint(0, len(text))
    end = min(len(text), start + random.choice((0, 0, 1, 1, 5, 50)))
    middle = random.choice((random.choice(pieces),) * 3 + (text[:0], text[start:end] * 2))
    return text[:start] + middle + text[end:]


def damaged(content, random):
    """Return bytes as a bad disk or an interrupted copy would leave them."""
    if random.random() < 0.2:
        return content[: random.randint(0, len(content))]
    return spliced(content, random, [random.randbytes(1), b"\0", b"\xff", b"\n", b"\xed\xa0\x80"])


def misfit(random, *more):
    return copy.deepcopy(random.choice(random.choice((TEXTS, INTEGERS, FLOATS, SHAPES, *more))))


def mutated(document, random, *more):
    """Return a copy of nested lists and dicts with a few values changed, moved or dropped."""
    document = copy.deepcopy(document)
    for _ in range(random.choice((1, 1, 2, 3, 8))):
        if not (found := list(slots(document))):
            break
        (holder, key), (other, other_key) = random.choices(found, k=2)
        value, kind = holder[key], random.randrange(8)
        if kind == 0:
            del holder[key]
        elif kind == 1:  # Such as an id that two records share, or a record that is its own parent.
            namesakes = [each[key] for each, name in found if name == key]
            holder[key] = copy.deepcopy(random.choice(namesakes))
        elif kind == 2:
            holder[key] = copy.deepcopy(other[other_key])
        elif kind == 3 and isinstance(value, list):
            value += copy.deepcopy(value)
            random.shuffle(value)
        elif kind < 6 and isinstance(value, str):
            holder[key] = random.choice((spliced(value, random), random.choice(TEXTS)))
        elif kind < 6 and isinstance(value, int | float):
            holder[key] = random.choice(INTEGERS + FLOATS)
        else:
            holder[key] = misfit(random, *more)
    return document


def slots(value):
    """Yield each list or dict within a value, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])
