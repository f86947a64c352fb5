"""An idle Shiftboss loads no library that it does not use."""

import psutil


def test_an_idle_instance_loads_no_library_that_it_has_no_use_for(boss):
    boss.up()("wait", boss.shell("true"))

    for name, pid in boss.endpoints["pids"].items():
        loaded = " ".join(mapping.path for mapping in psutil.Process(pid).memory_maps())
        assert "grpc" in loaded
        for library in ("cryptography", "PIL", "zope"):
            assert f"/{library}/" not in loaded, name
