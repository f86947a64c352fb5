"""An upgrade from 0.1.0 revokes the tokens that its dashboard had put into cookies."""

import contextlib
import shutil
import sqlite3

from shiftboss.access.v1.roles_pb2 import ROLE_INVITED, ROLE_OWNER
from shiftboss_access.store import MIGRATIONS
from shiftboss_common.auth.tokens import Caller, Signer
from shiftboss_common.db.schema import migrate
from shiftboss_common.home import Home
from tests.support.checks import wait_until

# Each token's id, whether it is a device token, its invitation, and its revocation's revision.
TOKENS = [
    ("script", False, "", None),
    ("laptop", True, "", None),
    ("logged-out", True, "", 1),
    ("command-line", True, "invitation", None),
    ("phone", True, "", None),
]


def write_old_database(path, scratch):
    scratch.mkdir()
    for file in MIGRATIONS.glob("20261225T*.py"):
        shutil.copy(file, scratch)
    migrate(path, scratch)
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.executemany(
            "INSERT INTO tokens (id, device, invitation, revoke_revision, revoke_time, role, title,"
            f" create_time) VALUES (?, ?, ?, ?, ?, {ROLE_OWNER}, '', 0)",
            [(*token, token[-1]) for token in TOKENS],
        )
        db.execute(f"INSERT INTO login_codes VALUES ('link', {ROLE_OWNER}, 'laptop', {1 << 62})")


def test_only_browsers_are_logged_out(boss, tmp_path):
    home = Home(boss.home)
    home.create()
    write_old_database(home.database("access"), tmp_path / "migrations")
    signer = Signer.of(home)

    with boss.up().http() as http:

        def status(id):
            bearer = {"authorization": f"Bearer {signer.sign(Caller(id, ROLE_OWNER))}"}
            return http.get("/v1/tasks", headers=bearer).status_code

        wait_until(lambda: status("phone") == 401)
        assert [id for id, *_ in TOKENS if status(id) == 200] == ["script", "command-line"]
        listed = http.get("/v1/tokens").json()["tokens"]
        assert [t["id"] for t in listed if "revokeTime" in t] == ["laptop", "logged-out", "phone"]
        for form in (
            {"token": signer.sign(Caller("laptop", ROLE_OWNER))},
            {"code": signer.sign(Caller("link", ROLE_INVITED))},
        ):
            assert http.post("/login", data=form).status_code == 401
