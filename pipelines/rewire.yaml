# REWIRE (Nguyen et al. 2025): rewrite every page, then mix the best pages with the best rewrites.
# The rewrites need a classifier of their own. Training it does the rewriting, and the run asks nothing again:
#   curate train --positive GOOD --negative rewire --input PAGES --where "source = 'rewritten'" \
#     --output models/rewrites.bin
#   curate run rewire --input PAGES --output OUT
# PAGES should be cleaned and deduplicated, as by `curate run fineweb`. The paper's GOOD are OpenHermes 2.5 and
# ELI5 answers, and its model is Llama-3.3-70B-Instruct.
sources: {web: {}}
steps:
  - fasttext:
      model: hf://mlfoundations/fasttext-oh-eli5/openhermes_reddit_eli5_vs_rw_v2_bigram_200k_train.bin
      label: hq
      name: quality
  - rewrite: {style: rewire, model: Qwen/Qwen3-4B-Instruct-2507}
  - fasttext: {where: source = 'rewritten', model: models/rewrites.bin, label: hq, name: rewrite_quality}
  - percentile: {of: "coalesce(quality, rewrite_quality)", by: source, name: rank}
  - keep: rank >= 0.9
  - minhash
mix:
  weights: {web: 60, rewritten: 40}
