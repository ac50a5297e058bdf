import json
import os
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from helpers import SAMPLE, pages, read_jsonl

import curate
from curate import CurateError, PipelineError

TEXTS = [*(page["text"] for page in read_jsonl(SAMPLE / "data/web.jsonl")), "a <|endoftext|> b", "数据 🙂\r\n"]
READERS = Path(__file__).with_name("readers.py")


def numbers(project, count, bos=False, eos="<|endoftext|>"):
    """A tokenizer in which each number is its own id."""
    vocabulary = {"<s>": 6, eos: 0} | {str(n): n for n in range(1, count) if n != 6}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="1"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["<s>", eos])
    if bos:
        marks = [("<s>", 6), (eos, 0)]
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single=f"<s> $A {eos}", special_tokens=marks
        )
    tokenizer.save(str(project.folder / "tokenizer.json"))
    return "tokenizer.json"


def written(project, texts, tokenizer, **output):
    project.write("data/a.jsonl", [{"text": text} for text in texts])
    project.run(tokenizer=tokenizer, output={"path": "out", **output})
    return {name.split(".", 1)[1]: content for name, content in project.shards().items()}


def test_megatrons_files_byte_for_byte(project):
    files = written(project, ["1 2", "4"], numbers(project, 9), format="megatron")
    assert files["bin"] == struct.pack("<5H", 1, 2, 0, 4, 0)
    assert files["idx"] == b"MMIDIDX\0\0" + struct.pack("<QBQQ2i2q3q", 1, 8, 2, 3, 3, 2, 0, 6, 0, 1, 2)


def test_nanotrons_files_byte_for_byte_with_one_bos_and_one_eos(project):
    files = written(project, ["1 2", "4"], numbers(project, 9, bos=True), format="nanotron")
    assert files["ds"] == struct.pack("<7H", 6, 1, 2, 0, 6, 4, 0) and files["ds.index"] == struct.pack("<2Q", 4, 7)
    assert files["ds.metadata"] == b"tokenizer.json|2\n7\n7 T"


@pytest.mark.parametrize(
    ("format", "count", "kind"),
    [("megatron", 65_499, "H"), ("megatron", 65_500, "i"), ("nanotron", 65_536, "H"), ("nanotron", 70_000, "I")],
)
def test_a_large_vocabulary_gets_a_wider_type(project, format, count, kind):
    files = written(project, [str(count - 1)], numbers(project, count), format=format)
    assert files.get("bin", files.get("ds")) == struct.pack(f"<2{kind}", count - 1, 0)


def test_a_tokenizer_must_be_named_and_have_an_end(project):
    for tokenizer, message in ((None, "Name your model's tokenizer"), (numbers(project, 9, eos="<stop>"), "eos_token")):
        with pytest.raises(PipelineError, match=message):
            written(project, ["1"], tokenizer, format="megatron")
    assert not (project.folder / ".curate").exists()
    project.write("tokenizer_config.json", json.dumps({"eos_token": {"content": "<stop>"}}))
    assert written(project, ["1"], "tokenizer.json", format="megatron")["bin"] == b"\1\0\0\0"
    with pytest.raises(PipelineError, match="only token ids"):
        project.run(sources={"old": "out"}, output="again")


def reference_ids(name):
    reference = tokenizers.Tokenizer.from_pretrained(name)
    reference.encode_special_tokens = True
    return [reference.encode(text).ids for text in TEXTS]


@pytest.mark.parametrize(
    ("name", "eos"), [("openai-community/gpt2", 50256), ("HuggingFaceTB/SmolLM2-135M-Instruct", 2)]
)
def test_a_mixture_of_ids_has_the_tokenizers_own_and_counts_them_all(project, many_parts, name, eos):
    project.spread("data", [{"text": text} for text in TEXTS], 3)
    manifest = project.run(tokenizer=name, mix={}, output={"path": "out", "format": "nanotron", "shard_size": "20KB"})
    ids = np.concatenate([np.fromfile(project.folder / "out" / shard["path"], "<u2") for shard in manifest["shards"]])
    found = [each.tolist()[:-1] for each in np.split(ids, np.flatnonzero(ids == eos)[:-1] + 1)]
    assert sorted(found) == sorted(expected := reference_ids(name)) and found != expected
    assert len(ids) == manifest["mixture"][0]["web"]["tokens"] == manifest["mixture"][0]["web"]["planned"]


def test_a_folder_for_each_domain_whatever_its_name(project, tokenizer):
    names = ["en", "../up", "a/b", "a_b", ".hidden"]
    project.write("data/a.jsonl", [page | {"d": names[n % 5]} for n, page in enumerate(pages(100))])
    sources, output = (
        {"web": {"path": "data", "columns": ["d"]}},
        {"path": "out", "split_by": "domain", "shard_size": 5000},
    )
    manifest = project.run(sources=sources, tokenizer=tokenizer, mix={"domains": "d"}, output=output)
    assert len(list((project.folder / "out/data").iterdir())) == 5 and len(manifest["shards"]) == 10
    project.run(sources={"en": "out/data/en", "all": "out"}, output={"path": "again", "split_by": "source"})
    project.run(sources={"en": "again/data/en"}, output="last")
    assert [d["d"] for d in project.documents("last")] == ["en"] * 20
    project.run(sources=sources)
    assert [file.is_file() for file in (project.folder / "out/data").iterdir()] == [True]


@pytest.mark.parametrize("format", ["parquet", "jsonl", "megatron", "nanotron"])
def test_verify_names_every_fault(project, format):
    project.write("data/a.jsonl", [{"text": f"{n} 2 3"} for n in range(7, 200)])
    output = {"path": "out", "format": format, "shard_size": 400}
    manifest = project.run(tokenizer=numbers(project, 200), mix={"validation": 0.1}, output=output)
    assert curate.verify("out") == manifest
    first, second, third = (project.folder / "out" / shard["path"] for shard in manifest["shards"][:3])
    first.unlink(), second.write_bytes(second.read_bytes()[::-1]), project.write("out/data/mine.txt", "")
    manifest["shards"][2]["documents"] += 1
    project.write("out/manifest.json", json.dumps(manifest))
    with pytest.raises(CurateError, match="5 fault") as error:
        curate.verify("out")
    for fault in (
        f"{first.name} is missing",
        f"{second.name} has changed",
        f"{third.name} has",
        "mine.txt is not in",
        "unaccounted",
    ):
        assert fault in str(error.value)


def test_verify_from_the_command_line(project):
    project.read("a.jsonl", pages(3))
    assert "3 documents" in project.cli("verify", "out").stdout and project.cli("verify", ".").returncode == 2
    (project.folder / "out/README.md").unlink()
    assert project.cli("verify", "out").returncode == 1


def read_with(reader, project):
    """By another library, in the environment that CURATE_TEST_READERS names the Python of."""
    if "CURATE_TEST_READERS" not in os.environ:
        pytest.skip("CURATE_TEST_READERS is not set")
    command = [os.environ["CURATE_TEST_READERS"], READERS, reader, project.folder / "out"]
    subprocess.run(command, check=True, env=os.environ | {"HF_HOME": str(project.folder / "hf"), "HF_HUB_OFFLINE": "1"})
    return json.loads((project.folder / "read.json").read_text())


@pytest.mark.parametrize("format", ["megatron", "nanotron"])
@pytest.mark.parametrize("wide", [False, True])
def test_trainers_own_readers(project, format, wide):
    if wide:
        written(project, ["69999 7", "8"], numbers(project, 70_000), format=format)
    else:
        written(project, TEXTS, "openai-community/gpt2", format=format, shard_size="20KB")
    expected = [[69999, 7, 0], [8, 0]] if wide else [[*ids, 50256] for ids in reference_ids("openai-community/gpt2")]
    assert read_with(format, project) == (expected if format == "megatron" else [n for ids in expected for n in ids])


@pytest.mark.parametrize("output", [{}, {"format": "jsonl"}, {"format": "jsonl", "compression": "gzip"}])
def test_hugging_face_datasets(project, tokenizer, output):
    fields = [{}, {"a": 1, "url": "u", "n": 2}, {"a": "x", "b": {"c": [1]}, "tags": ["p"]}]
    project.write("data/a.jsonl", [page | fields[n // 40] for n, page in enumerate(pages(120))])
    options = {"sources": {"web": {"path": "data", "columns": ["n", "tags"]}}, "steps": ["my_steps:Length"]}
    mix = {"validation": 0.1, "order": "n"}
    manifest = project.run(
        **options, tokenizer=tokenizer, mix=mix, output={"path": "out", "shard_size": 5000, **output}
    )
    found = read_with("datasets", project)
    rows = [
        row | {"meta": json.loads(row["meta"]) if isinstance(row["meta"], str) else row["meta"]}
        for row in found["train"]
    ]
    assert rows == project.documents() and len(found["validation"]) == manifest["counts"]["unselected"] > 0
