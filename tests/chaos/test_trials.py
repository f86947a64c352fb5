"""Short fault trials pass, and the planted bugs still apply to the source."""

import pytest

from tests.chaos import box, report, rules
from tests.chaos.breaks import BREAKS
from tests.chaos.running import run_trial
from tests.chaos.site import LAYOUTS
from tests.support.checks import require


@pytest.mark.slow
@pytest.mark.serial
@pytest.mark.timeout(900)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_rule_holds_in_a_short_trial(layout, tmp_path):
    require(not box.missing(), ", ".join(box.missing()))

    history = run_trial(tmp_path, seed=1, layout=layout, faults=20)

    broken = rules.check(history)
    assert not broken, f"{report.summary(history)}\n{report.verdict(broken)}\nSee {tmp_path}."
    assert len(history.all("fault")) >= 20
    assert history.all("task", state="succeeded")
    assert history.all("landing")


@pytest.mark.parametrize("rule", BREAKS)
def test_each_break_still_fits_the_code(rule):
    planted = BREAKS[rule]
    compile(planted.edited((box.ROOT / planted.path).read_text()), planted.path, "exec")


def test_each_rule_for_the_product_has_a_break():
    assert rules.RULES.keys() - BREAKS.keys() == {"the clock was shifted"}
