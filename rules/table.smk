rule table:
    input:
        suite.rounds,
    output:
        store.trials_csv("{spec}"),
        store.summary_csv("{spec}"),
        store.table_stamp("{spec}"),
    log:
        store.job_log("table", "{spec}"),
    localrule: True
    conda:
        suite.environment
    params:
        job=suite.job,
        digest=suite.table_digest,
    shell:
        "{params.job} table {wildcards.spec:q} 2>{log:q}"
