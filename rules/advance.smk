# Decides from the rounds so far which come next, and checks out the revisions that they need.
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
