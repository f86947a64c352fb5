"""Standing rules."""

import asyncio
import json
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftboss.access.v1.roles_pb2 import ROLE_ORCHESTRATOR, ROLE_VIEWER
from shiftboss.scheduler.v1 import rule_pb2 as pb
from shiftboss.scheduler.v1 import workspaces_pb2
from shiftboss.scheduler.v1.workspaces_pb2_grpc import WorkspaceServiceStub
from shiftboss_access.ceremonies import LIFETIME
from shiftboss_common.errors import InvalidArgument
from shiftboss_scheduler.change import rules
from tests.support.checks import refused
from tests.support.passkeys import PRESENT, PUBLIC, VERIFIED, Authenticator, Person


@pytest.fixture
async def newcomer(rig, host, home, clock):
    await rig.start()
    person = Person(host)
    person.service = await person.start_access(home, clock)
    await person.spaces.CreateWorkspace(
        workspaces_pb2.CreateWorkspaceRequest(workspace={"id": "other"})
    )
    return person


@pytest.fixture
async def person(newcomer):
    await newcomer.enrol()
    return newcomer


async def texts(person, workspace="default"):
    found = await person.spaces.ListRules(pb.ListRulesRequest(id=workspace))
    return [rule.text for rule in found.rules]


def create(person, assertion, text="Be brief.", workspace="default", **fields):
    request = pb.CreateRuleRequest(id=workspace, text=text, assertion=assertion, **fields)
    return person.spaces.CreateRule(request)


def update(person, rule, assertion, text):
    request = pb.UpdateRuleRequest(id="default", rule=rule.id, text=text, assertion=assertion)
    return person.spaces.UpdateRule(request)


def delete(person, rule, assertion):
    request = pb.DeleteRuleRequest(id="default", rule=rule.id, assertion=assertion)
    return person.spaces.DeleteRule(request)


async def test_rules_are_added_changed_and_removed_and_a_watcher_hears_of_each(person):
    watch = person.spaces.WatchRules(pb.WatchRulesRequest(id="default"))

    async def heard():
        message = await watch.read()
        return message.revision, [rule.text for rule in message.rules]

    assert await heard() == (0, [])
    first = await person.add_rule("One")
    assert await heard() == (1, ["One"])
    await person.add_rule("Elsewhere", "other")
    second = await person.add_rule("Two")
    assert await heard() == (2, ["One", "Two"])
    await person.change_rule(first, "Uno")
    assert await heard() == (3, ["Uno", "Two"])
    await person.remove_rule(second)
    assert await heard() == (4, ["Uno"])
    assert int((await person.add_rule("Three")).id) > int(second.id)


async def test_a_watch_that_resumes_says_whether_it_missed_anything(person):
    await person.add_rule("One")

    def resume(revision):
        request = pb.WatchRulesRequest(id="default", after_revision=revision)
        return person.spaces.WatchRules(request).read()

    assert not (await resume(0)).unchanged
    assert (await resume(1)).unchanged
    with refused("OUT_OF_RANGE"):
        await resume(2)


async def test_rules_come_in_pages(person):
    for text in "abc":
        await person.add_rule(text)

    first = await person.spaces.ListRules(pb.ListRulesRequest(id="default", page_size=2))
    request = pb.ListRulesRequest(id="default", page_token=first.next_page_token)
    rest = await person.spaces.ListRules(request)

    assert [[rule.text for rule in page.rules] for page in (first, rest)] == [["a", "b"], ["c"]]
    assert not rest.next_page_token


async def test_with_no_passkey_a_change_is_refused_with_how_to_enrol(newcomer):
    with refused("FAILED_PRECONDITION", "shiftboss open", "Settings"):
        await newcomer.sign(text="Be brief.")
    with refused("FAILED_PRECONDITION", "shiftboss open", "Settings"):
        await create(newcomer, "")


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        pytest.param({"key": Authenticator().key}, "signature", id="forged"),
        pytest.param({"id": b"a stranger"}, "not enrolled", id="not enrolled"),
        pytest.param({"origin": "http://localhost:8000"}, "origin", id="another port"),
        pytest.param({"origin": PUBLIC}, "origin", id="the server's other origin"),
        pytest.param({"flags": PRESENT}, "not verified", id="only touched"),
        pytest.param({"flags": VERIFIED}, "not present", id="nobody there"),
        pytest.param({"sign_count": 0}, "sign count", id="a copy whose count is behind"),
    ],
)
async def test_a_flawed_assertion_is_refused_and_spends_nothing(person, flaw, cause):
    await person.add_rule("First")
    request = pb.CreateRuleChallengeRequest(id="default", text="Be brief.")
    options = (await person.spaces.CreateRuleChallenge(request)).options_json
    flawed = Authenticator()
    vars(flawed).update(vars(person.passkey) | flaw)

    with refused("PERMISSION_DENIED", cause):
        await create(person, flawed.sign(options))

    assert await texts(person) == ["First"]
    await create(person, person.passkey.sign(options))


async def test_an_assertion_that_is_malformed_in_any_part_is_refused(person):
    whole = json.loads(await person.sign(text="Be brief."))
    junk = ("", "AAAA", "e30", "W10", "é", 7, None, [], {})
    broken = [whole | {name: value} for name in whole for value in junk]
    for name in whole["response"]:
        broken += [whole | {"response": whole["response"] | {name: value}} for value in junk]

    for assertion in ("", "yes", "[]", "[" * 50_000, " " * 70_000, *map(json.dumps, broken)):
        with refused("PERMISSION_DENIED"):
            await create(person, assertion)

    assert await texts(person) == []


async def test_an_assertion_is_good_once_even_from_a_passkey_that_does_not_count(newcomer):
    newcomer.passkey = Authenticator(counts=False)
    await newcomer.enrol()
    assertion = await newcomer.sign(text="Be brief.")

    await asyncio.gather(*(create(newcomer, assertion) for _ in range(5)), return_exceptions=True)
    with refused("PERMISSION_DENIED", "used already"):
        await create(newcomer, assertion)

    assert await texts(newcomer) == ["Be brief."]


async def test_a_challenge_expires(person, clock):
    in_time, late = [await person.sign(text="Be brief.") for _ in range(2)]

    clock.advance(LIFETIME - timedelta(seconds=1))
    await create(person, in_time)
    clock.advance(timedelta(seconds=1))
    with refused("PERMISSION_DENIED", "expired"):
        await create(person, late)


async def test_an_assertion_is_good_only_for_the_change_that_was_signed(person):
    one, two = await person.add_rule("Same"), await person.add_rule("Same")
    adding = await person.sign(text="Be brief.")
    changing = await person.sign(rule=one.id, text="Be brief.")
    removing = await person.sign(rule=one.id, remove=True)

    for attempt in (
        lambda: create(person, adding, workspace="other"),
        lambda: create(person, adding, "Be long."),
        lambda: create(person, changing),
        lambda: update(person, one, adding, "Be brief."),
        lambda: update(person, two, changing, "Be brief."),
        lambda: update(person, one, removing, "Be brief."),
        lambda: delete(person, one, changing),
        lambda: delete(person, two, removing),
    ):
        with refused("PERMISSION_DENIED", "another change"):
            await attempt()

    assert (await texts(person), await texts(person, "other")) == (["Same", "Same"], [])


async def test_what_was_signed_for_one_text_does_not_remove_another(newcomer):
    newcomer.passkey = Authenticator(counts=False)
    await newcomer.enrol()
    rule = await newcomer.add_rule("Old")
    removing = await newcomer.sign(rule=rule.id, remove=True)
    await newcomer.change_rule(rule, "New")

    with refused("PERMISSION_DENIED", "another change"):
        await delete(newcomer, rule, removing)


async def test_challenge_and_change_read_a_text_alike(person):
    request = pb.CreateRuleChallengeRequest(id="default", text=" One\r\n\x1b[31mtwo\u202e \n")
    challenge = await person.spaces.CreateRuleChallenge(request)

    rule = await create(person, person.passkey.sign(challenge.options_json), "One\ntwo\n")

    assert challenge.text == rule.text == "One\ntwo"


@given(st.text(" \t\r\n\x1b[]0m\x07\x9b\u202e\u2028é", max_size=12))
def test_the_text_that_a_page_shows_is_the_text_that_is_kept(text):
    try:
        shown = rules.normalised(text)
    except InvalidArgument:
        shown = rules.normalised(f"{text}\nAnd more")
    assert rules.normalised(shown) == shown


async def test_a_rule_has_1_to_2000_characters(person):
    rule = await person.add_rule("\N{ROBOT FACE}" * 2000)

    for text in ("", " \n", "x" * 2001):
        with refused("INVALID_ARGUMENT", "1 to 2,000"):
            await person.sign(rule=rule.id, text=text)
        with refused("INVALID_ARGUMENT", "1 to 2,000"):
            await create(person, "", text)


@pytest.mark.slow
async def test_a_workspace_has_200_rules_also_when_the_last_were_signed_together(newcomer):
    newcomer.passkey = Authenticator(counts=False)
    await newcomer.enrol()
    signed = await asyncio.gather(*(newcomer.sign(text="Be brief.") for _ in range(203)))

    await asyncio.gather(*(create(newcomer, one) for one in signed), return_exceptions=True)

    assert len(await texts(newcomer)) == 200
    with refused("RESOURCE_EXHAUSTED", "200 rules"):
        await newcomer.sign(text="More")
    await newcomer.add_rule("Room here", "other")


async def test_a_rule_is_not_found_through_another_workspace(person):
    rule = await person.add_rule("Theirs", "other")

    with refused("NOT_FOUND", "shiftboss rule list"):
        await person.sign(rule=rule.id, remove=True)
    with refused("NOT_FOUND", "no workspace"):
        await person.sign("nowhere", text="Hello")


async def test_a_create_whose_answer_was_lost_can_be_sent_again(person):
    assertion = await person.sign(text="Be brief.")

    first, again = [await create(person, assertion, request_id="once") for _ in range(2)]

    assert first == again
    assert await texts(person) == ["Be brief."]


async def test_deleting_the_workspace_is_no_way_round_the_passkey(person):
    rule = await person.add_rule("Stay.", "other")
    request = workspaces_pb2.DeleteWorkspaceRequest(id="other")

    with refused("FAILED_PRECONDITION", "standing rules"):
        await person.spaces.DeleteWorkspace(request)

    await person.remove_rule(rule)
    await person.spaces.DeleteWorkspace(request)


@pytest.mark.parametrize("role", [ROLE_VIEWER, ROLE_ORCHESTRATOR])
async def test_only_an_owner_may_hand_in_an_assertion(person, host, role):
    assertion = await person.sign(text="Be brief.")
    person.spaces = WorkspaceServiceStub(host.link("scheduler", role, "default").channel)

    with refused("PERMISSION_DENIED"):
        await create(person, assertion)


async def test_with_the_access_service_down_rules_are_read_and_not_changed(person):
    await person.add_rule("First")
    assertion = await person.sign(text="Be brief.")
    await person.service.stop()

    with refused("UNAVAILABLE", "access service"):
        await create(person, assertion)

    assert await texts(person) == ["First"]
