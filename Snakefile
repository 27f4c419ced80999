# Runs specs/*.yaml, or others with `--config specs=FILE`. See docs/developers/architecture.md.
from benchlib.workflow.suite import Suite

suite = Suite(workflow, config, checkpoints)
store = suite.store


# With no output it always runs, so the exit status is right even when all is cached.
rule all:
    default_target: True
    input:
        store.report,
        store.report_stamp,
    log:
        store.job_log("all", "status"),
    localrule: True
    conda:
        suite.environment
    params:
        job=suite.job,
    shell:
        "({params.job} status) 2>&1 | tee {log:q}"


onsuccess:
    suite.finish()


onerror:
    suite.finish()


include: "rules/convert.smk"
include: "rules/round.smk"
include: "rules/advance.smk"
include: "rules/table.smk"
include: "rules/report.smk"
