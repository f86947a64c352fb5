"""The self-test's agent. It sends one of each kind of message that real agents do."""

from shiftboss_cli.demo.connection import AcpConnection, Message
from shiftboss_cli.demo.player import Player
from shiftboss_cli.demo.scripts import Step

FILE = "made.txt"
ANSWER = "The file is written."
OUTPUT_TOKENS = 7
_STEPS: list[Step] = [
    {"think": "One file will do."},
    {"done": 0},
    {"edit": FILE, "new": "Made by the stand-in.\n"},
    {"say": ANSWER},
]


def _take_turn(connection: AcpConnection) -> Message:
    player = Player(connection, ["Write a file"], brisk=True)
    for step in _STEPS:
        player.play({**step, "delay": 0})
    connection.update("usage_update", used=20, size=1000, cost={"amount": 0, "currency": "USD"})
    usage = {"inputTokens": 13, "outputTokens": OUTPUT_TOKENS, "totalTokens": 20}
    return {"stopReason": "end_turn", "usage": usage}


def serve(connection: AcpConnection) -> None:
    connection.session = "self-test"
    for request in connection.requests():
        if request["method"] == "session/prompt":
            connection.send(id=request["id"], result=_take_turn(connection))
        else:  # The same result serves `initialize` and `session/new`.
            connection.send(
                id=request["id"], result={"protocolVersion": 1, "sessionId": connection.session}
            )


if __name__ == "__main__":
    serve(AcpConnection())
