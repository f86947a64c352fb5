"""The Jinja environment, with the filters and functions that templates may call."""

import functools
import shlex
from collections.abc import Mapping

import jinja2

from shiftboss_common.contracts import flags, following, questions, task_states, verdicts
from shiftboss_common.text import plain, units, verbatim
from shiftboss_dashboard import formatting
from shiftboss_dashboard.rendering import diffs, markdown, merging

_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("shiftboss_dashboard"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    # Autoescaping neutralizes markup. This also handles terminal escape sequences and Unicode
    # direction overrides.
    finalize=lambda value: plain.plain(value) if type(value) is str else value,
)
_environment.filters.update(
    markdown=functools.lru_cache(32)(markdown.to_html),  # Slots are rendered repeatedly.
    patch=diffs.to_html,
    verbatim=verbatim.visible,
    counted=plain.counted,
    one_line=plain.one_line,
    size=units.format_size,
    duration=units.format_duration,
    limits=questions.describe_limits,
    flag_word=flags.word_for,
    sentence=formatting.sentence,
    word=formatting.word,
    iso=formatting.iso,
    short=formatting.short_number,
    shell_word=shlex.quote,
    segment=formatting.path_segment,
    folder=formatting.folder_name,
)
_environment.tests.update(
    queued_to_merge=task_states.in_merge_queue,
    merge_check=task_states.is_merge_check,
    reviewer=task_states.is_reviewer,
    auxiliary=task_states.is_auxiliary,
    awaiting_review=task_states.awaits_review,
)
_environment.globals.update(
    formatting=formatting,
    following=following,
    merging=merging,
    verdicts=verdicts,
    acceptable_flags=flags.ACCEPTABLE,
)


def render(template: str, context: Mapping[str, object]) -> str:
    return _environment.get_template(template).render(context)
