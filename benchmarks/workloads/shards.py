"""A run that deduplicates so many shards of five short documents."""

import json
import resource
import sys
from pathlib import Path

import curate
from curate.engine import job, reading

reading.GROUP_BYTES = 1  # or small files would share a shard
job._PROCESS_BYTES = -1  # workers apart, so that this process is the client and the scheduler
Path("data").mkdir()
for number in range(int(sys.argv[2])):
    Path(f"data/{number}.jsonl").write_text(
        "".join(json.dumps({"text": f"Page {n} of file {number}."}) + "\n" for n in range(5))
    )
curate.run("dedup", input="data", output="out", set={"steps": ["exact"]})
peaks = {"scheduler": resource.RUSAGE_SELF, "worker": resource.RUSAGE_CHILDREN}
print(json.dumps({name: resource.getrusage(whose).ru_maxrss * 1024 for name, whose in peaks.items()}))
