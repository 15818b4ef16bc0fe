"""The questions that the page of `prof view` asks, each timed once, as a click would meet it."""

import http.client
import json
import subprocess
import time
import urllib.parse
from typing import Any

from . import measure


def clicks(result: str) -> None:
    command = ["prof", "view", "-r", result, "--no-open"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        assert server.stdout
        address = urllib.parse.urlparse(server.stdout.readline().strip())

        def ask(label: str, topic: str, **question: object) -> Any:
            connection, started_s = http.client.HTTPConnection(address.netloc), time.monotonic()
            connection.request("POST", f"{address.path}api/{topic}", json.dumps(question))
            answer = json.load(connection.getresponse())
            peak_mb = measure.memory_mb(server.pid, "VmHWM")
            measure.row(f"view: {label}", [f"{time.monotonic() - started_s:.2f}", f"{peak_mb:.0f}"])
            return answer

        try:
            flame = {"zoom": [], "width": 1600, "cells": 200}
            ask("summary", "overview")
            ask("timeline", "timeline", scope={}, key="thread", window="", buckets=1200)
            ask("flame graph", "flame", scope={}, inverted=False, **flame)
            ask("inverted flame graph", "flame", scope={}, inverted=True, **flame)
            ask("bottom-up", "table", scope={}, key="function", limit=200, sort="own")
            ask("hot path", "hot-path", scope={}, inverted=False, path=[])
            function = ask("search", "search", scope={}, text="malloc")["functions"][0]
            ask("source", "source", scope={}, function=function)
            ask("assembly", "assembly", scope={}, function=function)
            ask("flame graph of a dragged range", "flame", scope={"time": "5:20"}, inverted=False, **flame)
            through = {"filters": ["stack=malloc"]}
            ask("timeline through a function", "timeline", scope=through, key="thread", window="", buckets=1200)
        finally:
            server.terminate()
