"""The MCP server through which a reviewer gives its verdict.

Usage: python -m shiftboss_runner.agents.verdict_tool FILE [TASK...]

It writes the verdict to FILE, which the runner reads. With tasks, it takes a ranking of those.
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Literal

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel, ConfigDict, Field

from shiftboss.scheduler.v1 import agent_review_pb2
from shiftboss.scheduler.v1.agent_review_pb2 import RankedAttempt, ReviewedWork, Reviewing, Verdict
from shiftboss_common.contracts import verdicts
from shiftboss_common.home import write_private

_Text = Annotated[str, Field(min_length=1, max_length=verdicts.TEXT_CHARACTERS)]
_Summary = Annotated[str, Field(max_length=verdicts.SUMMARY_CHARACTERS)]


class Finding(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: _Text = Field(description="What is wrong, and what to change.")
    path: str = Field(
        default="",
        max_length=verdicts.TEXT_CHARACTERS,
        description="The file, as the diff names it, without a/ or b/. Empty for the whole work.",
    )
    line: int = Field(default=0, ge=0, lt=1 << 31, description="In the new file. 0 for all of it.")


class Place(BaseModel):
    model_config = ConfigDict(extra="forbid")

    task: int = Field(description="The number of the attempt's task.")
    reason: _Text


def build_server(file: Path, ranked_ids: Sequence[str]) -> MCPServer:
    asked = Reviewing(ranks=bool(ranked_ids), works=[ReviewedWork(task=id) for id in ranked_ids])

    def submit(verdict: Verdict) -> str:
        if problem := verdicts.problem_with(verdict, asked):
            raise ToolError(f"Nothing was recorded. {problem}")
        write_private(file, verdict.SerializeToString())
        return "Recorded. End your turn now."

    def submit_verdict(
        verdict: Literal["approve", "request_changes"],
        summary: _Summary,
        findings: Annotated[tuple[Finding, ...], Field(max_length=verdicts.MAX_FINDINGS)] = (),
    ) -> str:
        """Give your verdict on the work, with your reasons. A later call replaces it."""
        listed = [agent_review_pb2.Finding(**finding.model_dump()) for finding in findings]
        return submit(Verdict(approved=verdict == "approve", summary=summary, findings=listed))

    def submit_ranking(ranking: list[Place]) -> str:
        """Give your ranking of all the attempts, best first. A later call replaces it."""
        places = [RankedAttempt(task=str(place.task), reason=place.reason) for place in ranking]
        return submit(Verdict(ranking=places))

    tool: Callable[..., str] = submit_ranking if asked.ranks else submit_verdict
    server = MCPServer(verdicts.TOOL_SERVER, log_level="WARNING")
    hints = ToolAnnotations(destructive_hint=False, idempotent_hint=True, open_world_hint=False)
    server.add_tool(tool, name=verdicts.tool_for(asked), annotations=hints, structured_output=False)
    return server


if __name__ == "__main__":
    build_server(Path(sys.argv[1]), sys.argv[2:]).run()
