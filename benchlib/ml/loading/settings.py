"""The settings of any kind that runs a loader, and what its result then depends on."""

from benchlib.components import registry
from benchlib.components.needs import add_component
from benchlib.core.contracts import Needs
from benchlib.core.nodes import NODES, node_count
from benchlib.core.options import FLAG, TEXT, Option, choice, list_of, whole
from benchlib.core.settings import Settings, options_of, texts_in, within
from benchlib.ml import catalog, origin, s3
from benchlib.ml.contracts.loading import Loader

# A user's loader has its own values for these, and keeps them unless the spec says otherwise.
_OWN_DEFAULTS = ("batch_size", "workers", "shuffle", "ranks")


OPTIONS = {
    "loader": Option(TEXT, "A library, or your own as file.py:name.", "pytorch", family="loaders"),
    "dataset": Option(TEXT, "A built-in dataset, or your own as file.py:name.", family="datasets"),
    "transform": Option(TEXT, "The work on each image, or your own.", "standard", family="transforms"),
    "model": Option(TEXT, "What trains on the batches.", "none", family="models"),
    "batch_size": Option(whole(1), "Samples per batch, on each rank.", 64),
    "workers": Option(whole(0, 1024), "Worker processes or threads, on each rank; 0 loads in the main one.", 0),
    "ranks": Option(whole(1, 256), "Processes that share each epoch, as under DistributedDataParallel.", 1),
    "nodes": NODES,
    "epochs": Option(whole(1), "Timed passes over the data.", 1),
    "batches": Option(whole(1), "End each epoch after this many batches."),
    "shuffle": Option(FLAG, "Whether the order is random.", True),
    "filter": Option(list_of(TEXT), "Deliver only these classes, by name or number."),
    "image_size": Option(whole(1, 8192), "Side of the delivered images. Default: 224, never enlarged."),
    "cache": Option(choice("warm", "cold"), "Whether each epoch starts with the data cached.", "warm"),
    "data_dir": Option(TEXT, "A folder or s3:// URL for converted data. Default: results/data.", is_path=True),
    "endpoint": Option(TEXT, "The S3 server's URL. Default: the usual AWS sources.", is_path=True),
    "diagnose": Option(FLAG, "Split an epoch into stalls and compute. Default: when there is a model."),
    "resume": Option(FLAG, "Also stop in the middle of an epoch, and time and check going on from a saved state."),
}


def applicable(settings: Settings, written: set[str]) -> Settings:
    """Without the defaults that do not reach this loader."""
    written = written | ({"ranks"} if node_count(settings) > 1 else set())
    if own_loader(settings):
        unused = [*_OWN_DEFAULTS, *([] if settings["dataset"] else ["cache", "transform"])]
    else:
        unused = ["workers"] if catalog.loader(settings["loader"]).threaded else []
    unwritten = [name for name in unused if not any(within(key, name) for key in written)]
    return settings | {key: None for key in settings if any(within(key, name) for name in unwritten)}


def loading_needs(settings: Settings) -> Needs:
    """For any kind whose model is fed by a loader."""
    needs = Needs(libraries=["torch", "numpy", "pillow"])
    if reference := own_loader(settings):
        needs.plugins.append(reference)
        needs.watched = dict.fromkeys(texts_in(options_of(settings, "loader")), True)
        needs.format = "files" if settings["dataset"] else None
    else:
        _add_loader(needs, catalog.loader(settings["loader"]), settings)
    if settings["dataset"] or settings["model"] != "none" or settings["ranks"]:
        needs.preload += ["torch", *origin.modality(settings).preload]
    for setting, family in (("transform", "transforms"), ("model", "models")):
        add_component(needs, family, settings[setting], options_of(settings, setting))
    needs.libraries += origin.modality(settings).libraries
    needs.plugins += filter(None, [origin.modality(settings).own_decoder(settings)])
    if s3.is_url(settings["data_dir"]):
        needs.libraries.append("boto3")
    return needs


def own_loader(settings: Settings) -> str | None:
    return registry.plugin_reference("loaders", settings["loader"])


def _add_loader(needs: Needs, loader: Loader, settings: Settings) -> None:
    needs.format, options = loader.stored_as(settings)
    needs.format_options = {name: options[name] for name in catalog.data_format(needs.format).options}
    needs.modules.append(type(loader).__module__)
    needs.libraries += loader.libraries
    needs.libraries += ["torchvision"] if settings.get("loader.decoder") == "torchvision" else []
    needs.extra, needs.variables = settings["loader"], dict(loader.variables)
    if loader.threaded and settings["workers"] == 0:
        needs.unsupported = f"{settings['loader']} always loads in threads of its own; give it 1 or more workers"
    if loader.local_only and s3.is_url(settings["data_dir"]):
        needs.unsupported = loader.local_only
