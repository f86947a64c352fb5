"""The part of each vendor's model API that its agent needs: parsing requests, and responding."""

import json
import time
import uuid
from dataclasses import dataclass, field

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10
CACHED_TOKENS, THINKING_TOKENS = 40, 4  # Parts of those, which each API reports in its own way.
USED_PERCENT = {"5-hour": 42, "7-day": 13}
RESET_SECONDS = 3600
LIMIT_WORDS = "Mock usage limit reached."


@dataclass
class Move:
    """One response of the model: a call of `tool` if one is named, or else the message `text`."""

    text: str = ""
    tool: str = ""
    arguments: dict = field(default_factory=dict)
    refuses: bool = False


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def window_headers():
    """Return the headers in which Anthropic and OpenAI tell a subscriber what they have used."""
    reset = int(time.time()) + RESET_SECONDS
    headers = {"anthropic-ratelimit-unified-status": "allowed"}
    for name, claude, codex, minutes in (
        ("5-hour", "anthropic-ratelimit-unified-5h", "x-codex-primary", 300),
        ("7-day", "anthropic-ratelimit-unified-7d", "x-codex-secondary", 10_080),
    ):
        headers |= {f"{claude}-utilization": USED_PERCENT[name] / 100, f"{claude}-reset": reset}
        headers |= {f"{codex}-used-percent": USED_PERCENT[name], f"{codex}-reset-at": reset}
        headers[f"{codex}-window-minutes"] = minutes
    return headers


def parts(content):
    return [{"text": content}] if isinstance(content, str) else content or []


# Each API has `heard`, which yields the user's texts in order and None for a tool's result;
# `events`, which streams a move; and `faults`, each a status, an error and headers.


class Anthropic:
    def heard(self, request):
        for message in request["messages"]:
            for part in parts(message["content"]) if message["role"] == "user" else ():
                yield None if part.get("type") == "tool_result" else part.get("text", "")

    def events(self, request, move):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": move.text}
        stop = "refusal" if move.refuses else "end_turn"
        if move.tool:
            block = {"type": "tool_use", "id": new_id("toolu"), "name": move.tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(move.arguments)}
            stop = "tool_use"
        usage = {"input_tokens": INPUT_TOKENS - CACHED_TOKENS, "output_tokens": OUTPUT_TOKENS}
        usage["cache_read_input_tokens"] = CACHED_TOKENS
        message = {"id": new_id("msg"), "type": "message", "role": "assistant", "content": []}
        message |= {"model": request["model"], "usage": usage}
        return [
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
            {"type": "message_stop"},
        ]

    def faults(self):
        limit = {
            "retry-after": RESET_SECONDS,
            "anthropic-ratelimit-unified-status": "rejected",
            "anthropic-ratelimit-unified-reset": int(time.time()) + RESET_SECONDS,
            "anthropic-ratelimit-unified-representative-claim": "five_hour",
        }
        too_long = "prompt is too long: 1200000 tokens > 1000000 maximum"
        return {
            "limit": (429, {"type": "rate_limit_error", "message": LIMIT_WORDS}, limit),
            "key": (401, {"type": "authentication_error", "message": "Invalid bearer token"}, {}),
            "context": (400, {"type": "invalid_request_error", "message": too_long}, {}),
        }


class OpenAi:
    def faults(self):
        limit = {"type": "usage_limit_reached", "message": LIMIT_WORDS}
        limit["resets_at"] = int(time.time()) + RESET_SECONDS
        rate = {"code": "rate_limit_exceeded", "message": "Rate limit reached for requests."}
        key = {"code": "invalid_api_key", "message": "Incorrect API key provided."}
        too_long = "Your input exceeds the context window of this model."
        return {
            "limit": (429, limit, {"retry-after": RESET_SECONDS}),
            "quota": (429, {"message": "Your quota is exhausted, and will reset later."}, {}),
            "rate": (429, rate, {"retry-after": 1}),
            "key": (401, key, {}),
            "context": (400, {"code": "context_length_exceeded", "message": too_long}, {}),
        }


class Responses(OpenAi):
    def heard(self, request):
        for item in request["input"]:
            if item.get("type", "").endswith("call_output"):
                yield None
            elif item.get("role") == "user":
                yield from (part.get("text", "") for part in parts(item["content"]))

    def events(self, request, move):
        if move.tool == "apply_patch":  # Its input is plain text.
            piece, kind = move.arguments["patch"], "custom_tool_call_input"
            start = {"type": "custom_tool_call", "name": move.tool, "input": ""}
            start |= {"id": new_id("ctc"), "call_id": new_id("call")}
            item = {**start, "input": piece}
        elif move.tool:
            piece, kind = json.dumps(move.arguments), "function_call_arguments"
            namespace, _, name = move.tool.rpartition("/")
            start = {"type": "function_call", "name": name, "arguments": ""}
            start |= {"namespace": namespace} if namespace else {}
            start |= {"id": new_id("fc"), "call_id": new_id("call")}
            item = {**start, "arguments": piece, "status": "completed"}
        else:
            piece, kind = move.text, "output_text"
            start = {"type": "message", "id": new_id("msg"), "role": "assistant", "content": []}
            item = {**start, "content": [{"type": kind, "text": piece, "annotations": []}]}
        response = {"id": new_id("resp"), "model": request["model"]}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
        usage["input_tokens_details"] = {"cached_tokens": CACHED_TOKENS}
        usage["output_tokens_details"] = {"reasoning_tokens": THINKING_TOKENS}
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        whole = {**response, "output": [item], "usage": usage}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.added", "output_index": 0, "item": start},
            {"type": f"response.{kind}.delta", "delta": piece, **place},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": whole},
        ]


class ChatCompletions(OpenAi):
    def heard(self, request):
        for message in request["messages"]:
            if message["role"] == "tool":
                yield None
            elif message["role"] == "user":
                yield from (part.get("text", "") for part in parts(message["content"]))

    def events(self, request, move):
        delta = {"role": "assistant", "content": move.text}
        stop = "content_filter" if move.refuses else "stop"
        if move.tool:
            function = {"name": move.tool, "arguments": json.dumps(move.arguments)}
            call = {"index": 0, "id": new_id("call"), "type": "function", "function": function}
            delta["tool_calls"], stop = [call], "tool_calls"
        chunk = {"id": new_id("chatcmpl"), "model": request["model"]}
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
        usage["prompt_tokens_details"] = {"cached_tokens": CACHED_TOKENS}
        usage["completion_tokens_details"] = {"reasoning_tokens": THINKING_TOKENS}
        end = {"index": 0, "delta": {}, "finish_reason": stop}
        return [
            {**chunk, "choices": [{"index": 0, "delta": delta}]},
            {**chunk, "choices": [end], "usage": usage},
        ]


class Gemini:
    def heard(self, request):
        for content in request["contents"]:
            for part in content["parts"] if content.get("role") == "user" else ():
                yield None if "functionResponse" in part else part.get("text", "")

    def events(self, _, move):
        call = {"functionCall": {"name": move.tool, "args": move.arguments}}
        content = {"role": "model", "parts": [call if move.tool else {"text": move.text}]}
        stop = "SAFETY" if move.refuses else "STOP"
        usage = {"promptTokenCount": INPUT_TOKENS, "cachedContentTokenCount": CACHED_TOKENS}
        usage["candidatesTokenCount"] = OUTPUT_TOKENS - THINKING_TOKENS
        usage["thoughtsTokenCount"] = THINKING_TOKENS
        usage["totalTokenCount"] = INPUT_TOKENS + OUTPUT_TOKENS
        candidate = {"index": 0, "finishReason": stop, "content": content}
        return [{"candidates": [candidate], "usageMetadata": usage}]

    def faults(self):
        retry = {"@type": "type.googleapis.com/google.rpc.RetryInfo"}
        retry["retryDelay"] = f"{RESET_SECONDS}s"
        limit = {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": LIMIT_WORDS}
        invalid = {"code": 400, "status": "INVALID_ARGUMENT"}
        too_long = "The input token count exceeds the maximum number of tokens allowed."
        return {
            "limit": (429, {**limit, "details": [retry]}, {}),
            "key": (400, {**invalid, "message": "API key not valid."}, {}),
            "context": (400, {**invalid, "message": too_long}, {}),
        }


BY_PATH_END = {
    "/messages": Anthropic(),
    "/responses": Responses(),
    "/chat/completions": ChatCompletions(),
    ":streamGenerateContent": Gemini(),
    ":generateContent": Gemini(),
}
