"""Benchmark data: a folder of JSONL as it is, a slice of it, or a larger corpus grown from its paragraphs."""

import hashlib
import json
import random
import shutil
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from isal import igzip

DATA = Path(__file__).parent / ".data"
_FILE_BYTES = 64_000_000
_COPIES = 0.1


def records(folder):
    """The records with text in a folder of .jsonl or .jsonl.gz files, each with its file's name."""
    for file in sorted(Path(folder).rglob("*.jsonl*")):
        with igzip.open(file) if file.suffix == ".gz" else open(file, "rb") as lines:
            for record in map(json.loads, filter(bytes.strip, lines)):
                if (record.get("text") or "").strip():
                    yield file.name, record


def text_bytes(folder):
    return sum(len(record["text"].encode()) for _, record in records(folder))


def slice_of(folder, size, files):
    """An even sample of about `size` bytes of text, in a file for each core, for peers too slow for the whole."""

    def sample():
        share, generator = size / text_bytes(folder), random.Random(0)
        return (record for _, record in records(folder) if generator.random() < share)

    return _made(folder, f"slice-{size}-{files}", sample, files)


def grown(folder, size):
    """`size` bytes of text, of which a tenth are planted near-copies.

    A page is a real one with most of its paragraphs swapped for others of like length, script and ending, so
    filters see realistic pages, and pages from one original are not duplicates of each other.
    """
    return _made(folder, f"grown-{size}", lambda: _grow(folder, size), 2 * -(-size // (2 * _FILE_BYTES)))


def crawl(folder, size, files):
    """WARC files with `size` bytes of HTML: the pages in a folder's WARC files, over and over."""
    from fastwarc.warc import ArchiveIterator, WarcRecordType

    target = DATA / f"crawl-{size}-{files}-{hashlib.sha256(str(folder).encode()).hexdigest()[:8]}"
    if target.exists():
        return target
    pages = []
    for file in sorted(Path(folder).rglob("*.warc.gz")):
        with suppress(OSError), open(file, "rb") as stream:  # some are damaged on purpose
            for record in ArchiveIterator(stream, WarcRecordType.response, auto_decode="all"):
                if record.http_content_type == "text/html":
                    pages.append(b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n" + record.reader.read())
    shutil.rmtree(partial := target.with_suffix(".partial"), ignore_errors=True)
    partial.mkdir(parents=True)
    generator = random.Random(0)
    for number in range(files):
        with open(partial / f"part-{number}.warc.gz", "wb") as stream:
            left = size / files
            while left > 0:
                left -= len(page := generator.choice(pages))
                head = (
                    f"WARC/1.0\r\nWARC-Type: response\r\nWARC-Record-ID: <urn:{number}:{left}>\r\n"
                    "WARC-Date: 2024-01-01T00:00:00Z\r\nWARC-Target-URI: http://a.example/\r\n"
                    "WARC-Identified-Payload-Type: text/html\r\nContent-Type: application/http; msgtype=response\r\n"
                    f"Content-Length: {len(page)}\r\n\r\n"
                )
                stream.write(igzip.compress(head.encode() + page + b"\r\n\r\n"))
    return partial.rename(target)


def short_texts(count, share, near):
    """Texts of 30 random words. That share of them are one text or, if `near`, differ from it in their last word."""
    import numpy as np
    import polars as pl

    target = DATA / f"short-{count}-{share}{'-near' * (near and share > 0)}"
    if not target.exists():
        shutil.rmtree(partial := target.with_suffix(".partial"), ignore_errors=True)
        partial.mkdir(parents=True)
        generator, vocabulary = np.random.default_rng(0), pl.Series([f"{number:x}" for number in range(50_000)])
        for number in range(count // 125_000):
            words = generator.integers(len(vocabulary), size=(125_000, 30))
            words[generator.random(len(words)) < share, : 30 - near] = np.arange(30 - near)
            texts = vocabulary.gather(words.ravel()).reshape(words.shape).arr.join(" ")
            texts.to_frame("text").write_ndjson(partial / f"{number:04}.jsonl")
        partial.rename(target)
    return target


def _grow(folder, size):
    generator, pages, paragraphs = random.Random(0), [], defaultdict(list)
    for file, record in records(folder):
        page = [(line, _kind(file, line)) for line in record["text"].split("\n")]
        pages.append((record.get("url"), page))
        for line, kind in page:
            paragraphs[kind].append(line)
    recent, number = [], 0
    while size > 0:
        url, page = generator.choice(pages)
        if recent and generator.random() < _COPIES:
            words = generator.choice(recent).split(" ")
            for _ in range(len(words) // 200):
                words[generator.randrange(len(words))] = generator.choice(words)
            text = " ".join(words)
        else:
            text = "\n".join(generator.choice(paragraphs[k]) if generator.random() < 0.8 else p for p, k in page)
            recent.append(text)
            if len(recent) > 20_000:
                del recent[generator.randrange(len(recent))]
        size, number = size - len(text.encode()), number + 1
        yield {"id": f"grown-{number}", "text": text, "url": url}


def _kind(file, line):
    bare = line.strip()
    return file, len(bare).bit_length(), len(line.encode()) > 1.2 * len(line), bare.endswith((".", "?", "!"))


def _made(folder, recipe, make, files):
    stamps = [(str(file), file.stat().st_size) for file in sorted(Path(folder).resolve().rglob("*.jsonl*"))]
    target = DATA / f"{recipe}-{hashlib.sha256(repr(stamps).encode()).hexdigest()[:8]}"
    if not target.exists():
        shutil.rmtree(partial := target.with_suffix(".partial"), ignore_errors=True)
        partial.mkdir(parents=True)
        streams = [igzip.open(partial / f"part-{number:04}.jsonl.gz", "wb", 3) for number in range(files)]
        for number, record in enumerate(make()):
            streams[number % files].write(json.dumps(record, ensure_ascii=False).encode() + b"\n")
        for stream in streams:
            stream.close()
        partial.rename(target)
    return target


def tenfold(folder):
    """Ten copies, nine of them with two letters swapped, so that they read alike and share no page."""
    target = DATA / f"{folder.name}-tenfold"
    if not target.exists():
        (partial := target.with_suffix(".partial")).mkdir(exist_ok=True)
        for file in folder.glob("*.gz"):
            content = igzip.decompress(file.read_bytes())
            for number, (one, other) in enumerate(["mm", "mp", "mg", "my", "mw", "pg", "py", "pw", "gy", "gw"]):
                swapped = content.translate(bytes.maketrans((one + other).encode(), (other + one).encode()))
                (partial / f"{number}-{file.name}").write_bytes(igzip.compress(swapped, 1))
        partial.rename(target)
    return target


SHAPES = {"tweets": (1_000_000, 1, 150), "pages": (40_000, 15, 300), "books": (1000, 400, 500)}
"""Documents, their paragraphs, and a paragraph's bytes."""


def shaped(folders, language, shape, count=None):
    """Documents of one size and language (`en` or `zh`), of real sentences drawn at random."""
    import numpy as np
    import polars as pl

    most, paragraphs, size = SHAPES[shape]
    count = count or most
    target = DATA / f"{shape}-{language}-{count}-{hashlib.sha256(repr(folders).encode()).hexdigest()[:8]}"
    if not target.exists():
        texts = pl.Series([record["text"] for folder in folders for _, record in records(folder)])
        sentences = texts.str.extract_all(r"[^\s.!?。！？][^\n.!?。！？]{9,120}[.!?。！？]").explode().drop_nulls()
        wanted = r"^[ -~]* (the|of|and|to) [ -~]*$" if language == "en" else r"^\P{Hiragana}*\p{Han}{8}\P{Hiragana}*$"
        sentences = sentences.filter(sentences.str.contains(wanted)).unique(maintain_order=True)
        each, generator = max(round(size / sentences.str.len_bytes().mean()), 2), np.random.default_rng(0)
        shutil.rmtree(partial := target.with_suffix(".partial"), ignore_errors=True)
        partial.mkdir(parents=True)
        for number, ids in enumerate(np.array_split(np.arange(count), 4)):
            drawn = sentences.gather(generator.integers(len(sentences), size=len(ids) * paragraphs * each))
            text = drawn.reshape((-1, each)).arr.join(" " * (language == "en")).reshape((-1, paragraphs)).arr.join("\n")
            frame = pl.DataFrame({"id": ids.astype(str), "text": text, "year": 2000 + ids % 25})
            frame = frame.with_columns(url=pl.format("https://site-{}.example/{}", pl.Series(ids % 9973), "id"))
            (partial / f"{number}.jsonl.gz").write_bytes(igzip.compress(frame.write_ndjson().encode(), 3))
        partial.rename(target)
    return target
