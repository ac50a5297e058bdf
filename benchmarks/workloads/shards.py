"""A run that deduplicates and mixes so many shards of five short documents."""

import json
import sys
from pathlib import Path

import curate
from curate.engine import reading

reading.GROUP_BYTES = 1  # or small files would share a shard
Path("data").mkdir()
for number in range(int(sys.argv[2])):
    Path(f"data/{number}.jsonl").write_text(
        "".join(json.dumps({"text": f"Page {n} of file {number}."}) + "\n" for n in range(5))
    )
print(json.dumps(curate.run("dedup", input="data", output="out", set={"steps": ["exact"]})["counts"]))
