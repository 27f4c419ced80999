# Two quantisations under llama.cpp's server. Put the two GGUF files beside this spec.
kind: serve
server: [llama-server, --model, "smollm2-{weights}.gguf", --host, 127.0.0.1, --port, "{port}",
         --parallel, 4, --ctx-size, 2048, --threads, "{threads}"]
model: HuggingFaceTB/SmolLM2-135M-Instruct
threads: 1
prompt_tokens: 128
output_tokens: 32
requests: 16
matrix:
  weights: [f16, q8_0]
  concurrency: [1, 4]
compare: {axis: weights, baseline: f16}
repeats: 3
