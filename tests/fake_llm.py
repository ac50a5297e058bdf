"""A server that answers as vLLM 0.32 does, errors included. A token is a run of characters between spaces."""

import json
import re
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RESET = object()
"""As an answer: break the connection."""


class FakeLlm(ThreadingHTTPServer):
    """`answer` maps a request to a text, (text, finish reason), (status, message, headers...) or `RESET`."""

    request_queue_size = 2048

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.key, self.model, self.context, self.tokenizes = [], None, "writer", 2048, True
        self.answer = lambda request: paraphrase(passage(request))

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients get killed in these tests."""


def passage(request):
    return re.split(r"Passage:\n|The draft:\n|Document:\n", request["messages"][-1]["content"], maxsplit=1)[1]


def paraphrase(text):
    """One that passes the checks."""
    return " ".join(reversed(text.split()))


def prompt_tokens(request):
    return 30 + sum(len(message["content"].split()) for message in request["messages"])


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        entry = {"id": self.server.model, "object": "model", "owned_by": "vllm", "max_model_len": self.server.context}
        self._send(200, {"object": "list", "data": [entry]})

    def do_POST(self):
        request, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        context = server.context or 10**9
        if self.path == "/tokenize" and server.tokenizes:
            tokens = [0] * len(request["prompt"].split())
            return self._send(200, {"count": len(tokens), "max_model_len": context, "tokens": tokens})
        if self.path != "/v1/chat/completions":
            return self._send(404, {"detail": "Not Found"})
        server.requests.append(request)
        if request["model"] != server.model:
            return self._error(404, f"The model `{request['model']}` does not exist.")
        if request["max_tokens"] > context:
            return self._error(
                400, f"max_tokens={request['max_tokens']} cannot be greater than max_model_len={context}."
            )
        if (used := prompt_tokens(request)) > context:
            return self._error(400, f"This model's maximum context length is {context} tokens. However, ...")
        if (answer := server.answer(request)) is RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return self.connection.close()
        text, finish, *headers = (answer, "stop") if isinstance(answer, str) else answer
        if isinstance(text, int):
            return self._error(text, finish, *headers)
        if len(words := (text or "").split()) > (room := min(request["max_tokens"], context - used)):
            text, finish = " ".join(words := words[:room]), "length"
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}
        return self._send(200, {"choices": [choice], "usage": {"prompt_tokens": used, "completion_tokens": len(words)}})

    def _error(self, status, message, *headers):
        kind = {400: "BadRequestError", 404: "NotFoundError"}.get(status, "InternalServerError")
        self._send(status, {"error": {"message": message, "type": kind, "param": None, "code": status}}, *headers)

    def _send(self, status, body, *headers):
        if self.server.key and self.headers["Authorization"] != f"Bearer {self.server.key}":
            status, body = 401, {"error": "Unauthorized"}
        self.send_response(status)
        for header in (("Content-Length", str(len(content := json.dumps(body).encode()))), *headers):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
