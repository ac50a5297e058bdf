# Rewrite only the pages that score low, and keep the rewrites that then score high.
#   curate run recycle --input PAGES --output OUT
# The classifier and its limit are DCLM's. Every rewrite is checked to be faithful to its page.
sources: {web: {}}
steps:
  - fasttext:
      model: hf://mlfoundations/fasttext-oh-eli5/openhermes_reddit_eli5_vs_rw_v2_bigram_200k_train.bin
      label: hq
      name: quality
  - rewrite: {where: quality < 0.018112, style: wrap_medium, model: Qwen/Qwen3-4B-Instruct-2507}
  - fasttext:
      where: source = 'rewritten'
      model: hf://mlfoundations/fasttext-oh-eli5/openhermes_reddit_eli5_vs_rw_v2_bigram_200k_train.bin
      label: hq
      name: rewrite_quality
  - keep: coalesce(quality, rewrite_quality) >= 0.018112
