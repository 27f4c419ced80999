# A search or a pilot decides from the rounds so far which come next.
checkpoint advance:
    input:
        suite.before_stage,
    output:
        store.stage_graph("{stage}"),
    log:
        store.job_log("advance", "{stage}"),
    localrule: True
    conda:
        suite.environment
    params:
        job=suite.job,
    shell:
        "{params.job} advance {wildcards.stage} 2>{log:q}"
