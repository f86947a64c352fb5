"""Prints the problems of Kubernetes pools."""

from collections.abc import Iterable

from shiftboss.scheduler.v1.machines_pb2 import Machine
from shiftboss_cli.render.output import remark


def report_pool_problems(machines: Iterable[Machine]) -> None:
    for machine in machines:
        if machine.problem:
            remark(f"The pool {machine.name} can start nothing. {machine.problem}")
