import datetime
import decimal
import io
import uuid

import cloudpickle
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import pages

from curate import CurateError, PipelineError
from curate.engine.cluster.executor import Executor


def parquet(columns, **options):
    pq.write_table(pa.table(columns), stream := io.BytesIO(), **options)
    return stream.getvalue()


def test_parquet_columns_become_fields_columns_and_meta(project):
    content = parquet(
        {
            "Text": pa.array(["a", None, "c"]).dictionary_encode(),
            "id": [7, 8, None],
            "score": [0.5, 1.0, float("nan")],
            "day": [datetime.date(2020, 1, 2)] * 3,
            "page": [{"url": "u", "raw": b"\xff", "n": [1.5, float("nan")]}] * 3,
            "price": [decimal.Decimal("1.10")] * 3,
            "pairs": pa.array([[("k", 1)]] * 3, pa.map_(pa.string(), pa.int8())),
        },
        row_group_size=2,
    )
    first, last = project.read("a.parquet", content, url="page.url", columns=["score", "day"])
    meta = {"page": {"raw": "/w==", "n": [1.5, None]}, "price": "1.10", "pairs": {"k": 1}}
    day = datetime.date(2020, 1, 2)
    assert first == {"id": "7", "text": "a", "source": "web", "url": "u", "meta": meta, "score": 0.5, "day": day}
    assert (last["id"], last["score"]) == ("a.parquet:3", None)
    assert [(entry["line"], entry["cause"]) for entry in project.rejected()] == [(2, "its text is null")]


def test_unusual_parquet_types(project):
    columns = {
        "text": ["a", "b"],
        "id": pa.array([uuid.UUID(int=5).bytes] * 2, pa.uuid()),
        "url": [b"http://x", None],
        "u": pa.array([1, 5], pa.uint8()),
        "big": pa.array([decimal.Decimal("1.25")] * 2, pa.decimal256(50, 2)),
        "by_number": pa.array([[(1, "x")]] * 2, pa.map_(pa.int32(), pa.string())),
    }
    project.write("data/a.parquet", parquet(columns))
    project.run(sources={"web": {"path": "data", "columns": ["u"]}}, steps=[{"keep": "u - (u + u) < -2"}])
    assert [(d["id"], d["u"], d["meta"]) for d in project.documents()] == [
        (str(uuid.UUID(int=5)), 5, {"big": "1.25", "by_number": {"1": "x"}})
    ]


def test_column_types_survive_a_round_through_jsonl(project):
    moment = datetime.datetime(2020, 1, 2, 3, 4, 5, 678, datetime.UTC)
    values = {"ints": [1], "at": moment, "naive": moment.replace(tzinfo=None), "day": moment.date(), "f": 0.1}
    values |= {"price": decimal.Decimal("1.10"), "lasts": datetime.timedelta(3), "digits": "12", "empty": []}
    project.write("data/a.parquet", parquet({"text": ["a", "b"], **{k: [v, None] for k, v in values.items()}}))
    sources = {"web": {"path": "data", "columns": list(values)}}
    project.run(sources=sources, output="direct")
    project.run(sources=sources, output={"path": "first", "format": "jsonl"})
    project.run(sources={"web": "first"})
    assert project.documents() == project.documents("direct")


def test_a_cut_parquet_file_fails_by_name(project):
    with pytest.raises(CurateError, match=r"a\.parquet is cut short or corrupt"):
        project.read("a.parquet", parquet({"text": ["a"]})[:-9])


def test_input_order_is_sources_as_listed_then_files_sorted(project, many_parts):
    for number, name in enumerate(["z/b.jsonl", "z/c/a.jsonl", "y/2.jsonl", "y/1.jsonl", "x/a.jsonl"]):
        project.write(name, pages(1, number))
    project.write("x/b.parquet", parquet({"id": ["d5"], "text": ["t"]}))
    project.run(sources={"one": ["z", "y/2.jsonl", "y/*.jsonl"], "two": "x"})
    assert project.ids() == [f"d{n}" for n in range(6)]


def test_links_are_followed_and_hidden_and_unknown_files_are_not_read(project):
    project.write("elsewhere/a.jsonl", pages(1))
    project.write("data/.hidden/b.jsonl", pages(1, 1))
    project.write("data/picture.png", b"")
    (project.folder / "data/linked").symlink_to(project.folder / "elsewhere")
    (project.folder / "data/ring").symlink_to(project.folder / "data")
    assert project.run()["sources"]["web"]["skipped_files"] == 1
    assert project.ids() == ["d0"]


def test_the_output_and_work_folders_are_never_input(project):
    project.write("data/a.jsonl", [*pages(3), {"text": None}])
    for seed in (0, 1):
        assert project.run(output="data/out", work="data/work", seed=seed)["counts"]["read"] == 4
    with pytest.raises(PipelineError, match="in the output folder"):
        project.run(sources={"web": "data/out"}, output="data/out")


@pytest.mark.parametrize("output", [{}, {"format": "jsonl"}, {"format": "jsonl", "compression": "gzip"}])
@pytest.mark.parametrize("path", ["first", "first/data/*"])
def test_our_own_output_reads_back_as_it_was(project, output, path):
    project.write("data/a.jsonl", [*pages(5, url="u", year=2020, other={"a": [1]}), {"text": None}])
    steps = ["minhash", {"percentile": "length(text)"}]
    project.run(sources={"web": {"path": "data", "columns": ["year"]}}, steps=steps, output={"path": "first", **output})
    project.run(sources={"web": path}, output={"path": "out", **output})
    assert project.shards() == project.shards("first")

    project.run(sources={"old": {"path": path, "columns": ["other.a"]}}, steps=[*steps, {"keep": "year = 2020"}])
    assert {(d["source"], d["original_source"], d["a"]) for d in project.documents()} == {("old", "web", "[1]")}


def test_a_dataset_with_a_missing_shard_is_not_read(project):
    project.write("data/a.jsonl", pages(5))
    manifest = project.run(output={"path": "first", "shard_size": 1000})
    (project.folder / "first" / manifest["shards"][1]["path"]).unlink()
    with pytest.raises(CurateError, match="is missing"):
        project.run(sources={"old": "first"})


def test_no_task_grows_with_the_number_of_files(project, monkeypatch):
    monkeypatch.setattr("curate.engine.reading.GROUP_BYTES", 1)
    sizes, run_all = [], Executor.map

    def weighed(executor, tasks, *others):
        sizes.append(max(len(cloudpickle.dumps(task)) for task in tasks))
        return run_all(executor, tasks, *others)

    monkeypatch.setattr(Executor, "map", weighed)
    reading = []
    for files in (2, 20):
        project.spread(f"data{files}", pages(files), files), sizes.clear()
        project.run(sources={"web": f"data{files}"})
        reading.append(sizes[0])
    assert reading[1] < reading[0] + 50
