"""Deep Lake 4's format."""

from pathlib import Path
from typing import Any

from benchlib.core.contracts import Unsupported
from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Format, Samples
from benchlib.ml.formats._shards import blocks

# Deep Lake reports to Sentry, and Hub also asks for its latest version; neither has a switch. Both honour a proxy,
# and give up on this one before they open a socket. The runner exempts an S3 server that the spec names.
OFFLINE = {
    **dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), "off://"),
    **dict.fromkeys(("no_proxy", "NO_PROXY"), ""),
    "BUGGER_OFF": "true",
    "HOME": "{private}",
}
_BLOCKS_PER_COMMIT = 16


def import_deeplake() -> Any:
    import deeplake

    if not hasattr(deeplake, "open_read_only"):
        raise Unsupported("this is Deep Lake 3, which is the loader `hub`; run: benchlib install --force deeplake")
    return deeplake


class DeepLake(Format):
    summary = "A Deep Lake dataset, with the source's bytes."
    libraries = ("deeplake",)
    imports = ("deeplake",)
    variables = OFFLINE

    def write(self, samples: Samples, folder: Path, options: Settings) -> None:
        deeplake = import_deeplake()
        dataset, types = deeplake.create(str(folder)), deeplake.types
        dataset.add_column("id", types.Int64())
        dataset.add_column("data", types.Bytes())
        dataset.add_column("label", types.Bytes() if samples.labels.is_packed else types.Int64())
        for number, block in enumerate(blocks(samples, range(len(samples))), 1):
            dataset.append(block)
            if number % _BLOCKS_PER_COMMIT == 0:  # until then it keeps them in memory
                dataset.commit()
        dataset.commit()


COMPONENT = DeepLake()
