"""What the FineWeb recipe with a shuffled mixture does and leaves: tasks, calls to the store, files and bytes."""

import json
import sys
from collections import Counter
from functools import wraps
from pathlib import Path

import curate
from curate.engine.cluster.executor import Executor
from curate.engine.store import Store

found = Counter()


def count(owner, method, name, amount=lambda *_: 1):
    function = getattr(owner, method)

    @wraps(function)
    def counted(self, *arguments, **options):
        found[name] += amount(*arguments)
        return function(self, *arguments, **options)

    setattr(owner, method, counted)


count(Executor, "map", "tasks", lambda tasks, *_: len(tasks))
count(Store, "gather", "reads of slices", lambda names, _: len(names))
for method in ("put", "get", "tables", "remember", "recall"):
    count(Store, method, "other calls to the store")

manifest = curate.run("fineweb", input=sys.argv[2], output="out", set={"mix": {}})
found["documents"] = manifest["counts"]["read"]
found["shards"] = len(list(Path(".curate/curate-cache/values").iterdir()))
for name, folder in (("work", ".curate"), ("output", "out")):
    sizes = [file.stat().st_size for file in Path(folder).rglob("*") if file.is_file()]
    found[f"{name} files"], found[f"{name} MB"] = len(sizes), sum(sizes) // 10**6
print(json.dumps(found))
