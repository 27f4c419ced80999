# The highest rate that vLLM serves within a bound, for two limits on its batch.
# This spec follows vLLM's documentation, and has not been run.
kind: serve
server: [vllm, serve, "{model}", --host, 127.0.0.1, --port, "{port}", --max-model-len, 2048,
         --max-num-seqs, "{sequences}", --enable-prompt-tokens-details]
model: Qwen/Qwen2.5-7B-Instruct
target: gpu
prompt_tokens: 512
output_tokens: 128
rate: highest
slo: {ttft_ms: 2000, tpot_ms: 200}
matrix:
  sequences: [64, 256]
compare: {axis: sequences}
repeats: 3
