rule report:
    input:
        [store.trials_csv(spec) for spec in suite.specs],
        [store.summary_csv(spec) for spec in suite.specs],
        [store.table_stamp(spec) for spec in suite.specs],
    output:
        store.report,
        store.report_stamp,
    log:
        store.job_log("report", "report"),
    localrule: True
    conda:
        suite.environment
    params:
        job=suite.job,
        digest=suite.report_digest,
    shell:
        "{params.job} report 2>{log:q}"
