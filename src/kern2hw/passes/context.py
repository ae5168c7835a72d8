"""The configuration and the results that passes share."""

from copy import copy
from dataclasses import MISSING, dataclass, field, fields, replace

from kern2hw.analysis.preconditions import Precondition
from kern2hw.config import MAX_SHARING_FACTOR, ArrayConfig, KernelConfig
from kern2hw.errors import Diagnostic
from kern2hw.ir.attributes import Channel, LoopInfo, LoopRole, MemoryObject, PrintFormat
from kern2hw.ir.program import Kernel
from kern2hw.loopnest.discovery import KernelNests
from kern2hw.options import Options

DEFAULT_COPIES = 4
MAX_ACCESS_BYTES = 64
MAX_CACHE_LINE_BYTES = 16
_MIN_BLOCK_RAM_DEPTH = 512
_COMPACT_SHARING_FACTOR = 12  # about the cycles of a global access, of which one is in flight


@dataclass
class Context:
    options: Options
    address_bits: int = 32  # of global memory
    memory_latency: int = 14  # cycles from a global request to its response, which pipelines hide
    config: KernelConfig = field(default_factory=KernelConfig)
    omits_fallback: bool = False  # for a search: the kernel is then wrong unless its preconditions hold
    has_synchronizing_peers: bool = True  # another kernel has atomic or volatile accesses to buffers

    # Results of passes:
    nests: KernelNests | None = None
    unflattened_kernel: Kernel | None = None  # the estimator reads its trip counts and strides
    warnings: list[Diagnostic] = field(default_factory=list)
    printf_formats: dict[Channel, tuple[PrintFormat, ...]] = field(default_factory=dict)
    copies: dict[MemoryObject, int] = field(default_factory=dict)
    array_keys: dict[MemoryObject, str] = field(default_factory=dict)
    word_bytes: dict[MemoryObject, int] = field(default_factory=dict)
    in_registers: list[MemoryObject] = field(default_factory=list)
    in_logic: list[MemoryObject] = field(default_factory=list)
    preconditions: list[Precondition] = field(default_factory=list)  # if any, the kernel gets a fallback
    cacheable_buffers: list[str] = field(default_factory=list)
    counter_buffers: list[str] = field(default_factory=list)  # their atomics can run in caches, if all do

    @property
    def off_chip(self) -> bool:
        return self.memory_latency > Context.memory_latency

    @property
    def max_access_bytes(self) -> int:
        """The maximum access size. A small on-chip memory has too few block RAMs for `MAX_ACCESS_BYTES`."""
        return min(MAX_ACCESS_BYTES, (1 << self.address_bits) // _MIN_BLOCK_RAM_DEPTH)

    def copy_with_config(self, config: KernelConfig) -> Context:
        """Return an independent copy with `config`, to evaluate one candidate."""
        copied_fields = {
            f.name: copy(getattr(self, f.name)) for f in fields(self) if f.default_factory is not MISSING
        }
        copied_fields["config"] = config
        return replace(self, **copied_fields)

    def get_array_key(self, target: MemoryObject) -> str:
        """Return the key of `target` in `config.arrays`: its name, then `name#2` and so on by first use."""
        if target not in self.array_keys:
            count = 1 + sum(other.name == target.name for other in self.array_keys)
            self.array_keys[target] = f"{target.name}#{count}" if count > 1 else target.name
        return self.array_keys[target]

    def get_array_config(self, target: MemoryObject) -> ArrayConfig:
        return self.config.arrays.get(self.get_array_key(target), ArrayConfig())

    def is_compact(self, loop: LoopInfo) -> bool:
        """Return whether `loop` is in a fallback that is built for minimum area."""
        return loop.role is LoopRole.FALLBACK and not self.config.pipelines_fallback

    def get_sharing_factor(self, loop: LoopInfo) -> int:
        """Return how many `shared` operations of `loop` may use one operator."""
        factors = (self.config.sharing_factor, self.config.shared_loops.get(loop.id, 1))
        return min(
            max(*factors, _COMPACT_SHARING_FACTOR * self.is_compact(loop)), loop.ii or MAX_SHARING_FACTOR
        )

    def add_warning(self, diagnostic: Diagnostic) -> None:
        if diagnostic not in self.warnings:
            self.warnings.append(diagnostic)
