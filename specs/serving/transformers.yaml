# A small model under `transformers serve`, on a CPU. It needs: pip install "transformers[serving]"
kind: serve
server: [transformers, serve, "{model}", --host, 127.0.0.1, --port, "{port}", --dtype, float32]
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompt_tokens: 128
output_tokens: 32
requests: 16
matrix:
  concurrency: [1, 4]
repeats: 3
