"""A checked pipeline, as the tasks see it."""

from dataclasses import dataclass, field
from typing import Any

from curate.engine.documents import Schema
from curate.engine.llm import Model
from curate.steps.base import Step


@dataclass(frozen=True)
class Planned:
    """A step of a checked pipeline."""

    step: Step
    place: str
    """Where the pipeline file names it."""
    key: str
    """Of its measured values."""
    llm: Model | None = None
    needs: "dict[str, Planned]" = field(default_factory=dict)

    def steps(self) -> list[Step]:
        """The step, and the measures that it needs."""
        return [self.step, *(step for each in self.needs.values() for step in each.steps())]

    def identity(self) -> list[Any]:
        """All that the step's effect on a shard depends on."""
        limits = self.step.model_dump(mode="json", exclude=set(self.step.identity()))
        return [self.key, limits, self.llm and self.llm.dry]


@dataclass(frozen=True)
class Stage:
    """Steps that one task applies to a shard."""

    settles: Planned | None
    """The step that ended the last stage, whose verdicts or replies come first."""
    steps: list[Planned]
    """A step that needs the corpus, or an LLM, can only be the last."""
    schema: Schema
    """The columns that exist by the end."""
    fields: list[str]
    """Those that came with the documents and are not scores."""
    against: bool = False
    """The documents are only there to be compared with."""

    def identity(self) -> list[Any]:
        """All that its effect on a shard depends on."""
        steps = [each and each.identity() for each in (self.settles, *self.steps)]
        return [steps, self.schema, self.fields, self.against]
