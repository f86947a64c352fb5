"""Log-in plugins, as real programs, and a stand-in for the API server on loopback."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from shiftboss_common.errors import FailedPrecondition
from shiftboss_scheduler.kubernetes.api import open_cluster
from shiftboss_scheduler.kubernetes.kubeconfigs import load_kubeconfig
from shiftboss_scheduler.kubernetes.settings import PoolSettings

GROUP = "client.authentication.k8s.io"
# The plugin returns the protocol version that it was called with as its token.
PLUGIN = """
import json, os
asked = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
assert asked["spec"] == {"interactive": False} and os.environ["PROFILE"] == "work"
print(json.dumps({**asked, "status": {"token": asked["apiVersion"]}}))
"""


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        listing = {"items": [], "metadata": {"resourceVersion": self.headers["authorization"]}}
        self.wfile.write(json.dumps(listing).encode())


@pytest.fixture
def bearer_from(tmp_path):
    async def ask(version, program=PLUGIN):
        plugin = {"apiVersion": f"{GROUP}/{version}", "interactiveMode": "Never"}
        plugin |= {"command": sys.executable, "args": ["-c", program]}
        plugin["env"] = [{"name": "PROFILE", "value": "work"}]
        address = f"http://127.0.0.1:{server.server_port}"
        kubeconfig = {
            "current-context": "work",
            "clusters": [{"name": "c", "cluster": {"server": address}}],
            "users": [{"name": "u", "user": {"exec": plugin}}],
            "contexts": [{"name": "work", "context": {"cluster": "c", "user": "u"}}],
        }
        (tmp_path / "config").write_text(json.dumps(kubeconfig))
        settings = PoolSettings(kubeconfig="config", namespace="runs", image="runner")
        async with open_cluster(load_kubeconfig(settings, tmp_path, {}), "runs") as cluster:
            return (await cluster.list("Job")).version

    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield ask
        server.shutdown()


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
async def test_a_plugin_is_asked_in_its_own_version(bearer_from, version):
    assert await bearer_from(version) == f"Bearer {GROUP}/{version}"


async def test_an_unknown_version_is_named(bearer_from):
    with pytest.raises(FailedPrecondition, match=f'"{GROUP}/v2"; write {GROUP}/v1'):
        await bearer_from("v2")


@pytest.mark.parametrize("program", ["exit('hunter2')", "print('{\"status\": {}}')"])
async def test_a_plugin_that_gives_no_token_is_named_but_not_quoted(bearer_from, program):
    with pytest.raises(FailedPrecondition, match=r"Its plugin .* print a token") as refusal:
        await bearer_from("v1", program)

    assert "hunter2" not in str(refusal.value)
