"""Durations and sizes, as people write and read them."""

import re
from datetime import timedelta

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40

_NUMBER = r"(\d{1,15}(?:\.\d{1,9})?|\.\d{1,9})"
_SECONDS_BY_NAMES = {
    ("ms",): 0.001,
    ("s", "sec", "secs", "second", "seconds"): 1,
    ("m", "min", "mins", "minute", "minutes"): 60,
    ("h", "hr", "hrs", "hour", "hours"): 3600,
    ("d", "day", "days"): 86_400,
    ("w", "week", "weeks"): 604_800,
}
_SECONDS = {name: size for names, size in _SECONDS_BY_NAMES.items() for name in names}
_LONGEST_SECONDS = 100 * 365 * 86_400
_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_LARGEST_BYTES = 1024 * TIB


def parse_duration(text: str) -> timedelta:
    """Parse "90s", "1h30m" or "2 days". Raise ValueError, with examples, for anything else."""
    plain = text.strip().lower()
    if plain == "0":
        return timedelta(0)
    part = rf"{_NUMBER}\s*([a-z]+)\s*"
    parts = re.findall(part, plain, re.ASCII) if len(plain) <= 100 else []
    if (
        not parts
        or not re.fullmatch(f"(?:{part})+", plain, re.ASCII)
        or any(unit not in _SECONDS for _, unit in parts)
    ):
        raise ValueError(f"{text[:100]!r} is not a duration; write it like 30s, 5m or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if seconds > _LONGEST_SECONDS:
        raise ValueError(f"{text!r} is more than 100 years; write a shorter duration")
    return timedelta(seconds=seconds)


def parse_size(text: str) -> int:
    """Read "512MiB", "2G" or "1.5 GB" as bytes. A bare K, M, G or T counts in 1,024s."""
    plain = text.strip().lower()
    if plain == "0":
        return 0
    found = re.fullmatch(rf"{_NUMBER}\s*([a-z]+)", plain, re.ASCII)
    if not found or found[2] not in _BYTES:
        raise ValueError(f"{text[:100]!r} is not a size; write it like 512MiB or 2GiB")
    size = round(float(found[1]) * _BYTES[found[2]])
    if size > _LARGEST_BYTES:
        raise ValueError(f"{text!r} is more than 1,024 TiB; write a smaller size")
    return size


def format_duration(duration: timedelta) -> str:
    """Write the two largest units of a duration: "45s", "1m 30s", "2h", "3d 4h"."""
    left = max(0, round(duration.total_seconds()))
    parts: list[tuple[int, str]] = []
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count or parts:
            parts.append((count, unit))
    return " ".join(f"{count}{unit}" for count, unit in parts[:2] if count) or "0s"


def format_size(size: int) -> str:
    """Write a count of bytes in the largest unit that it fills: "400 MiB", "1.5 GiB"."""
    for unit, step in (("TiB", TIB), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if size >= step:
            digits = 1 if size < 100 * step else 0
            return f"{size / step:.{digits}f}".removesuffix(".0") + f" {unit}"
    return f"{size} B"


def dollars(amount: float) -> str:
    text = f"${amount:,.2f}"
    return "<$0.01" if amount > 0 and text == "$0.00" else text
