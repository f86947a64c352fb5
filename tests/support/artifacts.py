"""Pictures, and lines with which the scripted agent returns them."""

import base64
import io
import json

from PIL import Image


def png(colour="teal", size=(64, 48)):
    Image.new("RGB", size, colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def image(data, mime_type="image/png"):
    return {"type": "image", "data": base64.b64encode(data).decode(), "mimeType": mime_type}


def resource(name, mime_type, content):
    is_text = isinstance(content, str)
    body = {"text": content} if is_text else {"blob": base64.b64encode(content).decode()}
    uri = f"file:///{name}"
    return {"type": "resource", "resource": {"uri": uri, "mimeType": mime_type, **body}}


def says(block):
    return "update " + json.dumps({"sessionUpdate": "agent_message_chunk", "content": block})


def returns(*blocks, id="call", status="completed", **fields):
    call = {"sessionUpdate": "tool_call", "toolCallId": id, "title": "Look", "status": status}
    content = [{"type": "content", "content": block} for block in blocks]
    return "update " + json.dumps({**call, "content": content, **fields})
