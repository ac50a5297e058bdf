#!/usr/bin/env bash
# The experiment of docs/training.md:  benchmarks/experiment.sh CORPUS FOLDER
set -euo pipefail
export CORPUS=$(realpath "$1")
mkdir -p "$2" && cd "$2"
held=(--eval "biomedicine=$CORPUS/science/pubmed-abstracts-00.jsonl.gz" --eval "exams=$CORPUS/benchmarks/mmlu-test-00.jsonl.gz")

cat > mixed.yaml <<'END'
sources:
  web: curated
  wiki: ${CORPUS}/wiki
  papers: ${CORPUS}/science/scitldr-*
  math: ${CORPUS}/math
  books: ${CORPUS}/books
mix: {tokens: 2M}
output: natural
END

curate run fineweb --input "$CORPUS/web" --output curated
curate ablate "$CORPUS/web" curated "${held[@]}" --tokens 400K

curate run mixed.yaml
curate tune mixed.yaml "${held[@]}" --tokens 150K --runs 24 | tee weights.yaml
curate run mixed.yaml --output tuned --set "mix=$(grep -v '^#' weights.yaml | python -c '
import json, sys, ruamel.yaml
print(json.dumps(ruamel.yaml.YAML().load(sys.stdin)["mix"]))')"
curate ablate natural tuned "${held[@]}" --tokens 400K
curate ablate natural tuned "${held[@]}" --tokens 400K --temp-balance
