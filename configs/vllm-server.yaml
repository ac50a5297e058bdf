# Rewrite through running servers:  vllm serve Qwen/Qwen3-4B-Instruct-2507 --api-key "$LLM_API_KEY"
llm:
  server:
    - http://localhost:8000/v1   # list more that have the same model, and each is kept full
  api_key: ${LLM_API_KEY}
