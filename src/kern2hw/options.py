"""The compilation options. `compile` keywords and `build` flags share these defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address

from kern2hw.config import DesignConfig

DEFAULT_CLOCK_MHZ = 100.0
DEFAULT_AREA_PERCENT = 25.0  # for lanes; by default, tiles may use all of the part that is known to route
DEFAULT_IP = "192.168.1.50"


@dataclass(frozen=True)
class LinkTraits:
    """What the compiler needs to know about a value of `--link`."""

    is_networked: bool = False  # it has an IP address and an access key
    is_full_rate: bool = False  # it can use the host bus in every cycle


LINK_TRAITS = {
    "uart": LinkTraits(),
    "pcie": LinkTraits(is_full_rate=True),
    "ethernet": LinkTraits(is_networked=True),
}


@dataclass(frozen=True)
class Options:
    board: str = "ulx3s-85f"
    memory: str = "onchip"
    link: str = "uart"  # "ethernet" and "pcie" add an endpoint beside the UART
    ip: str | None = None  # the Ethernet endpoint's IPv4 address; None is `DEFAULT_IP`
    io: Mapping[str, str] = field(default_factory=dict)  # the pins of `io` channels, by channel name
    seed: int = 1  # of the placer
    clock: float | None = None  # MHz; None schedules for the default and sets the PLL from the routed Fmax
    defines: Mapping[str, object] = field(default_factory=dict)
    include_dirs: tuple[str, ...] = ()
    channel_depths: Mapping[str, int] = field(default_factory=dict)
    max_concurrent_work_groups: int | None = None
    max_concurrent_work_items: int | None = None
    max_outstanding: int | None = None  # requests in flight per global access; None covers the latency
    area: float | None = None  # percent of the part for lanes and tiles; 0 gives the smallest design
    lanes: int | None = None  # work-items or iterations in parallel; None lets the compiler choose
    config: DesignConfig | None = None  # replaces the search, and so `area` and `lanes`
    bounds_checks: bool = True  # in hardware
    max_cache_bytes: int | None = None  # of the cache for one buffer; 0 allows none
    max_tile_multipliers: int | None = None  # of all tiled nests, without their fallbacks
    max_tile_rams: int | None = None  # block RAMs for all tiles
    profile: bool = False  # include the profiler's counters
    single_precision_constant: bool = False
    denorms_are_zero: bool = False
    fast_relaxed_math: bool = False
    fp_reassociate: bool = False
    fp_contract: bool = False

    @property
    def link_traits(self) -> LinkTraits:
        """The default for an unknown link, which `boards.check_options` rejects."""
        return LINK_TRAITS.get(str(self.link).lower(), LinkTraits())

    @property
    def area_percent(self) -> float:
        return DEFAULT_AREA_PERCENT if self.area is None else self.area

    @property
    def clock_mhz(self) -> float:
        """The clock that the design is scheduled for."""
        return self.clock or DEFAULT_CLOCK_MHZ

    @property
    def ip_address(self) -> IPv4Address:
        return IPv4Address(self.ip or DEFAULT_IP)


def format_macro_value(value: object) -> str:
    """Return the replacement text for a value of `Options.defines`."""
    return "1" if value is None else str(int(value) if isinstance(value, bool) else value)
