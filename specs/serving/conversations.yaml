# What llama.cpp's prefix cache gains in conversations. Put the GGUF file beside this spec.
kind: serve
server: [llama-server, --model, smollm2-q8_0.gguf, --host, 127.0.0.1, --port, "{port}",
         --parallel, 1, --ctx-size, 2048, --threads, "{threads}", "--{cache}"]
model: HuggingFaceTB/SmolLM2-135M-Instruct
threads: 1
conversation_turns: 4
prompt_tokens: 128
output_tokens: 32
requests: 8
metric: {name: ttft_later_turns_ms, better: lower}
matrix:
  cache: [no-cache-prompt, cache-prompt]
compare: {axis: cache}
repeats: 3
