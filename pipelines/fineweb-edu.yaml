# FineWeb-Edu (Penedo et al. 2024):  curate run fineweb-edu --input CRAWL --output OUT
# FineWeb's recipe, then its educational classifier. It needs the `models` extra and, for much data, a GPU.
steps:
  - language: {keep: [en]}
  - gopher_repetition
  - gopher_quality
  - c4
  - fineweb
  - minhash
  - pii: {mask: [email, ip]}
  - classifier: {model: HuggingFaceFW/fineweb-edu-classifier, name: edu}
  # The published set keeps scores that round to 3 or more.
  - keep: edu > 2.5
