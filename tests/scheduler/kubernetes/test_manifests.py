"""The Job and the Secret of a run, and the pod template."""

import copy
import json

import pytest

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.rpc.remote import Remote
from shiftboss_common.text.units import GIB, MIB
from shiftboss_scheduler.decide.model import Basis, Shape
from shiftboss_scheduler.kubernetes import manifests
from shiftboss_scheduler.kubernetes.manifests import RUNNER_BYTES, Blueprint, Memory
from shiftboss_scheduler.kubernetes.settings import PoolSettings
from shiftboss_scheduler.kubernetes.templates import parse_template, read_template
from shiftboss_scheduler.settings import SchedulerSettings

SETTINGS = PoolSettings(context="work", namespace="runs", image="runner:1")
TEMPLATE = """\
apiVersion: v1
kind: Pod
metadata:
  labels: {team: parsers, shiftboss/run: theirs}
spec:
  tolerations: [{key: spot, operator: Exists}]
  containers:
    - {name: database, image: postgres}
    - name: runner
      env: [{name: TEAM, value: parsers}]
      resources: {requests: {cpu: 2}}
"""


def job_with(template):
    blueprint = Blueprint("farm", "us", SETTINGS, template)
    return manifests.job_for(blueprint, "12-1-abc", Memory(GIB, 2 * GIB + 1))


@pytest.mark.parametrize(
    ("booking", "basis", "memory_limit", "limit"),
    [
        pytest.param(GIB, Basis.DECLARED, 0, GIB, id="declared"),
        pytest.param(GIB, Basis.DECLARED, 3 * GIB, 3 * GIB, id="with a limit of its own"),
        pytest.param(512 * MIB, Basis.DEFAULT, 0, 512 * MIB, id="default"),
        pytest.param(8 * MIB, Basis.LEARNED, 0, 512 * MIB, id="a small estimate"),
        pytest.param(GIB, Basis.LEARNED, 0, 2 * GIB, id="a large estimate"),
    ],
)
def test_the_booking_becomes_the_request_and_the_limit(booking, basis, memory_limit, limit):
    shape = Shape(booking=booking, basis=basis, memory_limit=memory_limit)

    memory = manifests.memory_for(shape, SchedulerSettings())

    assert memory == Memory(booking + RUNNER_BYTES, limit + RUNNER_BYTES)


@pytest.mark.parametrize("text", ["", TEMPLATE])
def test_a_job_never_retries_and_its_pod_has_no_privilege(text):
    job = job_with(parse_template(text, "pod.yaml"))

    pod = job["spec"]["template"]["spec"]
    runner = pod["containers"][-1]
    assert (job["spec"]["backoffLimit"], pod["restartPolicy"]) == (0, "Never")
    assert pod["securityContext"]["runAsNonRoot"] and not pod["automountServiceAccountToken"]
    assert runner["securityContext"]["allowPrivilegeEscalation"] is False
    assert (runner["image"], runner["resources"]["limits"]) == ("runner:1", {"memory": "2049Mi"})


def test_a_template_is_added_to_and_serves_again_unchanged():
    template = parse_template(TEMPLATE, "pod.yaml")
    before = copy.deepcopy(template)

    pod = job_with(template)["spec"]["template"]

    database, runner = pod["spec"]["containers"]
    assert template == before
    assert database == {"name": "database", "image": "postgres"}
    assert pod["spec"]["tolerations"] == [{"key": "spot", "operator": "Exists"}]
    assert runner["resources"]["requests"] == {"cpu": 2, "memory": "1024Mi"}
    assert runner["env"][0] == {"name": "TEAM", "value": "parsers"}
    labels = pod["metadata"]["labels"]
    assert (labels["team"], labels["shiftboss/run"]) == ("parsers", "12-1-abc")


def test_the_secret_is_the_one_that_the_pod_mounts_and_goes_with_its_job():
    contents = manifests.secret_contents(Remote("boss:7422", token="sesame"), "{}")
    secret = manifests.secret_for(Blueprint("farm", "us", SETTINGS, {}), "12-1-abc", "u1", contents)

    job = job_with({})
    [owner] = secret["metadata"]["ownerReferences"]
    mounted = job["spec"]["template"]["spec"]["volumes"][-1]["secret"]["secretName"]
    assert (owner["name"], owner["uid"]) == (job["metadata"]["name"], "u1")
    assert mounted == secret["metadata"]["name"]
    assert "sesame" in json.dumps(secret) and "sesame" not in json.dumps(job)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("spec:\n  env: [hunter2\n", "not one YAML document; mend line 3"),
        ("hunter2", "the whole must be a mapping"),
        ("kind: Job", "kind must be Pod"),
        ("spec: {x: !!binary hunter2=}", "JSON cannot"),
        ("spec: {x: !!bool hunter2}", "JSON cannot"),
        ("spec: &loop {x: *loop}", "JSON cannot"),
        ("spec:", "spec must be a mapping"),
        ("tolerations: []", 'there is no part "tolerations"'),
        ("spec: {containers: [hunter2]}", "spec.containers[0] must be a mapping"),
        ("spec: {containers: [{env: hunter2}]}", "spec.containers[0].env must be a list"),
        ("spec: {containers: [{name: main}]}", "name the one that runs the task runner"),
        ("spec: {containers: [{name: runner, args: [hunter2]}]}", "the args of runner must go"),
        (
            "spec: {containers: [{name: runner, resources: {limits: {memory: 1Gi}}}]}",
            "each task's booking sets it",
        ),
        ("spec: {restartPolicy: OnFailure}", "only Shiftboss retries"),
        ("spec: {automountServiceAccountToken: true}", "no such token"),
        ("spec: {securityContext: {runAsUser: 0}}", "asks for root"),
        (
            "spec: {containers: [{name: runner, securityContext: {runAsNonRoot: false}}]}",
            "asks for root",
        ),
    ],
)
def test_a_wrong_template_is_named_without_its_values(text, words):
    with pytest.raises(InvalidArgument) as refusal:
        parse_template(text, "pod.yaml")

    assert words in str(refusal.value) and "pod.yaml" in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_a_template_needs_no_kind_and_a_date_in_it_is_text():
    template = parse_template("apiVersion: v1\nmetadata: {labels: {since: 2026-03-01}}", "pod.yaml")

    assert template == {"metadata": {"labels": {"since": "2026-03-01"}}}


def test_a_container_that_shares_an_anchor_with_the_runner_gets_no_credential():
    text = """
    spec:
      containers:
        - {name: database, image: postgres, volumeMounts: &mounts [{name: cache}]}
        - {name: runner, volumeMounts: *mounts}
    """
    job = job_with(parse_template(text, "pod.yaml"))

    database, runner = job["spec"]["template"]["spec"]["containers"]
    assert database["volumeMounts"] == [{"name": "cache"}]
    assert {"cache", "shiftboss-credential"} <= {mount["name"] for mount in runner["volumeMounts"]}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_template_may_be_saved_as_windows_does(tmp_path, encoding):
    (path := tmp_path / "pod.yaml").write_text(TEMPLATE, encoding, newline="\r\n")

    assert read_template(path) == parse_template(TEMPLATE, "pod.yaml")
