import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from shiftboss.load.v1.load_pb2 import LEVEL_AMBER as AMBER
from shiftboss.load.v1.load_pb2 import LEVEL_GREEN as GREEN
from shiftboss.load.v1.load_pb2 import LEVEL_RED as RED
from shiftboss_common.text.units import GIB, MIB
from shiftboss_load.levels import classify
from shiftboss_load.settings import LoadSettings
from tests.load.figures import figures

DEFAULTS = LoadSettings()


@pytest.mark.parametrize(
    ("before", "load", "expected"),
    [
        (GREEN, 1.5, GREEN),
        (GREEN, 1.51, AMBER),
        (GREEN, 3.0, AMBER),
        (GREEN, 3.01, RED),
        (AMBER, 1.21, AMBER),
        (AMBER, 1.2, GREEN),
        (AMBER, 2.9, AMBER),
        (RED, 2.51, RED),
        (RED, 2.5, AMBER),
        (RED, 1.3, AMBER),
        (RED, 1.2, GREEN),
    ],
)
def test_load_leaves_a_level_lower_than_it_enters(before, load, expected):
    assert classify(figures(load), before, DEFAULTS).level == expected


@pytest.mark.parametrize(
    ("field", "value", "level", "cause"),
    [
        ("cpu_pressure", 59.9, GREEN, ""),
        ("cpu_pressure", 60, AMBER, "60% CPU pressure"),
        ("cpu_pressure", 90, RED, "90% CPU pressure"),
        ("memory_pressure", 9.9, GREEN, ""),
        ("memory_pressure", 10, AMBER, "10% memory pressure"),
        ("memory_pressure", 100, AMBER, "100% memory pressure"),
        ("memory_pressure_full", 4.9, GREEN, ""),
        ("memory_pressure_full", 5, RED, "5% full memory pressure"),
        ("kernel_memory_level", GREEN, GREEN, ""),
        ("kernel_memory_level", AMBER, AMBER, "high memory pressure"),
        ("kernel_memory_level", RED, RED, "critical memory pressure"),
        ("memory_available_bytes", 10 * GIB, GREEN, ""),
        ("memory_available_bytes", 5 * GIB, AMBER, "5 GiB of 100 GiB memory available"),
        ("memory_available_bytes", 5 * GIB - 1, RED, "5 GiB of 100 GiB memory available"),
        ("disk_free_bytes", GIB, GREEN, ""),
        ("disk_free_bytes", 900 * MIB, RED, "900 MiB of disk free at /src"),
    ],
)
def test_each_figure_has_its_level_and_its_words(field, value, level, cause):
    result = classify(figures(**{field: value}), GREEN, DEFAULTS)
    assert (result.level, result.cause) == (level, cause)
    assert result.memory_level == (level if "memory" in field else GREEN)


def test_red_figures_come_first_and_do_not_hold_the_load_at_red():
    result = classify(figures(2.8, cpu_pressure=95), GREEN, DEFAULTS)
    assert result.cause == "95% CPU pressure, 2.8 load per core"
    assert result.red_cause == "95% CPU pressure"
    assert classify(figures(2.8), result.load_level, DEFAULTS).level == AMBER


def test_a_machine_without_pressure_figures_is_not_classified_by_them():
    strict = LoadSettings(amber_cpu_pressure=0, amber_memory_pressure=0, red_memory_pressure_full=0)
    assert classify(figures(), GREEN, strict).level == GREEN


@given(st.floats(0, 5), st.floats(0, 5), st.sampled_from([GREEN, AMBER, RED]))
def test_more_load_is_never_better_and_a_steady_load_never_flaps(one, other, before):
    low, high = (classify(figures(load), before, DEFAULTS).level for load in sorted([one, other]))
    assert low <= high
    assert classify(figures(min(one, other)), low, DEFAULTS).level == low


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"red_load_per_core": 2}, r"red_load_per_core_until \(2.5\) is above red_load_per_core"),
        ({"amber_load_per_core": 4}, "amber_load_per_core .4. is above red_load_per_core"),
        ({"amber_available_percent": 2}, "red_available_percent .5. is above"),
        ({"amber_available_percent": 101}, "100"),
        ({"red_cpu_pressure": float("nan")}, "finite"),
        ({"sample_interval": "1m"}, "the gate would close between readings"),
        ({"task_interval": "0"}, "10ms or more"),
        ({"keep_history": "5m"}, "1h or more"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, words):
    with pytest.raises(ValidationError, match=words):
        LoadSettings(**settings)
