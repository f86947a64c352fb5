from shiftboss_cli.args.options import pass_client, subcommand
from shiftboss_client import Client


@subcommand("mcp", "codex mcp add shiftboss -- shiftboss mcp")
@pass_client
def command(client: Client) -> None:
    """Give an agent tools to queue, steer and search tasks.

    It speaks the Model Context Protocol on standard input and output, and is for an agent to
    start. With a viewer's token in SHIFTBOSS_TOKEN, only the tools that read work.
    """
    from shiftboss_cli.mcp.server import ToolServer  # Too slow to import for the help.

    ToolServer(client).run()
