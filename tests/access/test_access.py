import asyncio

import pytest

from shiftboss.access.v1 import access_pb2, access_pb2_grpc
from shiftboss.access.v1.roles_pb2 import (
    ROLE_MACHINE,
    ROLE_OWNER,
    ROLE_SERVICE,
    ROLE_UNSPECIFIED,
    ROLE_VIEWER,
)
from shiftboss_access import store
from shiftboss_access.service import open_access
from shiftboss_access.tokens import Tokens
from shiftboss_common.auth.guard import Guard
from shiftboss_common.db.storage import open_database
from shiftboss_common.errors import Unauthenticated
from shiftboss_common.loops import in_background
from shiftboss_common.rpc.revocations import RevocationFollower
from shiftboss_common.times import from_timestamp
from tests.support.checks import assert_migrations_match, eventually, refused
from tests.support.logs import capture_logs


@pytest.fixture
def start(host, home, clock):
    return lambda: host.start("access", open_access(home, host.signer, clock))


@pytest.fixture
async def running(start):
    return await start()


@pytest.fixture
def access(host, running):
    return access_pb2_grpc.AccessServiceStub(host.link("access").channel)


def create(access, role=ROLE_VIEWER, title="", request_id=""):
    token = access_pb2.Token(role=role, title=title)
    return access.CreateToken(access_pb2.CreateTokenRequest(token=token, request_id=request_id))


def revoke(access, id):
    return access.RevokeToken(access_pb2.RevokeTokenRequest(id=id))


def watch(access, **fields):
    return access.WatchRevocations(access_pb2.WatchRevocationsRequest(**fields))


def list_with(access, token):
    metadata = [("authorization", f"Bearer {token.secret}")]
    return access.ListTokens(access_pb2.ListTokensRequest(), metadata=metadata)


def test_the_migrations_build_the_declared_tables(tmp_path):
    assert_migrations_match(store.Base.metadata, store.MIGRATIONS, tmp_path)


async def test_an_issued_token_has_its_role_and_no_more(access, clock):
    owner, viewer = await create(access, ROLE_OWNER, "CI"), await create(access, ROLE_VIEWER)

    assert (owner.title, from_timestamp(owner.create_time)) == ("CI", clock.now())
    assert len((await list_with(access, owner)).tokens) == 2
    with refused("PERMISSION_DENIED", "viewer"):
        await list_with(access, viewer)


async def test_a_secret_is_neither_listed_nor_stored(access, home):
    token = await create(access, ROLE_OWNER)

    [listed] = (await list_with(access, token)).tokens
    stored = b"".join(file.read_bytes() for file in home.path.glob("access.db*"))

    assert (listed.id, listed.secret) == (token.id, "")
    assert token.id.encode() in stored
    assert token.secret.rpartition(".")[2].encode() not in stored


async def test_a_repeated_request_gets_the_first_token_also_after_a_restart(access, running, start):
    first, *racing = await asyncio.gather(*(create(access, request_id="r") for _ in range(5)))
    await running.stop()
    await start()

    assert racing == [first] * 4
    assert await create(access, ROLE_OWNER, "other", request_id="r") == first


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"role": ROLE_UNSPECIFIED}, "ROLE_OWNER or ROLE_VIEWER"),
        ({"role": ROLE_SERVICE}, "ROLE_OWNER or ROLE_VIEWER"),
        ({"role": ROLE_MACHINE}, "ROLE_OWNER or ROLE_VIEWER"),
        ({"title": "é" * 201}, "200 characters"),
        ({"request_id": "r" * 129}, "128 characters"),
    ],
)
async def test_a_bad_request_issues_nothing(access, fields, message):
    with refused("INVALID_ARGUMENT", message):
        await create(access, **fields)
    assert not (await access.ListTokens(access_pb2.ListTokensRequest())).tokens


async def test_pages_hold_every_token_once_oldest_first(access):
    ids = [(await create(access, title="é" * 200)).id for _ in range(4)]

    first = await access.ListTokens(access_pb2.ListTokensRequest(page_size=2))
    last = await access.ListTokens(
        access_pb2.ListTokensRequest(page_size=2, page_token=first.next_page_token)
    )

    assert [token.id for token in (*first.tokens, *last.tokens)] == ids
    assert last.next_page_token == ""


async def test_revoking_again_changes_nothing(access, clock):
    token = await create(access)
    revoked = await revoke(access, token.id)
    assert from_timestamp(revoked.revoke_time) == clock.now()
    clock.advance(60)

    assert await revoke(access, token.id) == revoked
    assert (await watch(access).read()).revision == 1


async def test_a_secret_given_as_an_id_is_not_echoed(access):
    token = await create(access)
    call = revoke(access, token.secret)
    with refused("NOT_FOUND", "token list"):
        await call
    assert token.secret.rpartition(".")[2] not in await call.details()


async def test_a_watch_answers_at_once_and_resumes_with_no_gap_or_repeat(access):
    ids = [(await create(access)).id for _ in range(3)]
    stream = watch(access)
    assert await stream.read() == access_pb2.WatchRevocationsResponse()
    await revoke(access, ids[2])
    heard = await stream.read()
    stream.cancel()

    await revoke(access, ids[1])
    await revoke(access, ids[0])
    resumed = await watch(access, after_revision=heard.revision).read()

    assert heard.token_ids == [ids[2]]
    assert (resumed.token_ids, resumed.revision) == ([ids[1], ids[0]], 3)


@pytest.mark.parametrize("revision", [-1, 1])
async def test_a_revision_that_never_was_is_refused(access, revision):
    with refused("OUT_OF_RANGE", "without one"):
        await watch(access, after_revision=revision).read()


async def test_revoking_waits_for_a_watcher_but_not_for_ever(host, home, clock):
    async with open_database(home.database("access"), store.MIGRATIONS) as database:
        tokens = Tokens(database, host.signer, clock)
        token = await tokens.create(ROLE_VIEWER, "", None)
        stuck = tokens.revocations(0)
        await anext(stuck)

        revoking = asyncio.create_task(tokens.revoke(token.id))
        await eventually(lambda: clock.sleepers)
        assert not revoking.done()
        clock.advance(1)

        assert (await revoking).revoke_time
        await stuck.aclose()


def follower(host, guard, home):
    last_list = home.folder("revoked") / "gateway"
    return RevocationFollower(guard, host.link("access", ROLE_SERVICE), last_list)


async def test_a_follower_starts_with_what_other_processes_have_heard(host, home):
    (home.folder("revoked") / "scheduler").write_text("first\nsecond")

    follower(host, host.guard, home)

    assert host.guard.revoked == {"first", "second"}


async def test_a_followed_revocation_ends_the_streams_and_calls_of_its_token(access, host, home):
    await host.enter(in_background(follower(host, host.guard, home).run))
    token = await create(access, ROLE_OWNER)
    stream = access.WatchRevocations(
        access_pb2.WatchRevocationsRequest(), metadata=[("authorization", f"Bearer {token.secret}")]
    )
    await stream.read()

    await revoke(access, token.id)

    with refused("UNAUTHENTICATED", "revoked"):
        while await stream.read():
            pass
    with refused("UNAUTHENTICATED", "revoked"):
        await list_with(access, token)


async def test_a_follower_keeps_its_list_while_access_is_down_and_catches_up(
    access, host, home, running, start
):
    early, late = await create(access), await create(access)
    await revoke(access, early.id)
    async with in_background(follower(host, Guard(host.signer), home).run):
        await eventually((home.path / "revoked" / "gateway").exists)
    await running.stop()

    guard = Guard(host.signer)
    async with in_background(follower(host, guard, home).run):
        with pytest.raises(Unauthenticated, match="revoked"):
            guard.admit(f"Bearer {early.secret}", [ROLE_VIEWER], "GetTask")
        assert guard.admit(f"Bearer {late.secret}", [ROLE_VIEWER], "GetTask").token_id == late.id

        await start()
        await revoke(access, late.id)
        await eventually(lambda: guard.revoked == {early.id, late.id})


async def test_a_list_that_could_not_be_saved_is_saved_later(access, host, home):
    token, guard = await create(access), Guard(host.signer)
    await host.enter(in_background(follower(host, guard, home).run))
    with capture_logs() as logged:
        (home.path / "revoked" / "gateway").mkdir()
        await revoke(access, token.id)
        await eventually(lambda: any(entry["event"] == "retrying" for entry in logged))
    assert guard.revoked == {token.id}

    (home.path / "revoked" / "gateway").rmdir()

    await eventually((home.path / "revoked" / "gateway").exists)
    assert (home.path / "revoked" / "gateway").read_text() == token.id
