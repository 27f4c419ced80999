from benchlib.core.traits import Column, Traits

_LENGTHS = ("prompt_tokens", "output_tokens", "conversation_turns")
_PROMPTS = ("prefix_tokens", "prompts", "repeat_prompts", "ignore_eos", "questions", "quality", "seed")
_LOAD = ("concurrency", "rate", "requests", "min_seconds", "slo", "tolerated_losses")
_TOKENS = Column("output_tokens_per_s", "output tokens a second")
_LATENCIES = (
    Column("latency_ms", "ms for a request"),
    Column("ttft_ms", "ms to the first token"),
    Column("tpot_ms", "ms for each later token"),
)
_LATER = Column("ttft_later_turns_ms", "ms to the first token of a later turn")

TRAITS = Traits(
    # Any figure can be a spec's `metric`. One that has no words here goes by its name.
    with_headline={
        _TOKENS.metric: {"unit": _TOKENS.heading, "quantity": "throughput"},
        "highest_rate": {"unit": "requests a second", "quantity": "rate"},
        **{column.metric: {"unit": column.heading, "quantity": "time"} for column in (*_LATENCIES, _LATER)},
    },
    work=(*_LENGTHS, *_PROMPTS, *_LOAD),
    sizes=_LENGTHS,
    methods=("server", "url", "threads", "env", "python"),
    invented_for="server",
    terminal_columns=(
        Column("ttft_ms", "TTFT ms"),
        Column("tpot_ms", "TPOT ms"),
        Column("goodput_requests_per_s", "goodput/s"),
        Column("accuracy", "accuracy"),
        Column("cost_per_million_tokens", "cost/M"),
    ),
    columns=(
        Column("requests_per_s", "requests/s"),
        Column("ttft_ms", "TTFT, ms"),
        Column("ttft_turn_1_ms", "TTFT in turn 1, ms"),
        Column("ttft_later_turns_ms", "TTFT in later turns, ms"),
        Column("ttft_p99_ms", "TTFT p99, ms"),
        Column("tpot_ms", "TPOT, ms"),
        Column("tpot_p99_ms", "TPOT p99, ms"),
        Column("latency_ms", "latency, ms"),
        Column("goodput_requests_per_s", "goodput, requests/s"),
        Column("slo_share", "within the SLO, %", 0.01),
        Column("accuracy", "accuracy, %", 0.01),
        Column("cost_per_million_tokens", "cost of a million tokens"),
        Column("startup_seconds", "start-up, s"),
    ),
    columns_note="TTFT is the time to the first token, and TPOT the time for each token after that.",
    sweep_axes=("concurrency", "rate"),
    swept=[_TOKENS],
    latencies=_LATENCIES,
    by_turn=(
        Column("ttft_turn_{}_ms", "ms to the first token"),
        Column("cached_tokens_turn_{}", "prompt tokens from the cache"),
    ),
)
