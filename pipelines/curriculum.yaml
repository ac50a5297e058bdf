# A warm-up from plain to varied vocabulary, then shuffled data (Zhang et al. 2025).
#   curate run curriculum --input PAGES --output OUT
# PAGES should be cleaned: the extremes of any such measure are junk. The trainer must not shuffle the result.
steps:
  - difficulty
mix:
  order: {by: difficulty_mtld, pacing: sorted, warm_up: 0.25}
