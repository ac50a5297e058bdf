import csv
import gzip
import io
import json
import random

import pyarrow as pa
import pyarrow.feather
import pytest
from helpers import pages, prose

from curate import CurateError, PipelineError

RECORDS = [{"id": "007", "text": 'A "quoted", odd; text\nover lines ] }', "n": "1"}, {"id": "8", "text": "é", "n": ""}]
EXPECTED = [(r["id"], r["text"], {"n": r["n"]}) for r in RECORDS]
CSV = 'id,text,n\n007,"A ""quoted"", odd; text\nover lines ] }",1\n8,é,\n'


def found(documents):
    return [(d["id"], d["text"], d["meta"]) for d in documents]


def separated(separator):
    return CSV.replace(",", separator).replace(f'""{separator}', '"",')


def arrow(write):
    write(pa.Table.from_pylist(RECORDS), stream := io.BytesIO())
    return stream.getvalue()


def arrow_stream(table, stream):
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write(table)


FILES = {
    "compact.json": json.dumps(RECORDS),
    "indented.json": "\ufeff" + json.dumps(RECORDS, indent=2).replace("\n", "\r\n"),
    "array.jsonl.gz": gzip.compress(json.dumps(RECORDS, indent=1).encode()),
    "objects.json": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "file.feather": arrow(pyarrow.feather.write_feather),
    "stream.arrow": arrow(arrow_stream),
    "stream.arrow.gz": gzip.compress(arrow(arrow_stream)),
    "plain.csv": CSV,
    "plain.csv.zst": pa.compress(CSV.encode(), "zstd", True),
    "excel.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "semicolons.csv": "sep=;\n" + separated(";"),
    "tabs.csv": separated("\t"),
    "tabs.tsv": separated("\t"),
    "titled.csv": "My export,,\n\n" + CSV + ",,\n\n",
    "typed.csv": separated(", ").replace("id, text", "ID, Text"),
    "joined.csv": CSV.replace("8,é", "id,text,n\n8,é"),
    "trailing.csv": CSV.replace("n\n", "n,\n").replace("1\n", "1,\n").replace("é,\n", "é,,\n"),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_as_people_save_it_gives_the_same_documents(project, name):
    assert found(project.read(name, FILES[name])) == EXPECTED


def test_a_large_array_streams_and_a_cut_one_is_damage(project, monkeypatch):
    monkeypatch.setattr("curate.sources.jsonl.BLOCK", 37)
    generator = random.Random(0)
    records = [{"text": "t" + "".join(generator.choices('"\\,[]{}\nab', k=30)), "a": [{}, []]} for _ in range(300)]
    content = json.dumps([*records[:5], 7, *records[5:]], indent=1)
    assert [d["text"] for d in project.read("a.json", content)] == [r["text"] for r in records]
    assert [(entry["line"], entry["cause"]) for entry in project.rejected()] == [(6, "it is not a JSON object")]
    with pytest.raises(CurateError, match=r"a\.json is cut short"):
        project.read("a.json", content[:-40])
    assert len(project.read("a.json", content[:-40], on_damaged="salvage")) == 299


@pytest.mark.parametrize("seed", range(6))
def test_csv_gives_the_cells_that_were_written_wherever_blocks_end(project, monkeypatch, seed):
    generator = random.Random(seed)
    monkeypatch.setattr("curate.sources.delimited._TITLE_BYTES", 20)
    monkeypatch.setattr("curate.sources.delimited.BLOCK", generator.choice([23, 64, 1000]))
    pieces = [*'",;\n é中', "a longer run", '""']
    rows = [["t" + "".join(generator.choices(pieces, k=generator.randrange(9))) for _ in range(3)] for _ in range(60)]
    rows[generator.randrange(60)][1] = rows[-seed][1] = "t" + 'long,\n"' * 99
    stream, lines = io.StringIO(), []
    writer = csv.writer(stream, delimiter=",;\t"[seed % 3], lineterminator=["\r\n", "\n"][seed % 2], quoting=seed // 3)
    for row in [["id", "text", ""], *rows]:
        lines.append(stream.getvalue().count("\n") + 1)
        writer.writerow(row)
    documents = project.read("a.csv", stream.getvalue().rstrip("\r\n"), max_record_size=500)
    assert found(documents) == [(a, b, {"column 3": c}) for a, b, c in rows if len(b) < 500]
    assert [e["line"] for e in project.rejected()] == [
        n for n, row in zip(lines[1:], rows, strict=True) if len(row[1]) > 500
    ]


def test_csv_columns_are_numbers_only_where_nothing_is_lost(project):
    content = f"text,year,zip,ok\n{'x' * 200_000},1999,007,TRUE\nb,,10,false\n"
    documents = project.read("a.csv", content, columns=["year", "zip", "ok"])
    assert [(len(d["text"]), d["year"], d["zip"], d["ok"]) for d in documents] == [
        (200_000, 1999, "007", True),
        (1, None, "10", False),
    ]


def test_a_bad_csv_row_costs_only_itself(project):
    large = '"' + "line, 1\n" * 300 + '"'
    content = f'id,text\n1,too,many\n2,b\n3,"c"\n4,too,many\n5,{large}\n6,f\n'.encode() + b"7,caf\xe9\n8,h"
    assert [d["id"] for d in project.read("a.csv", content, max_record_size=1000)] == ["2", "3", "6", "8"]
    causes = {2: "3 cells", 5: "3 cells", 6: "max_record_size", 308: "`encoding`"}
    assert {e["line"]: causes[e["line"]] in e["cause"] for e in project.rejected()} == dict.fromkeys(causes, True)


@pytest.mark.parametrize("row", ['2,"cut\nline two, more', '2,"He said "hi" to me\nand then, he left"\n3,c'])
def test_a_broken_quote_is_damage_and_invents_no_rows(project, row):
    with pytest.raises(CurateError, match=r"a\.csv.*quote on line 3"):
        project.read("a.csv", f"id,text\n1,a\n{row}")
    assert [d["id"] for d in project.read("a.csv", f"id,text\n1,a\n{row}", on_damaged="salvage")] == ["1"]


def test_quotes_in_unquoted_tsv_are_text(project):
    texts = ['"Hello," she said.', '"Unclosed', '5" nails', '"We go on', "middle", 'to the end."']
    documents = project.read("a.tsv", "text\tid\n" + "".join(f"{text}\t{n}\n" for n, text in enumerate(texts)))
    assert [d["text"] for d in documents] == texts


def test_csv_without_the_text_column_or_in_another_encoding_says_so(project):
    with pytest.raises(PipelineError, match=r"a\.csv.*kind, body.*`text:`"):
        project.read("a.csv", "kind,body\ntext,hello\nimage,bye\n")
    with pytest.raises(CurateError, match="`encoding`"):
        project.read("a.csv", CSV.encode("utf-16"))
    assert found(project.read("a.csv", CSV.encode("utf-16"), encoding="utf-16")) == EXPECTED
    assert [d["text"] for d in project.read("a.csv", "text\none, two\n")] == ["one, two"]


def test_a_folder_of_text_and_html_files(project):
    project.write("data/a.txt", "\ufeffone\r\ntwo")
    project.write("data/b/README.md", "# Title")
    project.write(
        "data/c.html", f"<nav><a href=/>Home</a></nav><script>x()</script><main><p>{prose(0)} &amp;</p></main>"
    )
    project.write("data/empty.txt", "")
    project.write("data/latin.txt", "café".encode("cp1252"))
    project.run()
    expected = [("a.txt", "one\ntwo"), ("b/README.md", "# Title"), ("c.html", f"{prose(0)} &")]
    assert [(d["id"], d["text"]) for d in project.documents()] == expected
    assert [(entry["file"], "`encoding`" in entry["cause"]) for entry in project.rejected()] == [("latin.txt", True)]


def test_what_describes_a_download_is_not_one_of_its_documents(project):
    project.write("data/train.jsonl", pages(2))
    project.write("data/README.md", "# A dataset")
    project.write("data/dataset_info.json", "{}")
    manifest = project.run()
    assert (manifest["counts"]["read"], manifest["sources"]["web"]["skipped_files"]) == (2, 2)


def test_very_many_small_files(project):
    for number in range(3000):
        project.write(f"data/{number:04}.txt", f"text {number}")
    project.run()
    assert [d["text"] for d in project.documents()] == [f"text {number}" for number in range(3000)]
