"""The kinds of step. A step holds its options and its logic; the engine does files, caching and Dask."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Self

import polars as pl
from pydantic import Field

from curate.models.llm import Prompt
from curate.models.llm.window import Window
from curate.steps.options import LIMIT, Count, Limit, ModelName, Options, Seed, Share
from curate.steps.sql import Sql
from curate.steps.table import Rows, Table

Columns = Mapping[str, pl.DataType | type[pl.DataType]]

Derived = Callable[[pl.Series], pl.Series]
"""A function of the text, such as its split into words, that neighbouring steps compute once and share."""

FIELDS = "*"
"""In `reads`: the fields that the sources list under `columns`."""


class Step(Options):
    """What all steps share. On its own, a step that only drops, by rules over existing columns."""

    name: Limit[str] = Field("", pattern=r"^[A-Za-z][\w-]*$")
    """Label in the counts, and the name of the column that the step adds. Default: the step's own name."""
    where: Limit[Sql | None] = None
    """SQL: the documents that the step applies to. Others pass untouched."""
    drop: Limit[bool] = True
    """False: only measure, and count what would be dropped."""
    max_drop: Limit[Share | None] = None
    """Stop the run if the step drops more than this share of any one source."""

    columns: ClassVar[Columns] = {}
    """What the step adds to a document, under the names that its own methods use. See `public`."""
    unpublished: ClassVar[tuple[str, ...]] = ()
    """Those of `columns` that say nothing of a document that the step keeps, and stay out of the dataset."""
    reads: ClassVar[tuple[str | Derived, ...]] = ("text",)
    """The columns that the step is handed. A function arrives as a column with the function's name."""
    optional: ClassVar[Columns] = {}
    """Columns in `reads` or in the rules that are NULL, not a mistake, when no earlier step adds them."""
    gpu: ClassVar[bool] = False
    """Runs a neural model: gets its own stage, one shard at a time, on a worker that has the hardware."""
    holds_gil: ClassVar[bool] = True
    """Spends its time in Python, so that a large run needs worker processes and not only threads."""

    _tokens: "Measure | None" = None

    def uses_gpu(self) -> bool:
        """`gpu`, for a step where that depends on its options."""
        return self.gpu

    def uses_tokens(self) -> bool:
        """Whether the step is handed `tokens`: each document's length under the pipeline's tokenizer."""
        return False

    def counting_with(self, tokens: "Measure") -> Self:
        """The step, once that tokenizer is known."""
        (step := self.model_copy())._tokens = tokens
        return step

    def conditions(self) -> dict[str, str]:
        """The options that are SQL conditions, to be checked before any work."""
        return {"where": self.where} if self.where else {}

    def needs(self) -> dict[str, "Measure"]:
        """Costly one-column measures that the step is handed, by name. Their values are stored for all steps."""
        return {"tokens": self._tokens} if self._tokens else {}

    def check(self) -> None:
        """Raise `PipelineError` if the step cannot run. Called once, before any work."""

    def drop_reasons(self) -> dict[str, pl.Expr]:
        """Rules by name, over the step's columns and the document's. The first that is true drops it."""
        return {}

    def counts(self) -> dict[str, pl.Expr]:
        """Conditions by name, like the rules, that are only counted."""
        return {}

    def judge(self, docs: pl.DataFrame) -> pl.Series:
        """Why each document is dropped; NULL keeps it. `docs` has `id`, `source` and what the rules read."""
        reasons = [pl.when(rule).then(pl.lit(name)) for name, rule in self.drop_reasons().items()]
        return docs.with_columns(_reason=pl.coalesce(*reasons, pl.lit(None, pl.String)))["_reason"]

    def hide(self, texts: list[str]) -> list[str]:
        """For a step that masks: some texts as it would leave them. Applied to all that is published beside the
        shards."""
        return texts

    def public(self, column: str) -> str:
        """What users call a column: the step's name if it is the only one or is `value`; else `name_column`."""
        return self.name if len(self.columns) == 1 or column == "value" else f"{self.name}_{column}"

    def identity(self) -> dict[str, Any]:
        """All that measured values depend on, besides the code and the document: their cache key."""
        fields = type(self).model_fields
        return self.model_dump(mode="json", exclude={n for n in fields if LIMIT in fields[n].metadata})


class Measure(Step):
    """Turns a document into columns, which its rules may then drop it by."""

    @abstractmethod
    def measure(self, docs: pl.DataFrame) -> pl.DataFrame:
        """The step's `columns` for each row of `docs`. A row's values must not depend on other rows."""


class Lookup(Measure):
    """Measures documents against a small set of others, which the engine reads for it."""

    against: Limit[Any]
    """A file, folder, glob or URL, a list of them, or a block with a source's options."""

    _documents: Callable[[], pl.DataFrame]

    def given(self, documents: Callable[[], pl.DataFrame]) -> Self:
        """The step, with a function that loads `id`, `text` and the listed `columns` of those documents."""
        (step := self.model_copy())._documents = documents
        return step


class Edit(Step):
    """Changes documents, and may measure and drop them too."""

    @abstractmethod
    def edit(self, docs: pl.DataFrame) -> pl.DataFrame:
        """For each row of `docs`: the new `text` (or any other column it read), and the step's `columns`."""


class Corpus(Step):
    """Needs all documents at once, as deduplication and ranking do."""

    def measure(self, docs: pl.DataFrame) -> pl.DataFrame:
        """If defined: small keys for each row of `docs`, such as a signature. Stored, like any measured value."""
        raise NotImplementedError

    def has_keys(self) -> bool:
        """Whether to call `measure`."""
        return type(self).measure is not Corpus.measure

    def carries(self) -> dict[str, pl.Expr]:
        """Other values that `decide` needs, as expressions over the document's columns."""
        return {}

    @abstractmethod
    def decide(self, rows: Rows) -> Table | Iterable[pl.DataFrame]:
        """`doc` and the step's `columns`, for any of the documents. `rows` has `doc`, keys and carried values."""

    def complete(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Fill in the step's columns, which are NULL for the documents that `decide` left out."""
        return rows


class Cut(Corpus):
    """A corpus step that removes passages. Its verdicts also have `starts` and `ends`: lists of byte offsets."""


class Asks(Step):
    """Asks an LLM about each document. The engine sends each distinct request once, and stores the reply for good."""

    model: ModelName
    """The LLM: its name on the hub or the server, or a local folder."""
    tokenizer: ModelName | None = None
    """The LLM's tokenizer, if a server has it under another name. Default: the model's own, or else the server's."""
    seed: Seed = 0
    """For sampling, and for choosing documents. Apart from the pipeline's seed, so a new shuffle asks nothing again."""
    max_documents: Limit[Count | None] = None
    """Ask about only this many documents, chosen by their text and `seed`. Raising it keeps those chosen before."""
    max_tokens: Limit[Count | None] = None
    """Likewise, spend at most this many tokens on prompts and replies together, stored ones included."""

    holds_gil = False

    @abstractmethod
    def prompts(self) -> list[Prompt]:
        """The kinds of request that the step makes."""

    @abstractmethod
    def requests(self, docs: pl.DataFrame, window: Window) -> Iterable[tuple[int, int, str]]:
        """For each request: a row of `docs`, the number of a prompt, and its text, defused and cut by `window`."""


class Grade(Asks):
    """Makes one request for each document, and reads columns from the reply."""

    @abstractmethod
    def grade(self, replies: pl.DataFrame) -> pl.DataFrame:
        """The step's `columns` for each row of `replies`, which has `prompt`, `text`, `reply` and `finish`."""


class Generate(Asks):
    """Makes new documents, whose `source` is the step's name. Its columns and rules apply to those."""

    default_name: ClassVar[str] = "generated"

    @abstractmethod
    def generate(self, replies: pl.DataFrame) -> pl.DataFrame:
        """New documents: the `doc` and `prompt` that each comes from, its `text`, and the step's `columns`.

        `replies` has a row for each request, in order: `doc`, `prompt`, `text`, `reply` and `finish`.
        """
