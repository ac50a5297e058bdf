# A machine with several GPUs, and the `vllm` extra. Each pair of the GPUs that can be seen gets an engine.
llm:
  backend: vllm
  options: {tensor_parallel_size: 2, max_model_len: 16384, gpu_memory_utilization: 0.92}
