# Continued pretraining with replay (Ibrahim et al. 2024): a twentieth of every batch is old data.
#   curate run continue --input old=EARLIER_DATASET --input new=DATA --output OUT
# For a strong shift, such as to another language, the paper replays a quarter:
#   --set "mix.weights={new: 75, old: 25}"
sources: {old: {}, new: {}}
steps:
  # What the model has seen is not new. Of equal texts the first is kept, and the old come first.
  - exact
mix:
  weights: {new: 95, old: 5}
