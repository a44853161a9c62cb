"""Real servers on loopback, and a client for them."""

import http.client
import json
import re
import signal
import socket
import threading
from contextlib import contextmanager
from typing import NamedTuple

import uvicorn
from helpers import finish, start

from lit_s2s.serving.app import create_app


class Server(NamedTuple):
    port: int

    def send(self, body, path="/predict", method="POST", **headers):
        """The status, and the answer."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
            response = connection.getresponse()
            return response.status, json.loads(response.read())
        finally:
            connection.close()


@contextmanager
def serving(*predictors, **arguments):
    """In a thread of this process."""
    server = uvicorn.Server(uvicorn.Config(create_app(predictors, **arguments), log_level="error"))
    listener = socket.create_server(("127.0.0.1", 0))
    thread = threading.Thread(target=server.run, args=[[listener]])
    thread.start()
    try:
        yield Server(listener.getsockname()[1])
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def serve_command(*arguments, cwd=None, **environment):
    """Yields the server and its process."""
    process = start("-m", "lit_s2s", "serve", *arguments, "--port", 0, cwd=cwd, **environment)
    try:
        line = process.stderr.readline()
        address = re.search(r"http://127\.0\.0\.1:(\d+)/", line)
        assert address, line
        yield Server(int(address[1])), process
    finally:
        if process.returncode is None:
            process.send_signal(signal.SIGTERM)
            finish(process)
