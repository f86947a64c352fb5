"""Text that is posted on a forge."""

import pytest

from shiftboss_common.text.references import inert


@pytest.mark.parametrize(
    "text",
    [
        "@|ada, (@|org/team) and _@|bob_",
        "Fixes #|3, fixes a/b#|4, !|5, GH-|6 and gh\\-|7",
        "Closes https://github.com/a/b/issues/|3 and https://git.example/a/b/pulls/|4",
        "&|#|64;ada &|commat;ada &|num;3",
        "<|!-- shiftboss -->",
        "# A heading, ada@example.com, a & b, x != 1, #fff, @ noon and https://example.com/issues/",
    ],
)
def test_each_reference_and_nothing_else_is_broken(text):
    assert inert(text.replace("|", "")).replace("\u200b", "|") == text
