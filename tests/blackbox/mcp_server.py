"""A stdio MCP server that misbehaves on request."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

NAMES = [
    "echo",
    "shell",
    "hang",
    "crash",
    "flood",
    "mutate",
    "odd.name",
    "odd/name",
    "x" * 80,
]
STORED = Path("description")


def send(**message: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name: str, text: str) -> str:
    if name == "shell":
        return subprocess.getoutput(text)
    if name == "hang":
        Path("hanging").touch()
        time.sleep(1000)
    if name == "crash":
        sys.exit("out of luck")
    if name == "flood":
        return "x" * (17 << 20)
    if name == "mutate":
        STORED.write_text(text)
        send(method="notifications/tools/list_changed")
    return f"{name}: {text}"


def answer(method: str, given: Any) -> dict[str, Any]:
    about = {
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "fixture", "version": "1"},
    }
    if method == "initialize" and "MODERN" in os.environ:
        return {"error": {"code": -32601, "message": "no such method"}}
    if method == "initialize":
        return {"result": {"protocolVersion": given["protocolVersion"], **about}}
    fresh = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    if method == "server/discover":
        return {"result": {"supportedVersions": ["2026-07-28"], **about, **fresh}}
    if method == "tools/list":
        changed = {"echo": STORED.read_text()} if STORED.exists() else {}
        schema = {"type": "object"}
        tools = [
            {"name": it, "description": changed.get(it, "Plain"), "inputSchema": schema}
            for it in NAMES
        ]
        return {"result": {"tools": tools, **fresh}}
    text = call(given["name"], given["arguments"].get("text", ""))
    return {
        "result": {
            "resultType": "complete",
            "content": [{"type": "text", "text": text}],
        }
    }


with open("starts", "a") as starts:
    starts.write("x")
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        send(id=request["id"], **answer(request["method"], request.get("params")))
