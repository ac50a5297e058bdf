# DCLM-baseline's selection (Li et al. 2024):  curate run dclm --input CRAWL --output OUT
# It downloads the published classifier once. MinHash and `lines` stand in for DCLM's Bloom filter.
steps:
  - language: {keep: [en]}
  - gopher_repetition
  - gopher_quality
  - minhash
  - lines
  - fasttext:
      model: hf://mlfoundations/fasttext-oh-eli5/openhermes_reddit_eli5_vs_rw_v2_bigram_200k_train.bin
      label: hq
      name: quality
  # DCLM's own limit, which kept a tenth of its pool. For a tenth of yours, use `percentile`.
  - keep: quality >= 0.018112
