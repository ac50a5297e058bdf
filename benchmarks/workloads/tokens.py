"""datatrove's tokenizer step, which shuffles within each file. Its start-up is not timed."""

import json
import os
import sys
import time
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer
from huggingface_hub import hf_hub_download

tokenizer, folder = hf_hub_download("openai-community/gpt2", "tokenizer.json"), sys.argv[2]
steps = [JsonlReader(folder), DocumentTokenizer("out", tokenizer_name_or_path=tokenizer, eos_token="<|endoftext|>")]
began, tasks = time.perf_counter(), len(list(Path(folder).glob("*.gz")))
LocalPipelineExecutor(steps, tasks=tasks, workers=len(os.sched_getaffinity(0)), start_method="fork").run()
print(json.dumps({"seconds": time.perf_counter() - began}))
