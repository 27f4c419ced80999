# Conversions are timed, so they too take every core.
rule convert:
    output:
        touch(store.done("convert", "{conversion}")),
    log:
        store.job_log("convert", "{conversion}"),
    priority: suite.conversion_priority
    conda:
        suite.environment
    threads: suite.cores
    resources:
        **suite.conversion_resources,
    params:
        job=suite.job,
    shell:
        "{params.job} convert {wildcards.conversion} 2>{log:q}"
