"""Tokens are checked against PyJWT, which signed those of release 0.1.0."""

import jwt
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE
from shiftboss_common.auth.tokens import Caller, Signer, unverified_caller
from shiftboss_common.errors import Unauthenticated

KEY = b"k" * 64
CLAIMS = {"jti": "id", "role": ROLE_MACHINE, "sub": "attic"}
TOKEN = jwt.encode(CLAIMS, KEY, "HS256")
HEADER, BODY, SIGNATURE = TOKEN.split(".")
OTHER_BODY = jwt.encode({**CLAIMS, "sub": "cellar"}, KEY, "HS256").split(".")[1]


@given(st.text(), st.text())
def test_a_token_is_the_one_that_pyjwt_makes(id, subject):
    caller, signer = Caller(id, ROLE_MACHINE, subject), Signer(KEY)
    token = jwt.encode({"jti": id, "role": ROLE_MACHINE, "sub": subject}, KEY, "HS256")

    assert signer.sign(caller) == token
    assert signer.verify(token) == unverified_caller(token) == caller


@pytest.mark.parametrize(
    "token",
    [
        pytest.param("", id="empty"),
        pytest.param(jwt.encode(CLAIMS, b"o" * 32, "HS256"), id="another key"),
        pytest.param(jwt.encode(CLAIMS, KEY, "HS512"), id="another algorithm"),
        pytest.param(jwt.encode(CLAIMS, None, "none"), id="unsigned"),
        pytest.param(f"{HEADER}.{OTHER_BODY}.{SIGNATURE}", id="other claims"),
        pytest.param(f"{HEADER}.{BODY}", id="no signature"),
        pytest.param(TOKEN[:-1], id="cut short"),
        pytest.param(f"{TOKEN}.{SIGNATURE}", id="a fourth part"),
        pytest.param(f"é\udcff{TOKEN}", id="not ASCII"),
    ],
)
def test_any_other_token_is_refused(token):
    with pytest.raises(Unauthenticated, match="did not issue that token"):
        Signer(KEY).verify(token)


@pytest.mark.parametrize(
    "claims",
    [b"", b"\xff", b"[]", b"{}", b"[" * 5000, b'{"jti": 1, "role": 1, "sub": ""}'],
    ids=["empty", "not text", "a list", "no claims", "nested deeply", "a number for an id"],
)
def test_a_token_with_malformed_claims_names_no_caller(claims):
    assert unverified_caller(jwt.PyJWS().encode(claims, KEY, "HS256")) is None
