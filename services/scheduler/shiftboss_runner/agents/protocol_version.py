"""The version of the Agent Client Protocol that Shiftboss speaks."""

from shiftboss_common.text.plain import one_line

VERSION = 1
WAY_OUT = "update Shiftboss, or install a release of the agent that speaks the same"


def mismatch(response: object) -> str:
    """Return what is wrong with an answer to `initialize`, to follow the agent's name, or "".

    An agent answers with the client's version if it speaks that, and else with its own latest.
    """
    match response:
        case {"protocolVersion": theirs} if str(theirs) != str(VERSION):
            return (
                f"speaks version {one_line(str(theirs), 20)} of the Agent Client Protocol, and"
                f" Shiftboss speaks version {VERSION}"
            )
    return ""
