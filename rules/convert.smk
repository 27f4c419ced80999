rule convert:
    output:
        store.done("convert", "{conversion}"),
    log:
        store.job_log("convert", "{conversion}"),
    priority: suite.conversion_priority
    conda:
        suite.environment
    params:
        job=suite.job,
    shell:
        "{params.job} convert {wildcards.conversion} 2>{log:q}"
