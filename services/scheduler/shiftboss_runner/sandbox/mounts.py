"""Works out a sandbox's file system: nothing exists inside but what is mounted there."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from shiftboss_runner.sandbox import macos, task_files
from shiftboss_runner.sandbox.spec import Mount


def arrange(
    shown: Iterable[Mount], granted: Iterable[Mount], hidden: Collection[Path]
) -> list[Mount]:
    """Return the mounts in the order to make them.

    What is `shown` gives way to the `hidden` paths, which must be real paths. What is `granted`
    does not, though a hidden path inside it stays hidden. Of two at one path, the later counts.
    """
    visible = (m for m in _with_real_paths(shown) if not _is_in(m.source, hidden))
    optional = {mount.path: mount for mount in visible}
    required = {mount.path: mount for mount in _with_real_paths(granted)}
    masks: dict[Path, Mount] = {}
    for mount in (optional | required).values():
        masks |= {mask.path: mask for mask in _masks(mount, hidden)}
    wanted = masks | optional | required
    made: list[Mount] = []
    for path in sorted(wanted):
        outer = next((m for m in reversed(made) if path.is_relative_to(m.path)), None)
        mount = wanted[path]
        if path in required or _changes(mount, outer, hidden):
            made += [*_pins(mount, outer), mount]
    return made


def make_mount_points(mounts: Sequence[Mount], own: Collection[Path]) -> None:
    """Make the mount points that lie in the task's `own` folders, in place of whatever is there.

    A link that an earlier command left would make bubblewrap create them somewhere else.
    """
    for number, mount in enumerate(mounts):
        outer = next((m for m in reversed(mounts[:number]) if m.path in mount.path.parents), None)
        if outer and outer.source and outer.writable:
            point = outer.source / mount.path.relative_to(outer.path)
            is_folder = mount.source == point or (mount.source or mount.path).is_dir()
            for top in filter(point.is_relative_to, own):
                task_files.make(top, point.relative_to(top), is_folder=is_folder)


def _with_real_paths(mounts: Iterable[Mount]) -> Iterator[Mount]:
    """Resolve each source. A path that goes through a link is shown under both of its names."""
    for mount in mounts:
        if mount.source is None:
            yield mount
        elif os.path.exists(real := Path(os.path.realpath(mount.source))):  # noqa: PTH110
            if mount.path == mount.source != real:
                yield Mount(real, real, mount.writable)
            yield Mount(mount.path, real, mount.writable)


def _is_in(path: Path | None, folders: Collection[Path]) -> bool:
    return path is not None and any(one in folders for one in (path, *path.parents))


def _masks(mount: Mount, hidden: Collection[Path]) -> Iterator[Mount]:
    if mount.source is not None:
        prefix = f"{mount.source}/"
        for path in hidden:
            if (name := str(path)).startswith(prefix):
                yield Mount(mount.path / name.removeprefix(prefix), None)


def _changes(mount: Mount, outer: Mount | None, hidden: Collection[Path]) -> bool:
    """Return whether a mount makes a difference to what the one around it has at its path."""
    if outer is None or outer.source is None:
        return mount.source is not None
    there = outer.source / mount.path.relative_to(outer.path)
    if mount.source is None:
        return there in hidden
    if macos.is_here() and outer.writable and outer.source != outer.path:
        return True  # An earlier command's link may lead there, but a link gives no access.
    return Path(os.path.realpath(there)) != mount.source or mount.writable > outer.writable


def _pins(mount: Mount, outer: Mount | None) -> Iterator[Mount]:
    """Mount each writable folder on the way to a mount on itself, so that it cannot be renamed.

    Otherwise a task could move a read-only file aside with its folder, and put its own there.
    """
    if outer and outer.source and outer.writable:
        for inner in reversed(mount.path.relative_to(outer.path).parents[:-1]):
            yield Mount(outer.path / inner, outer.source / inner, writable=True)
