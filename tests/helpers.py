"""Making inputs and reading datasets back, with none of curate's own code."""

import gzip
import io
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import tokenizers

import curate

NO_CHECKS = dict.fromkeys(["max_copied", "min_grounded", "min_ratio", "max_ratio", "max_new_numbers"], "off")
SAMPLE = Path(__file__).parents[1] / "pipelines" / "demo"


def prose(seed, words=80):
    """Words that no other seed shares a run of."""
    generator = random.Random(seed)
    return " ".join(f"w{generator.randrange(5000)}" for _ in range(words))


def pages(count, start=0, words=80, **fields):
    return [{"id": f"d{n}", "text": prose(n, words), **fields} for n in range(start, start + count)]


def jaccard(one, other, size=5):
    words = (re.findall(r"[^\W_]+", text.lower()) for text in (one, other))
    a, b = ({tuple(w[i : i + size]) for i in range(len(w) - size + 1)} for w in words)
    return len(a & b) / len(a | b)


def read_jsonl(file):
    data = Path(file).read_bytes()
    if str(file).endswith(".zst"):
        data = pa.CompressedInputStream(io.BytesIO(data), "zstd").read()
    return [json.loads(line) for line in (gzip.decompress(data) if str(file).endswith(".gz") else data).splitlines()]


def read_shard(file):
    if file.suffix != ".parquet":
        return read_jsonl(file)
    return [row | {"meta": json.loads(row["meta"])} for row in pq.read_table(file).to_pylist()]


def word_tokenizer(file):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(file))
    return str(file)


class Project:
    """A folder with data and a pipeline file."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, content):
        """Bytes, text, or records as JSON Lines."""
        if isinstance(content, list):
            content = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in content)
        (file := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def spread(self, folder, records, files):
        """Records over some files, in order."""
        size = -(-len(records) // files)
        for number in range(files):
            self.write(f"{folder}/{number:03}.jsonl", records[number * size :][:size])

    def pipeline(self, **spec):
        return self.write("pipeline.yaml", json.dumps({"sources": {"web": "data"}, "output": "out", **spec}, indent=1))

    def run(self, **spec):
        return curate.run(self.pipeline(**spec))

    def read(self, name, content, **source):
        """The documents that come of one file."""
        self.run(sources={"web": {"path": str(self.write(name, content)), **source}})
        return self.documents()

    def cli(self, *arguments, **options):
        command = [sys.executable, "-m", "curate", *arguments]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **options)

    def documents(self, out="out"):
        return [row for file in sorted((self.folder / out / "data").iterdir()) for row in read_shard(file)]

    def ids(self, out="out"):
        return [document["id"] for document in self.documents(out)]

    def rejected(self):
        return read_jsonl(self.folder / "out" / "rejected.jsonl")

    def files(self, out="out"):
        root = self.folder / out
        return {str(file.relative_to(root)): file.read_bytes() for file in root.rglob("*") if file.is_file()}

    def repeatable(self, out="out"):
        """All but the report, which has the run's times."""
        return {name: content for name, content in self.files(out).items() if name != "report.html"}

    def shards(self, out="out"):
        return {name: content for name, content in self.files(out).items() if name.startswith("data/")}

    def clean_shards(self):
        """What the pipeline file gives with an empty work folder."""
        name = f"clean-{len(list(self.folder.glob('clean-*')))}"
        curate.run(self.folder / "pipeline.yaml", set={"work": f"{name}/work", "output.path": f"{name}/out"})
        return self.shards(f"{name}/out")
