"""Translates Qwen Code's questions, which come as a request for permission, to and from a form.

Granted as it stands, such a request would tell the model that the user answered with nothing.
"""

from collections.abc import Mapping

from shiftboss_runner.agents.forms import OPEN_CHOICES


def as_form(params: object) -> dict[str, object] | None:
    """Return the parameters of an elicitation, or None if the request has no questions."""
    match params:
        case {"toolCall": {"toolCallId": call, "_meta": {"qwenQuestions": [_, *_] as questions}}}:
            properties = {str(n): _property(question) for n, question in enumerate(questions)}
            return {
                "mode": "form",
                "toolCallId": call,
                "message": OPEN_CHOICES,
                "requestedSchema": {"properties": properties},
            }
    return None


def as_outcome(response: Mapping[str, object]) -> dict[str, object]:
    match response:
        case {"action": "accept", "content": dict(content)}:
            answers = {n: ", ".join(v) if isinstance(v, list) else v for n, v in content.items()}
            return {
                "outcome": {"outcome": "selected", "optionId": "proceed_once"},
                "answers": answers,
            }
    return {"outcome": {"outcome": "cancelled"}}


def _property(question: object) -> dict[str, object]:
    match question:
        case {"question": str(text), "options": list(options), **rest}:
            choices = [
                {"const": str(one.get("label")), "description": one.get("description")}
                for one in options
                if isinstance(one, dict)
            ]
            if rest.get("multiSelect"):
                return {"type": "array", "description": text, "items": {"anyOf": choices}}
            return {"type": "string", "description": text, "oneOf": choices}
    return {}  # The form refuses this.
