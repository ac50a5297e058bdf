"""moto's S3 server on loopback, which can be made to fail some requests."""

import logging
import random
import threading

import fsspec
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

ERROR = b"<Error><Code>%s</Code><Message>Please try again.</Message></Error>"


class FakeS3:
    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._app, self._draw, self._one_at_a_time = (
            DomainDispatcherApplication(create_backend_app),
            random.Random(0),
            threading.Lock(),
        )
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.storage = {"endpoint_url": f"http://127.0.0.1:{self._server.server_port}", "key": "a", "secret": "s3cr3t"}
        self.failing, self.failed, self.bucket = 0, 0, f"b{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self.files = fsspec.filesystem("s3", **self.storage, use_listings_cache=False)
        self.files.mkdir(self.bucket)
        return self

    def __exit__(self, *_):
        self._server.shutdown()

    def url(self, path):
        return f"s3://{self.bucket}/{path}"

    def put(self, folder, path):
        for file in folder.iterdir():
            self.files.pipe(self.url(f"{path}/{file.name}"), file.read_bytes())

    def shards(self, path="out"):
        return {
            f"data/{name.rpartition('/')[2]}": self.files.cat(name)
            for name in self.files.find(self.url(f"{path}/data"))
        }

    def _answer(self, request, start):
        """Half of the failures come after the request has taken effect."""
        draw = self._draw.random()
        if draw >= self.failing / 2:
            with self._one_at_a_time:  # moto's conditional writes are not atomic
                answer = self._app(request, start if draw >= self.failing else lambda *_: None)
                body = list(answer)
            if draw >= self.failing:
                return body
        self.failed += 1
        status, code = (
            ("503 Slow Down", b"SlowDown") if self.failed % 2 else ("500 Internal Server Error", b"InternalError")
        )
        start(status, [("Content-Type", "application/xml"), ("Connection", "close")])
        return [ERROR % code]
