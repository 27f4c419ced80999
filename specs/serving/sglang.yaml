# What SGLang's prefix cache gains, where prompts share three quarters of their tokens.
# This spec follows SGLang's documentation, and has not been run.
kind: serve
server: [python, -m, sglang.launch_server, --model-path, "{model}", --host, 127.0.0.1, --port, "{port}",
         --context-length, 2048, --enable-cache-report, "{flags}"]
model: Qwen/Qwen2.5-7B-Instruct
target: gpu
prompt_tokens: 1024
prefix_tokens: 768
output_tokens: 128
matrix:
  flags: [[], [--disable-radix-cache]]
  concurrency: [1, 16, 64]
compare: {axis: flags}
repeats: 3
