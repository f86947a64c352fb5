"""A passkey in software, whose signatures are real, and a person who changes rules with one."""

import base64
import hashlib
import json
import secrets

import cbor2
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from shiftboss.access.v1 import passkey_pb2
from shiftboss.access.v1.access_pb2_grpc import AccessServiceStub
from shiftboss.scheduler.v1 import rule_pb2
from shiftboss.scheduler.v1.workspaces_pb2_grpc import WorkspaceServiceStub
from shiftboss_access.service import open_access

LOCAL, PUBLIC = "http://localhost:7421", "https://boss.example.net"
PRESENT, VERIFIED, _ATTESTED = 0x01, 0x04, 0x40


class Authenticator:
    """Answers as a browser at `origin` would. With no counter, it acts like a synced passkey."""

    def __init__(self, origin=LOCAL, *, counts=True):
        self.origin = origin
        self.id = secrets.token_bytes(16)
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.sign_count = 0
        self.flags = PRESENT | VERIFIED
        self._counts = counts

    def create(self, options_json):
        options, point = json.loads(options_json), self.key.public_key().public_numbers()
        cose_key = {1: 2, 3: -7, -1: 1, -2: point.x.to_bytes(32), -3: point.y.to_bytes(32)}
        made = bytes(16) + len(self.id).to_bytes(2) + self.id + cbor2.dumps(cose_key)
        data = self._data(options["rp"]["id"], self.flags | _ATTESTED) + made
        return self._credential(
            clientDataJSON=self._client_data("webauthn.create", options),
            attestationObject=cbor2.dumps({"fmt": "none", "attStmt": {}, "authData": data}),
        )

    def sign(self, options_json):
        options = json.loads(options_json)
        self.sign_count += self._counts
        data = self._data(options["rpId"], self.flags)
        client_data = self._client_data("webauthn.get", options)
        signed = data + hashlib.sha256(client_data).digest()
        return self._credential(
            clientDataJSON=client_data,
            authenticatorData=data,
            signature=self.key.sign(signed, ec.ECDSA(hashes.SHA256())),
        )

    def _data(self, host, flags):
        return hashlib.sha256(host.encode()).digest() + bytes([flags]) + self.sign_count.to_bytes(4)

    def _client_data(self, kind, options):
        fields = {"type": kind, "challenge": options["challenge"], "origin": self.origin}
        return json.dumps(fields).encode()

    def _credential(self, **response):
        id, response = _text(self.id), {name: _text(value) for name, value in response.items()}
        return json.dumps({"id": id, "rawId": id, "type": "public-key", "response": response})


class Person:
    """A user who holds the only passkey of services that run in the test's own process.

    This needs the scheduler's link to the access service, which the rig and the stack provide.
    """

    def __init__(self, host):
        self.passkey = Authenticator()
        self.access = AccessServiceStub(host.link("access").channel)
        self.spaces = WorkspaceServiceStub(host.link("scheduler").channel)
        self._host = host

    async def start_access(self, home, clock):
        opening = open_access(home, self._host.signer, clock, lambda: [LOCAL, PUBLIC])
        return await self._host.start("access", opening)

    async def enrol(self, passkey=None, grant="", title=""):
        passkey = passkey or self.passkey
        begin = passkey_pb2.BeginPasskeyRequest(origin=passkey.origin, grant=grant)
        made = passkey.create((await self.access.BeginPasskey(begin)).options_json)
        request = passkey_pb2.CreatePasskeyRequest(credential=made, grant=grant, title=title)
        return await self.access.CreatePasskey(request)

    async def sign(self, workspace="default", **change):
        request = rule_pb2.CreateRuleChallengeRequest(id=workspace, **change)
        return self.passkey.sign((await self.spaces.CreateRuleChallenge(request)).options_json)

    async def add_rule(self, text, workspace="default"):
        assertion = await self.sign(workspace, text=text)
        request = rule_pb2.CreateRuleRequest(id=workspace, text=text, assertion=assertion)
        return await self.spaces.CreateRule(request)

    async def change_rule(self, rule, text):
        assertion = await self.sign(rule.workspace, rule=rule.id, text=text)
        fields = {"id": rule.workspace, "rule": rule.id, "assertion": assertion}
        return await self.spaces.UpdateRule(rule_pb2.UpdateRuleRequest(text=text, **fields))

    async def remove_rule(self, rule):
        assertion = await self.sign(rule.workspace, rule=rule.id, remove=True)
        fields = {"id": rule.workspace, "rule": rule.id, "assertion": assertion}
        await self.spaces.DeleteRule(rule_pb2.DeleteRuleRequest(**fields))


def enrol_at(boss):
    """Enrol the first passkey of a whole Shiftboss, and return it."""
    passkey = Authenticator(boss.endpoints["http"])
    begun = _post(boss, "/v1/passkeys:begin", origin=passkey.origin)
    _post(boss, "/v1/passkeys", credential=passkey.create(begun["optionsJson"]))
    return passkey


def add_rule_at(boss, passkey, text, workspace="default"):
    challenge = _post(boss, f"/v1/workspaces/{workspace}/ruleChallenges", text=text)
    assertion = passkey.sign(challenge["optionsJson"])
    return _post(boss, f"/v1/workspaces/{workspace}/rules", text=text, assertion=assertion)


def _post(boss, path, **body):
    with boss.http() as http:
        answer = http.post(path, json=body)
    assert answer.status_code == 200, answer.text
    return answer.json()


def _text(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
