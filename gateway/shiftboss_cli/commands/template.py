import click

from shiftboss.scheduler.v1.templates_pb2 import (
    ListTemplatesRequest,
    ListTemplatesResponse,
    Template,
)
from shiftboss_cli.args.options import (
    TEXT,
    command_group,
    pass_client,
    read_flag,
    subcommand,
    wants_json,
)
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.table import Cell, print_facts, print_table
from shiftboss_client import Client
from shiftboss_client.origins import origin_fields
from shiftboss_client.paging import pages
from shiftboss_common.contracts import values
from shiftboss_common.errors import InvalidArgument, NotFound
from shiftboss_common.text.plain import one_line
from shiftboss_common.text.verbatim import escape_invisible

_directory = click.option(
    "-C", "--directory", type=TEXT, metavar="PATH", help="The project, if not this directory's."
)


@subcommand("list", "shiftboss template list")
@_directory
@pass_client
def list_templates(client: Client, directory: str | None) -> None:
    """List the project's templates and your own."""
    templates = _templates(client, directory)
    if wants_json():
        print_json(ListTemplatesResponse(templates=templates))
    elif not templates:
        remark("There are no templates. Write one as .shiftboss/templates/NAME.md in the project.")
    else:
        rows: list[list[str | Cell]] = [
            [
                one.id,
                "project" if one.from_project else "home",
                " ".join(_values(one)),
                Cell(one.problem, "red") if one.problem else one.description,
            ]
            for one in templates
        ]
        print_table(["NAME", "FROM", "VALUES", "NOTE"], rows, cut=["VALUES"], wrap="NOTE")


@subcommand("show", "shiftboss template show fix-flaky")
@click.argument("name", type=TEXT)
@_directory
@pass_client
def show(client: Client, name: str, directory: str | None) -> None:
    """Show a template's options, values and prompt."""
    template = next((one for one in _templates(client, directory) if one.id == name), None)
    if template is None:
        raise NotFound(
            f'There is no template "{one_line(name, 70)}"; `shiftboss template list` has the names.'
        )
    if template.problem:
        raise InvalidArgument(template.problem)
    if wants_json():
        print_json(template)
        return
    facts = {
        "File": template.path,
        "Description": template.description,
        "Options": "\n".join(template.options),
        "Values": "\n".join(_values(template)),
        "Prompt": template.prompt,
    }
    print_facts({name: escape_invisible(text) for name, text in facts.items()})


command = command_group(
    "template",
    "See the templates that `run --template` takes.",
    list_templates,
    show,
    default=list_templates,
)


def _templates(client: Client, directory: str | None) -> list[Template]:
    request = ListTemplatesRequest()
    if directory or client.membership or not client.remote:
        given = {"directory": read_flag("--directory", values.directory, directory or ".")}
        origin = origin_fields(client, given.get("directory"))
        request.directory, request.machine = origin["directory"], origin["origin_machine"]
    return [
        one for page in pages(client.templates.ListTemplates, request) for one in page.templates
    ]


def _values(template: Template) -> list[str]:
    return [
        f"[{one.name}={one.default_value}]" if one.HasField("default_value") else one.name
        for one in template.values
    ]
