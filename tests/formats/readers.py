"""Reads a dataset with its trainer's own code. Needs: pip install megatron-core datatrove datasets zstandard"""

import json
import sys
from pathlib import Path

reader, folder = sys.argv[1], Path(sys.argv[2])
if reader == "megatron":
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    shards = [IndexedDataset(str(file.with_suffix(""))) for file in sorted(folder.glob("data/*.bin"))]
    assert all(shard.document_indices.tolist() == list(range(len(shard) + 1)) for shard in shards)
    found = [shard[number].tolist() for shard in shards for number in range(len(shard))]
elif reader == "nanotron":
    from datatrove.utils.dataset import DatatroveFolderDataset

    size = int(next(folder.glob("data/*.metadata")).read_text().split("\n")[0].split("|")[1])
    dataset = DatatroveFolderDataset(str(folder / "data"), seq_len=0, token_size=size)
    found = [dataset[number]["input_ids"].item() for number in range(len(dataset))]
else:
    import datasets

    found = {split: list(rows) for split, rows in datasets.load_dataset(str(folder)).items()}
(folder.parent / "read.json").write_text(json.dumps(found))
