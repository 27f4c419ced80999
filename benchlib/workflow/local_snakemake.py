"""Snakemake without its executors for clusters. Slurm's calls the cluster's controller as soon as it is imported."""

from unittest import mock

from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

if __name__ == "__main__":
    with mock.patch("pkgutil.iter_modules", return_value=()):
        ExecutorPluginRegistry()  # it looks for plugins only once

    from snakemake.cli import main

    main()
