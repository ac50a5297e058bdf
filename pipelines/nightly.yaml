# Each day's files into a dataset of their own, without what earlier days had:
#   curate schedule nightly --input "incoming/{date}" --output "out/{date}" --cron "0 3 * * *" --for cron
# To fill in a past day:  curate run nightly --input "incoming/{date}" --output "out/{date}" --date 2027-01-01
steps:
  - minhash: {against: "{earlier}"}
output: {allow_empty: true}   # a day may bring nothing new
