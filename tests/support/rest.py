"""Serve JSON from the test web server, and read it back through a RESTSource."""

import json
import traceback

import pytest

import ketl


def serve(web, answer, path="items"):
    """`answer` gives a request's JSON, or its status, headers and JSON."""

    def route(request):
        reply = answer(request) if callable(answer) else answer
        status, headers, body = reply if isinstance(reply, tuple) else (200, {}, reply)
        text = body if isinstance(body, str) else json.dumps(body)
        return status, {"Content-Type": "application/json", **headers}, text

    web.routes[path] = route
    return web.url + path


def read(source, **api):
    [file] = ketl.Extractor(ketl.API(sources=[source], **{"retries": 0, **api})).extract()
    return [json.loads(line) for line in file.local_path.read_text().splitlines() if line]


def refusal(source, **api):
    with pytest.raises(ketl.KetlError) as caught:
        read(source, **api)
    return "".join(traceback.format_exception(caught.value))
