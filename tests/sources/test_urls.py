import functools
import gzip
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import pages

from curate import PipelineError


def test_http(project):
    file = project.write("site/a.jsonl.gz", gzip.compress(project.write("a.jsonl", pages(3)).read_bytes()))
    project.run(sources={"web": "a.jsonl"}, output="site/dataset")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=file.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        shard = next(file.parent.glob("dataset/data/*")).relative_to(file.parent)
        project.run(sources={"web": f"{site}/a.jsonl.gz?signature=s3cr3t", "old": f"{site}/{shard}"})
        assert project.ids() == ["d0", "d1", "d2"] * 2
        assert not any(b"s3cr3t" in content for content in project.files().values())
        with pytest.raises(PipelineError, match=r"b\.jsonl does not exist"):
            project.run(sources={"web": f"{site}/b.jsonl?signature=s3cr3t"})
        server.shutdown()


def test_s3(project, s3):
    storage, bucket = s3.storage, s3.files
    bucket.pipe(f"{s3.bucket}/x/deep/a.jsonl", project.write("a.jsonl", pages(2)).read_bytes())
    bucket.pipe(f"{s3.bucket}/x/b.txt", b"first")
    for path in (f"s3://{s3.bucket}/x", f"s3://{s3.bucket}/**/*.*"):
        project.run(sources={"web": path}, storage=storage)
        assert [d["text"][:5] for d in project.documents()] == ["first", *(p["text"][:5] for p in pages(2))]
    bucket.pipe(f"{s3.bucket}/x/b.txt", b"other")
    project.run(sources={"web": f"s3://{s3.bucket}/**/*.*"}, storage=storage)
    assert project.documents()[0]["text"] == "other"
    with pytest.raises(PipelineError, match=f"s3://{s3.bucket}/y"):
        project.run(sources={"web": f"s3://{s3.bucket}/y"}, storage=storage)
