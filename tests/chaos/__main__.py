"""Runs Shiftboss under faults, and checks what came of it. docs/development.md has the method."""

import secrets
import shutil
import sys
import tempfile
from pathlib import Path

import click

from tests.chaos import box, report, rules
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
def main(seed, faults, layout, only, keep, check):
    if check:
        sys.exit(0 if _passes(History.read(check)) else 1)
    if lacking := box.missing():
        sys.exit(f"The fault test needs {', '.join(lacking)}; see docs/development.md.")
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


def _passes(history):
    broken = rules.check(history)
    print(report.summary(history), report.verdict(broken), sep="\n", flush=True)
    return not broken


if __name__ == "__main__":
    main()
