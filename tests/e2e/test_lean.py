"""An idle Shiftboss loads no library that it does not use."""

import psutil


def test_an_idle_instance_loads_no_library_that_it_has_no_use_for(boss):
    boss.up()("wait", boss.shell("true"))

    for name, pid in boss.endpoints["pids"].items():
        loaded = " ".join(mapping.path for mapping in psutil.Process(pid).memory_maps())
        assert "grpc" in loaded
        for library in ("cryptography", "PIL", "zope"):
            assert f"/{library}/" not in loaded, name


def test_a_server_that_migrated_its_databases_has_not_loaded_alembic(boss):
    boss.environment["PYTHONPROFILEIMPORTTIME"] = "1"  # Python then logs each import.
    boss.up(migrated=False)

    log = (boss.home / "logs" / "server.log").read_text()
    assert "sqlalchemy" in log and "alembic" not in log
