"""A trial's data: its key, where it lies, and the conversion that makes it."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from benchlib.components import registry
from benchlib.core.contracts import Failure, Needs, Refusal
from benchlib.core.settings import Settings, digest, environment, within
from benchlib.core.tasks import Conversion, Task
from benchlib.devices import machine
from benchlib.ml import catalog, modalities, origin, s3
from benchlib.ml.conversion import existing
from benchlib.plan.dependencies import Contents, Dependencies
from benchlib.store.inputs import locate, named_in_variables
from benchlib.store.paths import Store


class DataKeys:
    def __init__(self, store: Store, contents: Contents) -> None:
        self._store, self._contents = store, contents
        self._file_system = cache(machine.file_system)
        self._remembered: dict[str, str] = {}
        self._in_place: set[str | None] = set()

    def add(
        self,
        task: Task,
        needs: Needs,
        used: Dependencies,
        parts: dict[str, Any],
        portable: Callable[[Settings], Settings],
    ) -> list[Conversion]:
        """Say in the task where its data will lie, and in its key's parts what that holds."""
        wanted = {"data": (task, needs)} if task.settings["dataset"] else {}
        if task.settings.get("validation"):
            wanted["held_out"] = origin.held_out(task), Needs(format="files")
        absences = (origin.why_absent(part) for part, _ in wanted.values())
        task.unsupported = task.unsupported or next(filter(None, absences), None)
        if task.unsupported:
            return []
        conversions = {}
        for name, (part, its_needs) in wanted.items():
            conversions[name], parts[name] = self._conversion(part, portable(part.settings), its_needs, used)
        if "data" in conversions:
            task.data, task.remote = conversions["data"].writing.data, conversions["data"].writing.remote
        if "held_out" in conversions:
            task.held_out = conversions["held_out"].writing.data
        if task.settings["data_dir"]:  # its path is no matter, but its disk or server is
            parts["storage"] = self._storage(task)
        return list(conversions.values())

    def _conversion(self, trial: Task, portable: Settings, needs: Needs, used: Dependencies) -> tuple[Conversion, str]:
        """With the key of what it writes. Adds a dataset plug-in's code to `used`."""
        assert needs.format
        settings, data_format = trial.settings, catalog.data_format(needs.format)
        plain = replace(trial, watched={}, variables={}, forks=False)
        reading, content = self._builtin(plain) if origin.builtin_dataset(settings) else self._plugin(plain, used)
        shards, in_place = origin.existing(settings), _is_read_in_place(settings, needs)
        reading.format = None if (in_place if shards else data_format.reads_in_place) else needs.format
        described = {key: value for key, value in portable.items() if within(key, "dataset")}
        described["dataset.limit"] = origin.limit_of(settings, trial.smoke)
        if settings.get("holdout"):
            described |= {name: settings.get(name) for name in ("holdout", "is_held_out")}
        source_key = digest([described, content, self._contents.own_code("benchlib.ml.conversion.reading")])

        versions = [used.libraries[name] for name in data_format.libraries]
        code = self._contents.own_code("benchlib.ml.conversion.writing", registry.module_of("formats", needs.format))
        key = digest([source_key, needs.format_options, versions, code])
        remote = settings["data_dir"] if s3.is_url(settings["data_dir"]) else None
        home = locate(settings["data_dir"], trial.folder) if settings["data_dir"] and not remote else self._store.data
        title = settings["dataset"] if origin.builtin_dataset(settings) else "plugin"
        writing = replace(
            plain,
            data=str(home.resolve() / f"{title}-{needs.format}-{key}"),
            remote=remote,
            format=needs.format,
            format_options=needs.format_options,
            variables=dict(data_format.variables),
            fingerprint=reading.fingerprint,
        )
        if not shards:
            return Conversion(f"{title}-spool-{source_key}", reading, writing), key
        # Links lead to the shards, so their index is made anew when they move. Their trials stand.
        root = existing.place_of(trial).root
        if in_place:
            remote = root if s3.is_url(root) else None
            key = digest([key, existing.INDEX, remote or self._file_system(Path(root))])
            index = home.resolve() / f"{title}-{existing.INDEX}-{digest([key, root])}"
            writing = replace(writing, data=str(index), remote=remote, format=existing.INDEX)
            self._in_place.add(writing.data)
        return Conversion(f"{title}-spool-{digest([source_key, root])}", reading, writing), key

    def _storage(self, trial: Task) -> str:
        settings = trial.settings
        if trial.data in self._in_place:
            return "where it lies"  # which its data's key covers
        if not trial.remote:
            return self._file_system(locate(settings["data_dir"], trial.folder))
        from benchlib.ml import aws

        asked = digest([settings["endpoint"], environment(settings)])
        try:
            self._remembered[asked] = self._remembered.get(asked) or aws.address(settings)
        except Failure as failure:
            raise Refusal(str(failure)) from None
        return f"{s3.split(trial.remote)[0]} at {self._remembered[asked]}"

    def _plugin(self, trial: Task, used: Dependencies) -> tuple[Task, Any]:
        settings = trial.settings
        needs = Needs(libraries=["pillow"], plugins=[registry.plugin_reference("datasets", settings["dataset"]) or ""])
        own = Dependencies.of(needs, self._contents, settings, trial.folder)
        own.add_named(origin.dataset_options(settings))
        for name in named_in_variables(settings, trial.folder):
            if os.path.isfile(locate(name, trial.folder)):
                own.add_input(name)
        used.include(own)
        content = [own.files, own.libraries, environment(settings)]
        return replace(trial, pinned=own.pinned, inputs=own.inputs), content

    def _builtin(self, trial: Task) -> tuple[Task, Any]:
        """Built-in data is read in one environment, benchlib's own or its library's, and so is the same for all."""
        dataset = catalog.dataset(name := trial.settings["dataset"])
        is_remote = s3.is_url(trial.settings.get("dataset.path"))  # then `env` may say how to reach it
        settings = {key: value for key, value in trial.settings.items() if is_remote or not within(key, "env")}
        settings |= {"python": origin.reading_python(dataset), "source": None}
        own = Dependencies(self._contents, settings, trial.folder)
        own.add_libraries(["numpy", "pillow", *dataset.libraries], own.interpreter())
        server = is_remote and [settings.get("endpoint"), environment(settings)]
        asked = digest([name, origin.dataset_options(settings), trial.spec_folder, trial.smoke, server])
        if asked not in self._remembered:
            self._remembered[asked] = existing.fingerprint(trial, self._contents.files)
        found, modality = self._remembered[asked], modalities.module_of(origin.modality(settings).name)
        content = [
            found,
            own.libraries,
            self._contents.own_code(registry.module_of("datasets", name), modality),
        ]
        return replace(trial, settings=settings, fingerprint=found, variables=dict(dataset.variables)), content


def _is_read_in_place(settings: Settings, needs: Needs) -> bool:
    """An option of the format, such as `shard_size`, asks for new shards. So does holding some rows out."""
    shards = origin.existing(settings)
    wants_new = any(value is not None for value in needs.format_options.values()) or settings.get("holdout")
    return bool(shards and shards.format == needs.format and not wants_new)
