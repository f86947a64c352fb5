"""A night of scripted agents' tasks under default settings, its morning, and what came of it."""

import json
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from tests.support import resolver, scripted_agent
from tests.support.repositories import commit, git

_NIGHT_SECONDS = 1800
_QUESTION = "[q]uit: "
_HARMLESS = re.compile(r"ready|conflicts with [^;]*|fails the check once merged [^;]*")


@dataclass(frozen=True)
class Work:
    """A task. Each of its `marks` is a file, and a text that only this work puts there."""

    title: str
    script: Sequence[str]
    marks: Mapping[str, str] = field(default_factory=dict)
    good: bool = True


def edit(path, text):
    return f"edit {path} " + text.replace("\n", "\\n")


class Night:
    """`boss` is not up yet, has the sandbox on, and has a repository as its directory."""

    def __init__(self, boss, check):
        self.boss, self.check = boss, check
        self.works = {}
        self.commands = []  # The morning's, each with all that it printed.
        # A sandbox shows what is on the PATH, and not this folder.
        shutil.copy(resolver.__file__, boss.bin)
        boss.environment["PATH"] += f":{boss.bin}"
        boss.configure(f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}")
        self._start = commit(boss.work, {".shiftboss.toml": f"check = {json.dumps(check)}\n"})

    def resolving(self, file, line):
        return f"python {self.boss.bin}/resolver.py {file} '{line}'"

    def queue(self, works):
        tables = (
            f"[[task]]\ntitle = {json.dumps(work.title)}\nprompt = {json.dumps(prompt)}\n"
            for work in works
            for prompt in ["\n".join(["resumable", *work.script])]
        )
        file = self.boss.work.with_name("tonight.toml")
        file.write_text("".join(tables))
        ids = self.boss("run", "--from", file, "-a", "scripted", "--unattended").stdout.split()
        self.works = dict(zip(ids, works, strict=True))

    def wait(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.boss.background("wait", *self.works, **quiet).wait(_NIGHT_SECONDS)

    def morning(self):
        """Take the manual's three steps, and then look at what is left."""
        for command in ("review", "merge --ready --send-back", "review -i", "review"):
            self._type(command)

    def _type(self, command):
        """Run a command. Asked about a task, answer by what the question says against it."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        printed = ""
        with self.boss.background(*command.split(), **pipes) as process:
            while character := process.stdout.read(1):
                printed += character
                if printed.endswith(_QUESTION):
                    why = re.findall(r"^Task \d+: (.*)", printed, re.M)[-1]
                    answer = "merge" if _HARMLESS.fullmatch(why) else "reject"
                    print(answer, file=process.stdin, flush=True)
                    printed += f"{answer}\n"
        assert "Traceback" not in printed, printed
        self.commands.append((command, printed))

    def transcript(self):
        return "".join(f"$ shiftboss {command}\n{printed}\n" for command, printed in self.commands)

    def landed(self):
        """Return the tasks that main has all of, and those that it has any of, by git alone."""
        whole, partly = set(), set()
        for id, work in self.works.items():
            counts = [
                git(self.boss.work, "show", f"main:{path}", check=False).count(text)
                for path, text in work.marks.items()
            ]
            whole |= {id} if set(counts) == {1} else set()
            partly |= {id} if any(counts) else set()
        return whole, partly

    def landings(self):
        """Count the moves of main that brought commits of each task."""
        form, counts = "--format=%(trailers:key=Shiftboss-Task,valueonly)", Counter()
        for new, old in pairwise(self._tips()):
            counts.update(set(git(self.boss.work, "log", form, f"{old}..{new}").split()))
        return counts

    def verdicts(self):
        """Run the check in a new clone of each commit that main has been at."""
        return {one: self._passes(one) for one in self._tips()}

    def _tips(self):
        """Return main's reflog since the evening, newest first."""
        log = git(self.boss.work, "reflog", "--format=%H", "main").split()
        return log[: log.index(self._start) + 1]

    def _passes(self, one):
        clone = self.boss.work.with_name(f"clone-{one}")
        git(self.boss.work, "clone", "-q", "--no-checkout", ".", str(clone))
        git(clone, "checkout", "-q", one)
        options = {"cwd": clone, "env": self.boss.environment, "capture_output": True}
        return subprocess.run(self.check, shell=True, **options).returncode == 0
