# A round takes every core, so that nothing runs beside its trials.
rule round:
    input:
        suite.conversions,
    output:
        temp(touch(store.done("round", "{round}"))),
    log:
        store.job_log("round", "{round}"),
    priority: suite.round_priority
    conda:
        suite.environment
    threads: suite.cores
    resources:
        **suite.round_resources,
    params:
        job=suite.job,
    shell:
        "{params.job} round {wildcards.round} 2>{log:q}"
