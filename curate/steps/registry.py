"""Finding a step's class: built in, from an entry point, or as `module:Class`."""

import pkgutil
import sys
from difflib import get_close_matches
from importlib.metadata import entry_points
from inspect import isabstract

from curate.errors import PipelineError, suggest
from curate.kernels.code import code_hash
from curate.steps.base import Step

# By name, so that a module is imported only when its step is used.
BUILT_IN = {
    "language": "curate.steps.clean.language:Language",
    "gopher_repetition": "curate.steps.clean.gopher:GopherRepetition",
    "gopher_quality": "curate.steps.clean.gopher:GopherQuality",
    "c4": "curate.steps.clean.c4:C4",
    "fineweb": "curate.steps.clean.fineweb:FineWeb",
    "url_filter": "curate.steps.clean.url_filter:UrlFilter",
    "pii": "curate.steps.clean.pii:Pii",
    "fix_text": "curate.steps.clean.fix_text:FixText",
    "exact": "curate.steps.dedup.exact:Exact",
    "minhash": "curate.steps.dedup.minhash:MinHash",
    "lines": "curate.steps.dedup.passages:Lines",
    "substring": "curate.steps.dedup.passages:Substring",
    "semantic": "curate.steps.dedup.semantic:Semantic",
    "decontaminate": "curate.steps.dedup.decontaminate:Decontaminate",
    "fasttext": "curate.steps.score.fasttext:FastText",
    "embedding": "curate.steps.score.embedding:Embedding",
    "classifier": "curate.steps.score.neural:Classify",
    "judge": "curate.steps.score.judge:Judge",
    "perplexity": "curate.steps.score.neural:Perplexity",
    "dsir": "curate.steps.score.dsir:Dsir",
    "topics": "curate.steps.score.topics:Topics",
    "difficulty": "curate.steps.score.difficulty:Difficulty",
    "percentile": "curate.steps.score.percentile:Percentile",
    "keep": "curate.steps.score.keep:Keep",
    "rewrite": "curate.steps.rewrite.step:Rewrite",
}


def known_steps() -> dict[str, str]:
    """The built-in steps, and those that installed packages offer in the `curate.steps` entry point group."""
    plugins = {point.name: point.value for point in entry_points(group="curate.steps")}
    return BUILT_IN | {name: target for name, target in plugins.items() if name not in BUILT_IN}


def find_step(name: str, folder: str | None = None) -> type[Step]:
    """The class of a step. A user's module may also lie in `folder`, beside the pipeline file."""
    target = name if ":" in name else BUILT_IN.get(name) or known_steps().get(name)
    if not target:
        hint = "A step of your own is `module:Class`." if "." in name else suggest(name, known_steps())
        raise PipelineError(f"unknown step '{name}'. {hint}")
    if ":" in name and folder and folder not in sys.path:
        sys.path.append(folder)
    try:
        found = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise PipelineError(f"cannot import {target}: {error}.") from None
    if not (isinstance(found, type) and issubclass(found, Step)):
        raise PipelineError(
            f"{target} is not a step. Subclass Measure, Edit, Corpus, Grade or Generate of curate.steps.base."
        )
    if not hasattr(sys.modules[found.__module__], "__file__"):
        raise PipelineError(f"{target} must be defined in a file: its source is part of the key of what it measures.")
    if name not in BUILT_IN and code_hash(found.__module__, found) != code_hash(found.__module__, object()):
        raise PipelineError(f"the source of {target} has changed since Python imported it. Reload it, or restart.")
    if isabstract(found):
        raise PipelineError(f"{target} must define {', '.join(sorted(found.__abstractmethods__))}().")
    if found.drop_reasons is Step.drop_reasons and (near := get_close_matches("drop_reasons", vars(found), 1, 0.8)):
        raise PipelineError(f"{target} defines {near[0]}, which nothing calls. Did you mean drop_reasons?")
    return found
