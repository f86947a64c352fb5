import json

import pytest

from shiftboss.access.v1 import passkey_pb2 as pb
from shiftboss.access.v1.roles_pb2 import ROLE_SERVICE
from shiftboss.internal.access.v1.challenges_pb2 import (
    CreateChallengeRequest,
    RedeemChallengeRequest,
)
from shiftboss.internal.access.v1.challenges_pb2_grpc import ChallengeServiceStub
from shiftboss_access import passkey_store, passkeys
from shiftboss_access.origins import passkey_origins
from tests.support.checks import refused
from tests.support.passkeys import LOCAL, PRESENT, PUBLIC, Authenticator, Person


@pytest.fixture
async def newcomer(host, home, clock):
    person = Person(host)
    await person.start_access(home, clock)
    return person


@pytest.fixture
async def person(newcomer):
    newcomer.first = await newcomer.enrol(title="Laptop")
    return newcomer


@pytest.fixture
def service(host):
    return ChallengeServiceStub(host.link("access", ROLE_SERVICE).channel)


async def listed(person, **fields):
    return (await person.access.ListPasskeys(pb.ListPasskeysRequest(**fields))).passkeys


async def sign(person, passkey=None, **change):
    passkey = passkey or person.passkey
    request = pb.CreatePasskeyChallengeRequest(origin=passkey.origin, **change)
    return passkey.sign((await person.access.CreatePasskeyChallenge(request)).options_json)


async def grant(person, origin=LOCAL, assertion=None):
    assertion = await sign(person, grant_origin=origin) if assertion is None else assertion
    request = pb.CreatePasskeyGrantRequest(origin=origin, assertion=assertion)
    return (await person.access.CreatePasskeyGrant(request)).code


async def begin(person, **fields):
    request = pb.BeginPasskeyRequest(**{"origin": LOCAL, **fields})
    return (await person.access.BeginPasskey(request)).options_json


def finish(person, credential, **fields):
    return person.access.CreatePasskey(pb.CreatePasskeyRequest(credential=credential, **fields))


def remove(person, id, assertion):
    return person.access.DeletePasskey(pb.DeletePasskeyRequest(id=id, assertion=assertion))


@pytest.mark.parametrize(
    ("gateway", "public_url", "origins"),
    [
        (LOCAL, "", [LOCAL]),
        (LOCAL, LOCAL, [LOCAL]),
        (LOCAL, PUBLIC, [LOCAL, PUBLIC]),
        ("http://[::1]:7421", "", [LOCAL]),
        ("http://localhost:80", "", ["http://localhost"]),
        (LOCAL, "http://boss.localhost:81", [LOCAL, "http://boss.localhost:81"]),
        (LOCAL, "http://boss.example.net", [LOCAL]),
        (LOCAL, "https://192.0.2.1", [LOCAL]),
        ("", "", []),
    ],
)
def test_passkeys_work_at_localhost_and_at_a_name_with_a_certificate(gateway, public_url, origins):
    assert passkey_origins(gateway, public_url) == origins


@pytest.mark.parametrize("origin", ["", "http://127.0.0.1:7421", "http://localhost:8000"])
async def test_a_caller_cannot_choose_an_origin_of_its_own(newcomer, origin):
    with refused("INVALID_ARGUMENT", LOCAL, PUBLIC):
        await begin(newcomer, origin=origin)


@pytest.mark.parametrize("flaw", [{"origin": "http://localhost:8000"}, {"flags": PRESENT}])
async def test_a_flawed_enrolment_is_refused(newcomer, flaw):
    vars(newcomer.passkey).update(flaw)

    with refused("PERMISSION_DENIED"):
        await finish(newcomer, newcomer.passkey.create(await begin(newcomer)))

    assert not await listed(newcomer)


@pytest.mark.parametrize("code", ["", "guessed"])
async def test_only_the_first_passkey_is_enrolled_by_a_token_alone(person, code):
    for origin in (LOCAL, PUBLIC):
        with refused("PERMISSION_DENIED", "must vouch"):
            await person.enrol(Authenticator(origin), code)
    with refused("PERMISSION_DENIED"):
        await grant(person, assertion=code)

    assert [(p.title, p.host) for p in await listed(person)] == [("Laptop", "localhost")]


async def test_an_enrolment_begun_before_the_first_passkey_needs_a_grant_too(newcomer):
    early = Authenticator().create(await begin(newcomer))
    await newcomer.enrol()

    with refused("PERMISSION_DENIED", "must vouch"):
        await finish(newcomer, early)


async def test_a_passkey_vouches_for_one_at_the_other_name(person, service):
    phone, asking = Authenticator(PUBLIC), CreateChallengeRequest(purpose="x", origin=PUBLIC)
    with refused("FAILED_PRECONDITION", "boss.example.net", LOCAL):
        await service.CreateChallenge(asking)

    enrolled = await person.enrol(phone, await grant(person, PUBLIC))

    options = (await service.CreateChallenge(asking)).options_json
    assert len(json.loads(options)["allowCredentials"]) == 1
    person.passkey.origin = PUBLIC
    with refused("PERMISSION_DENIED", "not enrolled for boss.example.net"):
        await service.RedeemChallenge(
            RedeemChallengeRequest(purpose="x", assertion=person.passkey.sign(options))
        )
    request = RedeemChallengeRequest(purpose="x", assertion=phone.sign(options))
    assert (await service.RedeemChallenge(request)).id == enrolled.id


async def test_a_grant_is_good_once_at_one_origin_for_ten_minutes(person, clock):
    used, late = await grant(person), await grant(person)
    second, third = [Authenticator().create(await begin(person, grant=used)) for _ in range(2)]

    with refused("PERMISSION_DENIED", "another address"):
        await person.enrol(Authenticator(PUBLIC), used)
    await finish(person, second, grant=used)
    with refused("PERMISSION_DENIED", "was used"):
        await finish(person, third, grant=used)
    clock.advance(passkeys.GRANT_LIFETIME)
    with refused("PERMISSION_DENIED", "expired"):
        await person.enrol(Authenticator(), late)

    assert len(await listed(person)) == 2


async def test_a_grant_is_not_in_the_database(person, home):
    code = await grant(person)

    assert all(code.encode() not in path.read_bytes() for path in home.path.glob("access.db*"))


async def test_an_assertion_for_anything_else_buys_no_grant(person, service):
    request = CreateChallengeRequest(purpose=f"vouch:{LOCAL}")
    for_a_service = person.passkey.sign((await service.CreateChallenge(request)).options_json)

    for assertion in (for_a_service, await sign(person, grant_origin=PUBLIC)):
        with refused("PERMISSION_DENIED", "another change"):
            await grant(person, LOCAL, assertion)


async def test_an_owner_cannot_make_the_calls_of_a_service(person, host):
    with refused("PERMISSION_DENIED"):
        await ChallengeServiceStub(host.link("access").channel).CreateChallenge(
            CreateChallengeRequest(purpose="x")
        )


async def test_a_passkey_is_not_enrolled_twice(person):
    with refused("ALREADY_EXISTS"):
        await person.enrol(grant=await grant(person))


async def test_a_removal_takes_a_passkey_and_voids_what_the_removed_one_could_do(person):
    key = Authenticator()
    second = await person.enrol(key, await grant(person))
    left_open = await grant(person)
    for assertion in ("", await sign(person, delete_passkey=second.id)):
        with refused("PERMISSION_DENIED"):
            await remove(person, person.first.id, assertion)

    await remove(person, person.first.id, await sign(person, key, delete_passkey=person.first.id))

    assert [passkey.id for passkey in await listed(person)] == [second.id]
    with refused("PERMISSION_DENIED", "not enrolled"):
        await grant(person)
    with refused("PERMISSION_DENIED", "must vouch"):
        await person.enrol(Authenticator(), left_open)


async def test_the_last_passkey_stays_even_if_its_removal_was_signed(person):
    second = await person.enrol(Authenticator(), await grant(person))
    ids = (second.id, person.first.id)
    one, other = [await sign(person, delete_passkey=id) for id in ids]

    await remove(person, second.id, one)
    with refused("FAILED_PRECONDITION", "last passkey"):
        await remove(person, person.first.id, other)


async def test_passkeys_come_in_pages(person):
    second = await person.enrol(Authenticator(), await grant(person))

    page = await person.access.ListPasskeys(pb.ListPasskeysRequest(page_size=1))

    assert [passkey.id for passkey in page.passkeys] == [person.first.id]
    assert list(await listed(person, page_token=page.next_page_token)) == [second]


async def test_open_challenges_are_bounded_and_the_oldest_gives_way(person, clock, monkeypatch):
    monkeypatch.setattr(passkey_store, "MAX_OPEN_TICKETS", 2)
    signed = []
    for _ in range(3):
        signed.append(await sign(person, grant_origin=LOCAL))
        clock.advance(passkeys.GRANT_LIFETIME / 100)

    with refused("PERMISSION_DENIED"):
        await grant(person, LOCAL, signed[0])
    assert await grant(person, LOCAL, signed[1])
