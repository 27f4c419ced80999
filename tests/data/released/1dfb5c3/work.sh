echo "{\"work_ms\": $1.0$(($$ % 10)), \"output_bytes\": $((100 * $1))}"
