# WRAP (Maini et al. 2024): pages and their paraphrases, in equal shares.
#   curate run wrap --input PAGES --output OUT
sources: {web: {}}
steps:
  - rewrite: {style: [wrap_medium, wrap_qa], each: one, model: Qwen/Qwen3-4B-Instruct-2507}
mix:
  weights: {web: 1, rewritten: 1}
