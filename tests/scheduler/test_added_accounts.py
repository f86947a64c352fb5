"""No task uses an account that it did not name."""

import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_ORCHESTRATOR
from shiftboss.scheduler.v1 import agents_pb2, scheduler_pb2, templates_pb2, templates_pb2_grpc
from shiftboss.scheduler.v1.scheduler_pb2_grpc import SchedulerServiceStub
from tests.scheduler.orchestrators import Chief
from tests.support.checks import refused

AGENTS = ["claude", "codex", "work"]
MACHINE = {
    "agents": AGENTS,
    "installed_agents": AGENTS,
    "added_accounts": ["work"],
    "agent_kinds": {"work": "claude"},
}


@pytest.fixture
async def rig(rig):
    await rig.in_a_repository(slots=0, **MACHINE)
    return rig


async def test_a_projects_reviewer_is_on_the_account_that_the_task_names(rig):
    rig.runner.findings.project_reviewer = "claude"

    assert (await rig.create(agent="work")).reviewer == "work"
    assert (await rig.create(agent="codex")).reviewer == "claude"
    assert (await rig.create(agent="work", reviewer="codex")).reviewer == "codex"
    assert (await rig.edit("1", agent="codex")).reviewer == "claude"
    assert (await rig.edit("2", agent="work")).reviewer == "work"
    assert (await rig.edit("3", agent="claude")).reviewer == "codex"


async def test_a_project_cannot_choose_an_account_as_its_reviewer(rig):
    rig.runner.findings.project_reviewer = "work"

    with refused("INVALID_ARGUMENT", "--review-by work"):
        await rig.create(agent="claude")
    assert (await rig.create(agent="claude", reviewer="work")).reviewer == "work"


async def test_a_projects_template_chooses_the_agent_but_not_the_account(rig):
    api = templates_pb2_grpc.TemplateServiceStub(rig.host.link("scheduler").channel)
    for name, key in {"paid": "agent: work", "read": "review-by: claude"}.items():
        content = f"---\n{key}\n---\nTidy up.".encode()
        rig.runner.findings.templates.add(name=name, path=f"{name}.md", content=content)

    def render(id, **task):
        use = templates_pb2.TemplateUse(id=id, task={"directory": "/a", **task})
        return api.RenderTemplate(templates_pb2.RenderTemplateRequest(template=use))

    with refused("INVALID_ARGUMENT", "cannot choose the account work"):
        await render("paid")
    assert (await render("paid", agent="work")).agent == "work"
    assert (await render("read", agent="work")).reviewer == "work"


@pytest.mark.parametrize(("own", "other"), [("claude", "work"), ("work", "claude")])
async def test_an_orchestrators_tasks_keep_to_its_account(rig, own, other):
    started = await Chief(rig).start(agent=own)
    link = rig.host.link("scheduler", ROLE_ORCHESTRATOR, "default", started.token_id)

    def create(**fields):
        request = scheduler_pb2.CreateTaskRequest(task={"prompt": "Tidy up.", **fields})
        return SchedulerServiceStub(link.channel).CreateTask(request)

    assert (await create()).agent == own
    assert (await create(agent="codex")).agent == "codex"
    with refused("INVALID_ARGUMENT", "cannot choose"):
        await create(agent=other)
    with refused("INVALID_ARGUMENT", "cannot choose"):
        await create(fallback_agents=[other])


async def test_an_account_that_is_added_again_starts_afresh(rig):
    async def limits():
        page = await rig.agents.ListAccounts(agents_pb2.ListAccountsRequest())
        return {one.id: one.max_running for one in page.accounts}

    limited = {"id": "work", "max_running": 3}
    await rig.agents.UpdateAccount(agents_pb2.UpdateAccountRequest(account=limited))
    assert (await limits())["work"] == 3

    for machine in ({}, MACHINE):
        rig.runner.disconnect()
        await rig.runner.connect(**machine)

    assert (await limits())["work"] == 0
