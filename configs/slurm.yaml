# With the `slurm` extra. Run curate on a login node, or in a small job; the work folder must be shared.
work: ~/curate-work
cluster:
  slurm:
    jobs: 8
    cores: 32
    memory: 64GB
    queue: cpu
    gpu: {jobs: 16, cores: 8, memory: 64GB, queue: gpu}   # only while a model runs
llm:
  backend: vllm
  options: {max_model_len: 16384}
