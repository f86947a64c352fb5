import json
import random
from urllib.parse import quote

import pytest

from shiftboss.access.v1.roles_pb2 import Role
from shiftboss.chat.v1.item_pb2 import Diff, Item, ToolCall
from shiftboss.scheduler.v1.approval_pb2 import Approval
from shiftboss_common.auth.tokens import Caller, Signer
from shiftboss_common.contracts.task_secrets import is_secret_name, mask_approval, mask_message
from shiftboss_common.rpc.invitations import write_invitation
from shiftboss_common.rpc.remote import Remote
from shiftboss_common.text.masking import MASK, TOKENS_ONLY, Masker
from shiftboss_common.text.plain import one_line

SIGNER = Signer(b"k" * 32)
TOKEN = SIGNER.sign(Caller("owner", Role.Value("ROLE_OWNER")))
INVITATION = write_invitation(Remote("attic:7410", "", "attic", TOKEN))
KEY = "dummy-4f9a7c1e2b"
LINES = "-----BEGIN DUMMY-----\nZHVtbXkga2V5\nab==\n-----END DUMMY-----\n"
ODD = 'pä"ss\\wörd 😀/x'


@pytest.mark.parametrize("role", Role.values())
@pytest.mark.parametrize("id", ["", "owner", "0f3a9c1b2d4e", "12-1-0f3a9c"])
def test_every_token_that_is_signed_is_masked(role, id):
    token = SIGNER.sign(Caller(id, role, "m" * 200))

    assert TOKENS_ONLY.mask(f"/login?code={token}&next=/") == f"/login?code=eyJ{MASK}&next=/"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param(f"join {INVITATION}.", f"join shiftboss1_{MASK}.", id="an invitation"),
        pytest.param(f"{TOKEN[:-10]}…", f"eyJ{MASK}…", id="a token that was cut"),
        pytest.param("begins with shiftboss1_;", "begins with shiftboss1_;", id="only the prefix"),
        pytest.param("eyJhbGciOiJSUzI1NiJ9.e30.c2ln", None, id="someone else's JWT"),
        pytest.param(f"a{KEY}{KEY}b", f"a{MASK}{MASK}b", id="twice, inside a word"),
        pytest.param("1234567 12345678", f"1234567 {MASK}", id="seven and eight characters"),
        pytest.param(f"<{LINES}>", f"<{MASK}>", id="several lines"),
        pytest.param("+ZHVtbXkga2V5\r\n", f"+{MASK}\r\n", id="one of those lines"),
        pytest.param(json.dumps([LINES, ODD]), f'["{MASK}", "{MASK}"]', id="as JSON"),
        pytest.param(json.dumps(ODD, ensure_ascii=False), f'"{MASK}"', id="as JSON in UTF-8"),
        pytest.param(f"u:{quote(ODD, safe='')}@", f"u:{MASK}@", id="in a URL"),
        pytest.param(f"url={TOKEN};tail-of-it", MASK, id="a secret that holds a token"),
        pytest.param("\ud800 is no text", None, id="a lone surrogate"),
    ],
)
def test_what_is_masked(text, expected):
    masker = Masker([KEY, LINES, ODD, "1234567", "12345678", f"url={TOKEN};tail-of-it"])

    assert masker.mask(text) == (expected or text)


@pytest.mark.parametrize(
    "name",
    "KEY API_KEY APIKEY apiKey KEYS SSHKEY COMMONKEY MONKEY_KEY npm_token TOKEN2 CLIENTSECRET"  # noqa: SIM905
    " PGPASSWORD PassWord DB_PASS KEYFILE".split(),
)
def test_names_that_say_secret(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name", ["MONKEY", "chaosMonkey", "KEYBOARD_LAYOUT", "TOKENIZERS_PARALLELISM", "BYPASS", "CI"]
)
def test_names_that_do_not(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize("seed", range(300))
def test_a_stream_gives_the_same_however_it_is_split(seed):
    chance = random.Random(seed)
    repetitive = ["".join(chance.choices("ab", k=chance.randint(8, 12))) for _ in range(3)]
    secrets = [KEY, f"{KEY}-longer", LINES, ODD, "shiftboss", "everything", *repetitive]
    whole = [*secrets, TOKEN, INVITATION]
    starts = [text[: chance.randrange(len(text))] for text in whole]
    pieces = chance.choices([*whole, *starts, *"abes. \n"], k=30)
    data = f"{''.join(pieces)}\0".encode()
    cuts = sorted(chance.sample(range(len(data)), chance.choice([1, 20, len(data)])))
    masker = Masker(secrets)
    stream = masker.stream()

    parts = [stream.feed(data[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]

    masked = b"".join(parts)
    assert masked == masker.mask_bytes(data) and stream.flush() == b""
    assert len(masked) <= len(data)
    assert not [secret for secret in whole if secret.encode() in masked]


@pytest.mark.parametrize("text", ["Continue", "50 files", "they", "shiftboss", "héllo", "Key? "])
def test_a_stream_holds_nothing_back_that_begins_no_secret(text):
    assert Masker([KEY]).stream().feed_text(text) == text


@pytest.mark.parametrize(
    ("text", "rest"),
    [
        ("and", "d"),
        (KEY[:7], KEY[:7]),
        (KEY[:8], MASK),
        (KEY, ""),
        (TOKEN, MASK),
        (TOKEN[:5], "hb"),
    ],
)
def test_the_end_of_a_stream_gives_what_was_held(text, rest):
    stream = Masker([KEY]).stream()
    stream.feed_text(text)

    assert (stream.flush_text(), stream.feed_text("next")) == (rest, "next")


def test_a_secret_that_a_cut_has_split_is_masked():
    masker = Masker([KEY])
    asked = Approval(title=one_line(f"curl {KEY}", 16), command=f"curl {KEY[:9]}", truncated=True)

    mask_approval(asked, masker)

    assert (asked.title, asked.command) == (f"curl {MASK}…", f"curl {MASK}")


def test_all_the_text_of_an_item_is_masked_but_not_its_ids():
    def item(text):
        return Item(id=KEY, run=KEY, tool=ToolCall(output=text, diffs=[Diff(patch=text)]))

    mask_message(masked := item(KEY), Masker([KEY]))

    assert masked == item(MASK)
