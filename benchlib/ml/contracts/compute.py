"""What frameworks and kernels promise the kinds that time them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from benchlib.core.contracts import Component
from benchlib.core.settings import Settings
from benchlib.ml.contracts.layers import Network, Shape

PHASES = ("forward", "backward", "update")
# The kinds of operator in a profile.
OPERATOR_TYPES = (
    "matrix product",
    "convolution",
    "recurrent",
    "attention",
    "normalisation",
    "pooling",
    "embedding",
    "elementwise",
    "reduction",
    "data movement",
    "communication",
    "other",
)
# So many samples' outputs are kept from a step, to be checked.
CHECKED_SAMPLES = 4


@dataclass
class Job:
    """What a framework is asked to train."""

    settings: Settings
    # A described network with its first weights, for any framework.
    network: Network | None
    weights: Callable[[], Iterator[Any]]
    # For torch: makes the module, which takes a batch's parts and gives its loss and its outputs.
    module: Callable[[], Any]
    optimizer: Callable[[Any], Any]
    smoke: bool = False

    @property
    def trains(self) -> bool:
        return bool(self.settings["mode"] == "train")

    @property
    def loss_scale(self) -> int:
        """Gradients would vanish in float16. A fixed scale skips no update, so all frameworks do the same work."""
        return 128 if self.settings["precision"] == "float16" else 1


@dataclass
class Profile:
    # For one step: each operator's name, its layer, and the seconds that it took itself.
    operators: list[tuple[str, str, float]] = field(default_factory=list)
    # Chrome's trace events, in microseconds on a clock that all processes share.
    events: list[dict[str, Any]] = field(default_factory=list)


class Trainer(ABC):
    """A model in one framework."""

    # See Outcome.caveats.
    caveats: Sequence[str] = ()

    def rehearse(self, batch: Any) -> None:  # noqa: B027 (most need none)
        """Do what it takes for the next step to run as all later ones will, and leave the model as it is."""

    @abstractmethod
    def place(self, batch: Sequence[Any]) -> Any:
        """A batch of NumPy arrays, in the framework's layout and on its device."""

    @abstractmethod
    def step(self, batch: Any) -> None:
        """It may return before the work is done."""

    @abstractmethod
    def wait(self) -> None:
        """Until every step is done."""

    @abstractmethod
    def result(self) -> tuple[Any, Any]:
        """The last step's loss, and a NumPy array of its first samples' outputs."""

    @abstractmethod
    def weights(self) -> Iterator[Any]:
        """As NumPy arrays, in torch's order and layout."""

    @abstractmethod
    def set_weights(self, arrays: Iterator[Any]) -> None:
        """As `weights` gives them."""

    @abstractmethod
    def set_learning_rate(self, rate: float) -> None:
        """The step stays the same program, and at 0 it still does all of its arithmetic."""

    @abstractmethod
    def phases(self, batch: Any, steps: int) -> Sequence[float]:
        """How long each of PHASES takes, over about so many steps."""

    @abstractmethod
    def memory(self, batch: Any) -> dict[str, int]:
        """Bytes of `weights`, and in training of `gradient`, `optimizer` and `activation`."""

    @abstractmethod
    def profile(self, batch: Any, steps: int) -> Profile: ...

    @abstractmethod
    def peak_device_bytes(self) -> int:
        """On a GPU."""

    @abstractmethod
    def forget_device_peak(self) -> None:
        """On a GPU, so that the workspaces tried while tuning do not count."""


class Framework(Component, ABC):
    # It runs any torch module, with any optimizer and on several ranks; the others run described networks.
    is_torch: ClassVar[bool] = False
    compiles: ClassVar[bool] = True
    # What stands between the network's description and the framework's kernels.
    front_end: ClassVar[str]

    @abstractmethod
    def open(self, job: Job, device: str, threads: int) -> Trainer: ...


@dataclass
class Operation:
    """A function of torch tensors, with its inputs' shapes or a way to make them."""

    function: Callable[..., Any]
    shapes: Sequence[Shape]
    flops: float | None
    # Gives the right result, from float64 inputs too. Default: the function itself.
    reference: Callable[..., Any] | None = None
    # The standard deviation of each input's values. Default: 1.
    spreads: Sequence[float] = ()
    # The inputs that are indices, by position, each with how many things it chooses from.
    indices: Mapping[int, int] = field(default_factory=dict)
    # Inputs that the timed call never reads, and what weakens its time on a GPU.
    unread: Sequence[int] = ()
    gpu_caveats: Sequence[str] = ()
    # The positions of the matrices that lie transposed in memory.
    transposed: Sequence[int] = ()
    # A backward pass: the positions of the inputs whose gradients it gives.
    gradients: Sequence[int] = ()
    # The values that a call reads and writes, where it does not read its inputs whole; or else its bytes.
    values_moved: int | None = None
    bytes_moved: float | None = None
    # In place of `shapes`: gives the arguments and the keywords of one call.
    make_inputs: Callable[[], tuple[Sequence[Any], dict[str, Any]]] | None = None
    # The arguments that it writes to, by position or keyword.
    outputs: Sequence[int | str] = ()
    # Makes the reference for float64 inputs, where that has weights of its own; and the bytes of those.
    widen: Callable[[], Callable[..., Any]] | None = None
    weight_bytes: int = 0
    # Whether those of them that start as a constant were given other values.
    has_varied_weights: bool = False
    # Or recurrent layers, which are cuDNN's too.
    has_convolutions: bool = False


class Kernel(Component, ABC):
    directions: ClassVar[Sequence[str]] = ("forward",)
    # All ranks take part, and it overwrites its input.
    is_collective: ClassVar[bool] = False
    # Whether people agree on how to count its operations.
    has_flops: ClassVar[bool] = True

    @abstractmethod
    def build(self, options: Settings, direction: str, ranks: int) -> Operation: ...
