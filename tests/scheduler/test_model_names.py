"""Display names of models."""

import pytest

from shiftboss_scheduler.validate.model_names import display_name


@pytest.mark.parametrize(
    ("model", "shown"),
    [
        ("claude-opus-5-5", "Opus 5.5"),
        ("claude-opus-5-5-20261001", "Opus 5.5"),
        ("claude-sonnet-4-20250514", "Sonnet 4"),
        ("claude-3-5-haiku-latest", "Haiku 3.5"),
        ("anthropic/claude-opus-5-5[1m]", "Opus 5.5 (1M)"),
        ("opus", "Opus"),
        ("gpt-6.2-sol", "gpt-6.2-sol"),
        ("claude-opus-next", "claude-opus-next"),
        ("", ""),
    ],
)
def test_a_model_is_named_as_people_say_it_or_as_it_is(model, shown):
    assert display_name(model) == shown
