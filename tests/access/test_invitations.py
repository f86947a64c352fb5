import asyncio
import io
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftboss.access.v1 import access_pb2, access_pb2_grpc, invitations_pb2_grpc
from shiftboss.access.v1 import invitations_pb2 as pb
from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE, ROLE_OWNER, ROLE_SERVICE, ROLE_VIEWER
from shiftboss_access.invitations import LIFETIME, ServerInfo
from shiftboss_access.service import open_access
from shiftboss_cli.daemon.redeeming import invitation_in
from shiftboss_common.auth.tokens import unverified_caller
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.rpc.invitations import read_invitation, write_invitation
from shiftboss_common.rpc.remote import Address, Remote
from tests.support.checks import refused

PEM = "-----BEGIN CERTIFICATE-----\nAAECAwA=\n-----END CERTIFICATE-----\n"
SERVER = Remote("boss.example.net:7422", PEM, "shiftboss.internal", "a.b.c")
TEXT = write_invitation(SERVER)


@pytest.fixture
async def stub(host, home, clock):
    server_info = ServerInfo("attic", lambda asked: Remote(str(asked or "attic:7422")))
    await host.start("access", open_access(home, host.signer, clock, server_info=server_info))
    return invitations_pb2_grpc.InvitationServiceStub(host.link("access").channel)


def bearing(secret):
    return {"metadata": [("authorization", f"Bearer {secret}")]}


def invite(stub, by=None, **fields):
    request = pb.CreateInvitationRequest(invitation={"join": True, **fields})
    return stub.CreateInvitation(request, **(bearing(by) if by else {}))


def redeem(stub, invitation, machine="mini", **fields):
    request = pb.RedeemInvitationRequest(**{"machine": machine, "join": True, **fields})
    return stub.RedeemInvitation(request, **bearing(read_invitation(invitation.text).token))


async def test_an_invitation_is_traded_for_a_token_that_names_the_machine(stub):
    answer = await redeem(stub, await invite(stub, login_role=ROLE_VIEWER))

    machine, login = unverified_caller(answer.machine_token), unverified_caller(answer.login_token)
    assert (machine.role, machine.subject, machine.has_joined) == (ROLE_MACHINE, "mini", True)
    assert login.role == answer.login_role == ROLE_VIEWER


async def test_of_many_who_race_for_an_invitation_one_gets_in(stub):
    invitation = await invite(stub)

    tries = [redeem(stub, invitation, f"m{n}") for n in range(8)]
    outcomes = await asyncio.gather(*tries, return_exceptions=True)

    refusals = [outcome.details() for outcome in outcomes if isinstance(outcome, Exception)]
    assert len(refusals) == 7 and all("used already" in message for message in refusals)


async def test_an_invitation_lasts_an_hour(stub, clock):
    first, second = await invite(stub), await invite(stub)

    clock.advance(LIFETIME - timedelta(seconds=1))
    assert (await redeem(stub, first)).machine_token
    clock.advance(timedelta(seconds=1))
    with refused("UNAUTHENTICATED", "expired", "shiftboss invite"):
        await redeem(stub, second, "other")


async def test_a_lost_answer_is_fetched_again_until_the_machine_is_removed(stub, clock):
    invitation = await invite(stub, login_role=ROLE_OWNER)
    first = await redeem(stub, invitation, request_id="mine")
    clock.advance(2 * LIFETIME)

    assert await redeem(stub, invitation, "renamed", request_id="mine") == first
    await stub.RevokeMachine(pb.RevokeMachineRequest(machine="mini"))
    with refused("UNAUTHENTICATED", "used already"):
        await redeem(stub, invitation, request_id="mine")


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({"machine": "attic"}, "ALREADY_EXISTS", "the server's own"),
        ({"machine": "MINI"}, "ALREADY_EXISTS", "machines remove mini"),
        ({"machine": ""}, "INVALID_ARGUMENT", "not a name"),
        ({"machine": "../x"}, "INVALID_ARGUMENT", "not a name"),
        ({"machine": "new", "join": False}, "FAILED_PRECONDITION", "only joins"),
    ],
)
async def test_a_refusal_does_not_spend_the_invitation(stub, fields, status, message):
    await redeem(stub, await invite(stub))
    invitation = await invite(stub)

    with refused(status, message):
        await redeem(stub, invitation, **fields)

    assert (await redeem(stub, invitation, "new")).machine == "new"


async def test_an_invitation_to_log_in_joins_no_machine(stub):
    invitation = await invite(stub, join=False, login_role=ROLE_OWNER)

    with refused("FAILED_PRECONDITION", "only logs in"):
        await redeem(stub, invitation)
    answer = await redeem(stub, invitation, "attic", join=False)
    assert answer.login_token and not answer.machine_token


async def test_revoking_a_machine_takes_its_log_in_too_and_frees_its_name(stub, host):
    answer = await redeem(stub, await invite(stub, login_role=ROLE_OWNER))
    await redeem(stub, await invite(stub), "other")
    left_behind = await invite(stub, by=answer.login_token)

    request = pb.RevokeMachineRequest(machine="mini")
    revoked = await stub.RevokeMachine(request, **bearing(host.token(ROLE_SERVICE)))

    ids = [
        unverified_caller(token).token_id for token in (answer.machine_token, answer.login_token)
    ]
    access = access_pb2_grpc.AccessServiceStub(host.link("access").channel)
    tokens = (await access.ListTokens(access_pb2.ListTokensRequest())).tokens
    assert revoked.token_ids == ids == [t.id for t in tokens if t.HasField("revoke_time")]
    with refused("UNAUTHENTICATED", "now revoked"):
        await redeem(stub, left_behind)
    assert (await redeem(stub, await invite(stub))).machine == "mini"


@pytest.mark.parametrize(
    "fields",
    [{"join": False}, {"login_role": ROLE_SERVICE}, {"address": "0.0.0.0"}, {"address": "a b"}],
)
async def test_an_invitation_that_could_not_work_is_refused(stub, fields):
    with refused("INVALID_ARGUMENT"):
        await invite(stub, **fields)


@pytest.mark.parametrize(
    "pasted", [TEXT, f"\ufeff {TEXT}\r\n", f'"{TEXT}"', f"{TEXT[:40]}\n  {TEXT[40:]}"]
)
def test_an_invitation_survives_being_pasted(pasted):
    assert read_invitation(pasted) == SERVER


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_invitation_may_be_saved_as_windows_does(monkeypatch, encoding):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(f"{TEXT}\r\n".encode(encoding))))

    assert invitation_in("-") == SERVER


@given(st.integers(0, len(TEXT) - 1), st.integers(1, 40), st.text(max_size=3))
def test_a_mangled_invitation_is_never_read_as_another(at, cut, added):
    try:
        assert read_invitation(TEXT[:at] + added + TEXT[at + cut :]) == SERVER
    except InvalidArgument as error:
        assert TEXT[20:30] not in str(error)


@pytest.mark.parametrize(
    ("text", "written"),
    [("mini.local", "mini.local"), ("::", "[::]"), ("[::1]:7", "[::1]:7"), ("0.0.0.0:0",) * 2],
)
def test_an_address_has_a_host_and_may_have_a_port(text, written):
    assert str(Address.parse(text)) == written


@pytest.mark.parametrize("text", ["", "7422", ":7422", "a:65536", "https://a", "[a]", "a:", "é"])
def test_anything_else_is_no_address(text):
    with pytest.raises(ValueError, match="not an address"):
        Address.parse(text)
