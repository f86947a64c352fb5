"""Every RPC and every route of a whole Shiftboss, called with no token, bad ones and each role."""

import re
from unittest import mock

import grpc
import httpx2
import pytest
from google.rpc import error_details_pb2
from grpc_status import rpc_status
from starlette.routing import Route

from shiftboss.access.v1.roles_pb2 import ROLE_OWNER, Role
from shiftboss_common.auth.tokens import Caller, Signer
from shiftboss_common.home import Home
from shiftboss_dashboard import app as dashboard
from shiftboss_gateway.routes import routes_of
from tests.e2e.test_confinement import METHODS
from tests.support.checks import PATIENCE_SECONDS, wait_until

# Written out, and not read from the contracts, so that a change of roles must be made twice.
WHO_MAY_CALL = {
    "owner": """
        RenameToken LogInToForge LogOutOfForge
        CreateToken ListTokens CreateLoginCode CreateInvitation ListPasskeys BeginPasskey
        CreatePasskey DeletePasskey CreatePasskeyChallenge CreatePasskeyGrant
        DeleteConversation UpdateImportSettings UpdateDesktop UpdateDesktopSettings
        UpdateAccount ResumeAccount UpdateAgentSettings DrainMachine UndrainMachine DeleteMachine
        StartReview
        RefreshReviews MergeTask BatchMergeTasks RevertTask CancelMerge SendBackTask OpenPullRequest
        StopFollowing RewindTask
        StartPreview StopPreview
        ListTemplates RenderTemplate RunTemplate
        CreateSchedule UpdateSchedule DeleteSchedule RunSchedule PauseSchedule ResumeSchedule
        RequestReview IncludeFiles CreateComment UpdateComment DeleteComment SendComments MarkSeen
        BatchCreateTasks BatchControlTasks RetryTask DenyTask DeleteMessage AttachTask DetachTask
        SendMessageNow
        ArchiveTask UnarchiveTask DeleteTask GetTaskDeletion ReleaseQueue CollectGarbage
        UploadFile
        CreateWorkspace UpdateWorkspace DeleteWorkspace OpenProject UpdateProject EditProjectLists
        CreateIssueTask CreateSource PauseSource ResumeSource DeleteSource
        CreateRuleChallenge CreateRule UpdateRule DeleteRule
        StartOrchestrator UpdateOrchestrator StopOrchestrator""",
    "owner viewer": """
        RevokeToken ListMetrics ListReadingHistory
        GetConversation GetContinuation ListConversations ReadItem WatchItems GetImportSettings
        ReadArtifact GetScreenshot AttachDesktop GetDesktopSettings
        GetAccount ListAccounts ListDailyUsage GetAgentSettings
        ListCards ListCardMoves ListBlockerSets GetMachine ListReviews GetDiff ListMerges
        ListForges ListComments GetSeen
        GetSchedule ListSchedules
        GetReview GetReviewSummary CompareAttempts ListTurns
        ListPauses ListMessages GetWorkspace ListWorkspaces GetProject ListProjects
        GetSource ListSources ListSourceIssues
        ListRules WatchRules GetDigest""",
    "owner viewer service": """
        GetDesktop ListDesktops WatchDesktops ListReadings WatchReadings ListAlerts
        WatchTasks GetOrchestrator""",
    "owner viewer service orchestrator": "GetTask ListTasks",
    "owner viewer orchestrator": "ListItems GetItem SearchItems GetCard ListMachines",
    "owner orchestrator": """
        CreateTask UpdateTask CancelTask PauseTask ResumeTask MoveTask ApproveTask SendMessage
        UpdateCard EditBlockers SelectTasks""",
    "owner service": """
        WatchRevocations RevokeMachine CreateDesktop StartDesktop StopDesktop DeleteDesktop""",
    "owner machine": "GetSources CommitBatch AwaitIndex WriteVisit",
    "service": "CreateChallenge RedeemChallenge",
    "machine": """
        WatchSettings ReportSamples ReportCrashes GetPullRoute GetPull SearchPulls CreatePull""",
    "machine run": "Connect WriteItems ListRefs DownloadBundle UploadBundle DownloadFile",
    "invited": "RedeemLoginCode RedeemInvitation",
}
ALLOWED = {name: roles.split() for roles, names in WHO_MAY_CALL.items() for name in names.split()}
ROLES = {name.removeprefix("ROLE_").lower(): number for name, number in Role.items()}
BAD_TOKENS = {
    "none": "TOKEN_MISSING",
    "garbled": "TOKEN_INVALID",
    "another server's": "TOKEN_INVALID",
    "revoked": "TOKEN_REVOKED",
}
OPEN_PATHS = {"/healthz": 200, "/openapi.json": 200, "/login": 200, "/static/": 404, "/logout": 405}
# A request is decoded only after authorization, so this one tests that and changes nothing.
MALFORMED = b"\xff"


@pytest.fixture(scope="module")
def boss(shared_boss):
    return shared_boss.up()


@pytest.fixture(scope="module")
def tokens(boss):
    signer = Signer.of(Home(boss.home))
    with boss.http() as http:
        revoked = http.post("/v1/tokens", json={"role": "ROLE_OWNER"}).json()
        http.post(f"/v1/tokens/{revoked['id']}:revoke").raise_for_status()
        bearer = {"authorization": f"Bearer {revoked['secret']}"}
        wait_until(lambda: http.get("/v1/tasks", headers=bearer).status_code == 401)
    return {
        **{name: signer.sign(Caller(name, role, "laptop")) for name, role in ROLES.items()},
        "none": "",
        "garbled": boss.token[:-9],
        "another server's": Signer(bytes(32)).sign(Caller("owner", ROLE_OWNER)),
        "revoked": revoked["secret"],
    }


def bearing(token):
    return {"authorization": f"Bearer {token}"} if token else {}


def expected(name, caller):
    if caller in BAD_TOKENS:
        return "UNAUTHENTICATED", BAD_TOKENS[caller]
    if caller not in ALLOWED[name]:
        return "PERMISSION_DENIED", "ROLE_NOT_ALLOWED"
    if caller == "run":  # Its role gets it as far as the check that its run is alive.
        return "UNAUTHENTICATED", "TOKEN_REVOKED"
    return "INVALID_ARGUMENT", "INVALID_ARGUMENT"


def answer(channel, method, token):
    call = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
    with pytest.raises(grpc.RpcError) as raised:
        next(call(iter([MALFORMED]), PATIENCE_SECONDS, list(bearing(token).items())))
    info = error_details_pb2.ErrorInfo()
    rpc_status.from_call(raised.value).details[0].Unpack(info)
    return raised.value.code().name, info.reason


def test_the_table_has_every_rpc_once():
    assert sorted(" ".join(WHO_MAY_CALL.values()).split()) == sorted(METHODS)


@pytest.mark.parametrize("caller", [*BAD_TOKENS, *ROLES])
def test_each_rpc_lets_in_only_its_roles(boss, tokens, caller):
    with grpc.insecure_channel(boss.endpoints["grpc"]) as channel:
        answers = {name: answer(channel, rpc, tokens[caller]) for name, rpc in METHODS.items()}

    assert answers == {name: expected(name, caller) for name in METHODS}


def client(boss, token):
    options = {"timeout": PATIENCE_SECONDS, "trust_env": False}
    return httpx2.Client(base_url=boss.endpoints["http"], headers=bearing(token), **options)


def filled_in(path):
    return re.sub(r"\{.*?\}", "1", path)


@pytest.mark.parametrize("caller", ["none", "garbled", "viewer"])
def test_each_route_turns_away_whom_its_rpc_does(boss, tokens, caller):
    wrong = {}
    with client(boss, tokens[caller]) as http:
        for name, rpc in METHODS.items():
            for route in routes_of(rpc) if caller not in ALLOWED[name] else ():
                error = http.request(route.method, filled_in(route.template)).json()["error"]
                if (error["status"], error["details"][0]["reason"]) != expected(name, caller):
                    wrong[route.method, route.template] = error

    assert wrong == {}


@pytest.mark.parametrize("caller", ["none", "garbled"])
def test_every_other_path_needs_a_token_but_for_a_few(boss, tokens, caller):
    with mock.patch.object(dashboard, "Starlette") as application:
        dashboard.build_pages(None)
    pages = [r.path for r in application.call_args.kwargs["routes"] if isinstance(r, Route)]
    paths = {*map(filled_in, pages), "/metrics", *OPEN_PATHS} - {"/novnc/1"}  # Public code.

    with client(boss, tokens[caller]) as http:
        statuses = {path: http.get(path).status_code for path in paths}

    assert "/tasks/1" in paths
    assert statuses == {path: OPEN_PATHS.get(path, 401) for path in paths}
