"""An S3 server on loopback that is as slow to answer as a real one, and counts its requests."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import boto3
from moto.server import create_backend_app
from werkzeug.serving import make_server

from mesa_ray.environment import environment

_CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@dataclass
class SlowS3:
    port: int = 0
    delay: float = 0  # seconds, for each request
    requests: int = 0

    def uri(self, folder: str) -> str:
        return f"s3://results/{folder}?endpoint_override=127.0.0.1:{self.port}&scheme=http&region=us-east-1"


@contextmanager
def slow_s3() -> Iterator[SlowS3]:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3 = SlowS3()
    backend = create_backend_app("s3")

    def answer(request: Any, respond: Any) -> Any:
        s3.requests += 1
        time.sleep(s3.delay)
        return backend(request, respond)

    server = make_server("127.0.0.1", 0, answer, threaded=True)
    s3.port = server.server_port
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        with environment(_CREDENTIALS):
            boto3.client("s3", endpoint_url=f"http://127.0.0.1:{s3.port}").create_bucket(Bucket="results")
            yield s3
    finally:
        server.shutdown()
