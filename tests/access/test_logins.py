import asyncio
from datetime import timedelta

import pytest

from shiftboss.access.v1 import access_pb2 as pb
from shiftboss.access.v1 import access_pb2_grpc
from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE, ROLE_OWNER, ROLE_UNSPECIFIED, ROLE_VIEWER
from shiftboss_access.logins import LIFETIME
from shiftboss_access.service import open_access
from tests.support.checks import refused


@pytest.fixture
async def access(host, home, clock):
    await host.start("access", open_access(home, host.signer, clock))
    return access_pb2_grpc.AccessServiceStub(host.link("access").channel)


def bearing(secret):
    return {"metadata": [("authorization", f"Bearer {secret}")]}


def issue(access, role=ROLE_UNSPECIFIED, **options):
    request = pb.CreateLoginCodeRequest(login_code=pb.LoginCode(role=role))
    return access.CreateLoginCode(request, **options)


def redeem(access, code, title="Firefox on Linux"):
    return access.RedeemLoginCode(pb.RedeemLoginCodeRequest(title=title), **bearing(code.code))


@pytest.mark.parametrize(
    ("asked", "role"), [(ROLE_UNSPECIFIED, ROLE_OWNER), (ROLE_VIEWER, ROLE_VIEWER)]
)
async def test_a_code_is_traded_for_a_token_that_is_listed_as_a_device(access, asked, role):
    token = await redeem(access, await issue(access, asked))

    [listed] = (await access.ListTokens(pb.ListTokensRequest())).tokens
    assert (listed.id, listed.role, listed.title) == (token.id, role, "Firefox on Linux")
    assert listed.device and token.secret


async def test_of_many_who_bring_one_code_only_one_gets_in(access):
    code = await issue(access)

    tries = await asyncio.gather(*(redeem(access, code) for _ in range(8)), return_exceptions=True)

    assert sum(isinstance(outcome, pb.Token) for outcome in tries) == 1


async def test_a_code_expires(access, clock):
    early, late = await issue(access), await issue(access)
    clock.advance((LIFETIME - timedelta(seconds=1)).total_seconds())
    await redeem(access, early)
    clock.advance(1)

    with refused("UNAUTHENTICATED", "expired"):
        await redeem(access, late)


async def test_a_code_is_good_for_nothing_else_and_outlasts_a_refusal(access):
    code = await issue(access)

    with refused("PERMISSION_DENIED", "invited"):
        await issue(access, **bearing(code.code))
    with refused("INVALID_ARGUMENT", "200 characters"):
        await redeem(access, code, "x" * 201)
    assert (await redeem(access, code)).secret


async def test_no_code_is_issued_for_a_machine(access):
    with refused("INVALID_ARGUMENT", "two roles"):
        await issue(access, ROLE_MACHINE)


async def test_revoking_a_device_voids_the_codes_that_it_asked_for(access):
    stolen = await redeem(access, await issue(access))
    spare = await issue(access, **bearing(stolen.secret))

    await access.RevokeToken(pb.RevokeTokenRequest(id=stolen.id))

    with refused("UNAUTHENTICATED", "used already"):
        await redeem(access, spare)


async def test_a_viewer_revokes_its_own_device_and_nothing_else(access):
    own, other = [await redeem(access, await issue(access, ROLE_VIEWER)) for _ in range(2)]
    shared = await access.CreateToken(pb.CreateTokenRequest(token={"role": ROLE_VIEWER}))

    for bearer, id in ((own, other.id), (own, "unknown"), (shared, shared.id)):
        with refused("PERMISSION_DENIED", "only its own device's"):
            await access.RevokeToken(pb.RevokeTokenRequest(id=id), **bearing(bearer.secret))
    await access.RevokeToken(pb.RevokeTokenRequest(id=own.id), **bearing(own.secret))

    tokens = (await access.ListTokens(pb.ListTokensRequest())).tokens
    assert [token.HasField("revoke_time") for token in tokens] == [True, False, False]
