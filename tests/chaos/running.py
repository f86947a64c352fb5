"""Runs a trial in a box, from outside."""

import json

from tests.chaos import box
from tests.chaos.history import History, Recorder
from tests.chaos.trial import HISTORY

# Generous, since it only bounds how long a failing trial takes.
PATIENCE_SECONDS = 120


def run_trial(folder, seed, layout, faults, only=(), patience_seconds=PATIENCE_SECONDS, source=""):
    """Return its history, which is also a file in `folder`."""
    terms = {"seed": seed, "layout": layout, "faults": faults, "only": list(only)}
    terms |= {"patience_seconds": patience_seconds, "source": source}
    folder.mkdir(parents=True, exist_ok=True)
    if status := box.run("tests.chaos.trial", folder.resolve(), json.dumps(terms)):
        Recorder(folder / HISTORY)("error", call="the trial", code=status, text="see its output")
    return History.read(folder / HISTORY)
