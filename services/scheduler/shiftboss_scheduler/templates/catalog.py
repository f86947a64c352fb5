"""Finds templates: the home's on this machine, and a project's through its runner."""

import asyncio
from pathlib import Path

from shiftboss.internal.runner.v1.runner_pb2 import TemplateFile
from shiftboss.scheduler.v1 import templates_pb2 as pb
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts import template_files
from shiftboss_common.errors import FailedPrecondition, InvalidArgument, NotFound
from shiftboss_common.home import Home
from shiftboss_common.rpc import requests
from shiftboss_common.text.masking import TOKENS_ONLY
from shiftboss_common.text.plain import one_line, suggestion
from shiftboss_scheduler.fleet.registry import Fleet
from shiftboss_scheduler.templates import parsing, rendering
from shiftboss_scheduler.validate import accounts
from shiftboss_scheduler.validate.preflight import Preflight


async def page(
    home: Home, fleet: Fleet, request: pb.ListTemplatesRequest
) -> pb.ListTemplatesResponse:
    size, scope = requests.page_size(request.page_size), (request.directory, request.machine)
    (after,) = requests.read_page_token(request.page_token, [str], scope) or [""]
    files = {}
    if request.directory:
        findings = await Preflight(fleet).templates(request.machine, request.directory)
        files = {file.name: (file, True) for file in findings.templates}
    files |= {name: (file, False) for name, file in (await _of_home(home)).items()}
    names = sorted(name for name in files if name > after)
    listed = await asyncio.to_thread(lambda: [_described(*files[name]) for name in names[:size]])
    token = requests.write_page_token([names[size - 1]], scope) if names[size:] else ""
    return pb.ListTemplatesResponse(templates=listed, next_page_token=token)


async def render(home: Home, fleet: Fleet, use: pb.TemplateUse) -> Task:
    # The user's own come first, so that a repository cannot replace one.
    files, findings = await _of_home(home), None
    if use.id not in files and use.task.directory:
        findings = await Preflight(fleet).templates(use.task.origin_machine, use.task.directory)
        files |= {file.name: file for file in findings.templates}
    if use.id not in files:
        where = f"{template_files.PROJECT_FOLDER}/ in the project, or {_folder(home)}"
        way_out = suggestion(use.id, files) if files else f"write NAME.md in {where}."
        raise NotFound(
            f'There is no template "{one_line(use.id, 70)}"; {way_out}', reason="TEMPLATE_UNKNOWN"
        )
    parsed = await asyncio.to_thread(parsing.parse, files[use.id], from_project=bool(findings))
    task = await asyncio.to_thread(rendering.render, parsed, use)
    if findings:
        named = accounts.agents_of(use.task)
        accounts.check_named(fleet.machines, task, named, "A project's template")
        if task.reviewer and not use.task.HasField("reviewer"):
            task.reviewer = accounts.projects_reviewer(fleet.machines, task, task.reviewer)
        rendering.confine(task, in_repository=findings.repository)
    return task


def _folder(home: Home) -> Path:
    return home.path / template_files.HOME_FOLDER


async def _of_home(home: Home) -> dict[str, TemplateFile]:
    try:
        files = await asyncio.to_thread(
            template_files.read_folder, _folder(home), follow_links=True
        )
    except OSError as error:
        raise FailedPrecondition(
            f"Cannot read {_folder(home)} ({error.strerror}); check its permissions."
        ) from None
    return {file.name: file for file in files}


def _described(file: TemplateFile, from_project: bool) -> pb.Template:
    template = pb.Template(id=file.name, path=file.path, from_project=from_project)
    try:
        parsed = parsing.parse(file, from_project=from_project)
    except InvalidArgument as error:
        template.problem = str(error)
        return template
    template.description, template.prompt = parsed.description, TOKENS_ONLY.mask(parsed.prompt)
    template.options.extend(parsed.options)
    for name, default in parsed.values.items():
        template.values.add(name=name, default_value=default)
    return template
