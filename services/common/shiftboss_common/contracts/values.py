"""Parsers for the values of flags and of keys in task files. Invalid input raises ValueError."""

import os
import re
import unicodedata
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import TypeVar

from shiftboss.scheduler.v1 import column_pb2, flag_pb2, sandbox_pb2, task_pb2, work_pb2
from shiftboss_common.contracts import flags
from shiftboss_common.contracts.attached_files import MAX_FILES_AT_ONCE, size_problem
from shiftboss_common.text.plain import encodable, one_line, suggestion
from shiftboss_common.text.units import MIB, parse_duration, parse_size
from shiftboss_common.text.when import parse_time

T = TypeVar("T")

NONE = "none"
OFF = "off"
MAX_PROMPT_BYTES = MIB
_MAX_RETRIES = 100
_MAX_CHECK_RETRIES = 20
_MAX_LIMIT = 1_000_000
_LONGEST_TIMEOUT = timedelta(days=365)
_WHOLE_NUMBER = r"([0-9]{1,9}|[0-9]{1,3}(?:[,_][0-9]{3}){1,2})"
_THRESHOLDS = range(50_000, 900_001)
PRIORITIES = {
    name.removeprefix("PRIORITY_").lower(): level
    for name, level in task_pb2.Priority.items()
    if level
}
COLUMNS = {
    name.removeprefix("COLUMN_").lower(): place
    for name, place in column_pb2.Column.items()
    if place
}
ACCESS_LEVELS = {
    name.removeprefix("ACCESS_").lower(): level for name, level in task_pb2.Access.items() if level
}


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("it must be text; put it in quotes")
    return value


def prompt(value: object) -> str:
    if len(text(value).encode()) > MAX_PROMPT_BYTES:
        raise ValueError("it is over 1 MiB; put it in a file and name the file")
    return text(value)


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("it must be true or false, without quotes")
    return value


def choice(value: object, known: Mapping[str, T], what: str) -> T:
    word = str(value).strip().lower()
    if word not in known:
        raise ValueError(f'"{one_line(str(value), 60)}" is not {what}; {suggestion(word, known)}')
    return known[word]


def priority(value: object) -> task_pb2.Priority.ValueType:
    return choice(value, PRIORITIES, "a priority")


def access(value: object) -> task_pb2.Access.ValueType:
    return choice(value, ACCESS_LEVELS, "a level of access")


def column(value: object) -> column_pb2.Column.ValueType:
    return choice(value, COLUMNS, "a column")


def retries(value: object) -> int:
    return _unless_none(value, lambda digits: _count(digits, _MAX_RETRIES)) or 0


def check_retries(value: object) -> int:
    return _unless_none(value, lambda digits: _count(digits, _MAX_CHECK_RETRIES)) or 0


def check(value: object) -> str:
    """Read a check command. Reject "", so that an unset shell variable cannot disable the check."""
    if not text(value).strip():
        raise ValueError("it is empty; give a command, or use no-check")
    return text(value)


def no_check(value: object) -> str | None:
    return "" if switch(value) else None


def switched_off(value: object) -> bool | None:
    return False if switch(value) else None


def in_place(value: object) -> work_pb2.Checkout.ValueType | None:
    return work_pb2.CHECKOUT_IN_PLACE if switch(value) else None


def worktree(value: object) -> work_pb2.Checkout.ValueType:
    return work_pb2.CHECKOUT_WORKTREE if switch(value) else work_pb2.CHECKOUT_IN_PLACE


def sandbox(value: object) -> sandbox_pb2.SandboxMode.ValueType:
    return sandbox_pb2.SANDBOX_MODE_ON if switch(value) else sandbox_pb2.SANDBOX_MODE_OFF


def no_sandbox(value: object) -> sandbox_pb2.SandboxMode.ValueType | None:
    return sandbox_pb2.SANDBOX_MODE_OFF if switch(value) else None


def parent(value: object) -> str:
    if len(found := names(value)) > 1:
        raise ValueError(f"a task has one parent; give one id, or {NONE}")
    return "".join(found)


def limit(value: object) -> int | None:
    return _unless_none(value, lambda digits: _count(digits, _MAX_LIMIT))


def threshold(value: object) -> int:
    """Read a number of tokens, which is 0 for off."""
    if (word := text(value).strip().lower()) in (OFF, NONE, "0"):
        return 0
    found = re.fullmatch(rf"{_WHOLE_NUMBER}(k?)", word)
    tokens = int(found[1].replace(",", "")) * (1000 if found[2] else 1) if found else 0
    if tokens not in _THRESHOLDS:
        raise ValueError(
            f"{word[:60]!r} will not do; write {OFF}, or a whole number from {_THRESHOLDS[0]:,}"
            f" to {_THRESHOLDS[-1]:,}, such as 200k"
        )
    return tokens


def cost_cap(value: object) -> float | None:
    if (word := text(value).strip().lower()) in (OFF, NONE):
        return None
    if not (found := re.fullmatch(rf"\$?{_WHOLE_NUMBER}(\.[0-9]{{1,2}})?", word)):
        raise ValueError(f"{word[:60]!r} will not do; write {OFF}, or dollars, like 25 or 7.50")
    return float(found[1].replace(",", "") + (found[2] or ""))


def max_cost(value: object) -> float | None:
    if (amount := cost_cap(str(value))) == 0:
        raise ValueError(f"0 would let it do nothing; write more, or {NONE}")
    return amount


def size(value: object) -> int | None:
    return _unless_none(value, parse_size)


def screen(value: object) -> tuple[int, int]:
    """Read a width and a height. The desktops service enforces their limits."""
    found = re.fullmatch(
        r"([1-9][0-9]{0,5})\s*[x×*]\s*([1-9][0-9]{0,5})", text(value).strip().lower()
    )
    if not found:
        raise ValueError(f"{text(value)[:60]!r} will not do; write WIDTHxHEIGHT, such as 1920x1080")
    return int(found[1]), int(found[2])


def timeout(value: object) -> timedelta | None:
    duration = _unless_none(value, parse_duration)
    if duration and duration > _LONGEST_TIMEOUT:
        raise ValueError(f"it is over {_LONGEST_TIMEOUT.days} days; shorten it, or write {NONE}")
    return duration or None


def instant(value: object) -> datetime | None:
    if isinstance(value, time):
        value = value.isoformat("seconds")
    written = value.isoformat() if isinstance(value, date) else value
    return _unless_none(written, lambda words: parse_time(words, datetime.now(UTC)))


def name(value: object) -> str:
    """Normalize Unicode and whitespace, so that names that look the same compare equal."""
    return " ".join(unicodedata.normalize("NFC", text(value)).split())


def names(value: object) -> list[str]:
    """Read a list, or text with commas or line ends between the names."""
    if isinstance(value, tuple):  # A flag that was repeated.
        value = ",".join(value)
    if isinstance(value, str):
        value = re.split("[,\n]", value.strip())
    items = value if isinstance(value, list) else [value]
    if any(type(item) not in (str, int) for item in items):
        raise ValueError('it must be a name or a list of them, like ["a", "b"]')
    found = [name(str(item)) for item in items]
    # This happens with `--after "$id"` when the command that should have set `id` failed.
    if "" in found:
        raise ValueError(f"it holds an empty name; remove that, or write {NONE}")
    return [] if found == [NONE] else found


def agents(value: object) -> list[str]:
    if not (found := names(value)):
        raise ValueError("it names no agent; name one, or leave it out")
    return found


def flag_kinds(value: object) -> list[flag_pb2.FlagKind.ValueType]:
    known = {flags.word_for(kind): kind for kind in flags.ACCEPTABLE}
    what = "a flag that can be accepted"
    return [choice(word.replace("_", "-"), known, what) for word in names(value)]


def reference(value: object) -> str:
    """Read a name. Reject "", so that an unset shell variable is not taken for an omitted flag."""
    if not (found := text(value).strip()):
        raise ValueError("it is empty; give a name, or leave it out")
    return found


def variables(value: object) -> dict[str, str]:
    """Read a table, or a list of NAME=VALUE. A bare NAME takes its value from the environment."""
    if isinstance(value, dict):
        for key, content in value.items():
            if type(content) not in (str, int):
                raise ValueError(f"the value of {one_line(key, 60)} must be text; put it in quotes")
        return {key: str(content) for key, content in value.items()}
    if not isinstance(value, list | tuple):
        raise ValueError('it must be a table, like { CI = "1" }')
    return dict(_variable(text(given)) for given in value)


def directory(value: object, base: Path = Path()) -> str:
    given = text(value)
    try:
        path = str((base / Path(given).expanduser()).resolve())
    except (OSError, RuntimeError, ValueError):
        raise ValueError(f"cannot find {one_line(given, 200)}; name one that exists") from None
    if encodable(path) != path:
        raise ValueError("its name is not UTF-8; rename it, or use another")
    return path


def files(value: object, base: Path = Path()) -> list[Path]:
    """Read the paths of files to attach. A comma is part of a name."""
    given = value if isinstance(value, list | tuple) else [value]
    if len(given) > MAX_FILES_AT_ONCE:
        raise ValueError(f"it names over {MAX_FILES_AT_ONCE} files; put them in an archive")
    return [_file(text(one), base) for one in given]


def _file(given: str, base: Path) -> Path:
    path = base / os.path.expanduser(given)  # noqa: PTH111 - Path.expanduser can raise.
    name = one_line(encodable(given), 200)
    if not (given and os.path.exists(path)):  # noqa: PTH110 - Path.exists can raise.
        raise ValueError(f'there is no file "{name}"; name one that exists')
    if path.is_dir():
        raise ValueError(f"{name} is a folder; attach its files, or an archive of it")
    # A pipe has no size until it is read.
    if path.is_file() and (problem := size_problem(name, path.stat().st_size)):
        raise ValueError(problem)
    return path


def _unless_none(value: object, parse: Callable[[str], T]) -> T | None:
    return None if str(value).strip().lower() == NONE else parse(str(value))


def _count(digits: str, most: int) -> int:
    if not (re.fullmatch(r"\s*[0-9]{1,9}\s*", digits) and int(digits) <= most):
        raise ValueError(f"{digits[:60]!r} will not do; write a whole number from 0 to {most:,}")
    return int(digits)


def _variable(given: str) -> tuple[str, str]:
    name, equals, value = given.partition("=")
    if not equals and name not in os.environ:
        raise ValueError(f"{name} is not set here; export it, or write {name}=VALUE")
    return name, value if equals else encodable(os.environ[name])
