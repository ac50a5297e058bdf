# Nemotron-CC's selection (Su et al. 2024):  curate run nemotron-cc --input CRAWL --output OUT
# Three scorers, joined by their highest rank. It needs the `models` extra and, for much data, a GPU.
# Its grades by `rank`: high from 0.95, medium-high from 0.9, medium from 0.6, medium-low from 0.35, and low.
steps:
  - language: {keep: [en]}
  - minhash
  - substring
  - fasttext:
      model: hf://mlfoundations/fasttext-oh-eli5/openhermes_reddit_eli5_vs_rw_v2_bigram_200k_train.bin
      label: hq
      name: dclm
  - classifier: {model: nvidia/nemocurator-fineweb-mixtral-edu-classifier, name: mixtral}
  - classifier: {model: nvidia/nemocurator-fineweb-nemotron-4-edu-classifier, name: nemotron}
  - percentile: {of: [dclm, mixtral, nemotron], name: rank}
  # The rules would also remove good pages, so only the low grades face them.
  - gopher_repetition: {where: rank < 0.6}
  - gopher_quality: {where: rank < 0.6}
  - c4: {where: rank < 0.6}
