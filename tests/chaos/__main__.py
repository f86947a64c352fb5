"""Runs Shiftboss under faults, and checks the outcome. docs/testing.md has the method."""

import secrets
import shutil
import sys
import tempfile
from pathlib import Path

import click

from tests.chaos import box, report, rules
from tests.chaos.breaks import BREAKS
from tests.chaos.faults import deck
from tests.chaos.history import History
from tests.chaos.running import run_trial
from tests.chaos.site import LAYOUTS
from tests.chaos.trial import HISTORY

_FAULTS = sorted({name for parts in LAYOUTS.values() for name in deck(parts)})


@click.command(help=__doc__)
@click.option("--seed", type=int, help="Chooses the faults and the work. Default: a new one.")
@click.option("--faults", type=click.IntRange(1), default=500, help="How many, over all layouts.")
@click.option("--layout", type=click.Choice([*LAYOUTS]), help="Default: one after the other.")
@click.option("--only", type=click.Choice(_FAULTS), multiple=True, help="Use only this fault.")
@click.option("--keep", is_flag=True, help="Keep the history of a trial that passes, too.")
@click.option(
    "--check",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Check a history that was kept, and run nothing.",
)
@click.option(
    "--break",
    "broken",
    type=click.Choice([*BREAKS, "each"]),
    multiple=True,
    help="Put a bug into a copy of the code, and pass only if this rule catches it.",
)
def main(seed, faults, layout, only, keep, check, broken):
    if check:
        sys.exit(0 if _passes(History.read(check)) else 1)
    if lacking := box.missing():
        sys.exit(f"The fault test needs {', '.join(lacking)}; see docs/testing.md.")
    if broken:
        caught = [_is_caught(rule, seed or 1) for rule in (BREAKS if "each" in broken else broken)]
        sys.exit(0 if all(caught) else 1)
    seed = secrets.randbelow(1_000_000) if seed is None else seed
    layouts, failed = [layout] if layout else [*LAYOUTS], False
    for number, layout in enumerate(layouts):
        share = len(range(number, faults, len(layouts)))
        chosen = [name for name in only if name in deck(LAYOUTS[layout])]
        if not share or (only and not chosen):
            continue
        again = f"--seed {seed} --layout {layout} --faults {share}"
        again += "".join(f" --only '{name}'" for name in chosen)
        print(f"Running {again}", flush=True)
        folder = Path(tempfile.mkdtemp(prefix=f"chaos-{layout}-"))
        passed = _passes(run_trial(folder, seed, layout, share, chosen))
        if passed and not keep:
            shutil.rmtree(folder)
        else:
            print(f'  History: {folder / HISTORY}\n  Again: make chaos ARGS="{again}"')
        failed |= not passed
    sys.exit(int(failed))


def _is_caught(rule, seed):
    planted, folder = BREAKS[rule], Path(tempfile.mkdtemp(prefix="chaos-break-"))
    terms = (planted.faults, [planted.fault], planted.patience_seconds, planted.plant(folder))
    broken = rules.check(run_trial(folder, seed, "together", *terms))
    # Work that was abandoned half-way leaves things behind, even if the code is correct.
    caught = rule in broken and not (rule.endswith(" left") and rules.REST in broken)
    print(f"{'Caught' if caught else 'MISSED'} by {rule!r}: {planted.bug}")
    if caught:
        print(f"  {broken[rule][0].splitlines()[0][:200]}", flush=True)
        shutil.rmtree(folder)
    else:
        print(report.verdict(broken), f"  History: {folder / HISTORY}", sep="\n", flush=True)
    return caught


def _passes(history):
    broken = rules.check(history)
    print(report.summary(history), report.verdict(broken), sep="\n", flush=True)
    return not broken


if __name__ == "__main__":
    main()
