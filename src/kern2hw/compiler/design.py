"""Compiles preprocessed source to IR, a plan and hardware. Each stage is computed lazily."""

import copy
import hashlib
import json
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING

from kern2hw import cache
from kern2hw.boards import Board, check_options
from kern2hw.compiler.linker import (
    check_netlists,
    check_stateful_calls,
    count_stateful_calls,
    list_rtl_calls,
    substitute_models,
)
from kern2hw.config import DesignConfig, make_mismatch_error
from kern2hw.errors import Diagnostic
from kern2hw.frontend import Source, translate_source
from kern2hw.ir.attributes import Channel
from kern2hw.options import Options, format_macro_value
from kern2hw.passes import apply_float_relaxations, find_channel_endpoints
from kern2hw.register_map import RegisterMap
from kern2hw.schedule.global_memory.spec import parse_memory
from kern2hw.serialization import serialize
from kern2hw.shell.io.binding import parse_bindings
from kern2hw.toolchain.large_design import configure_for_large_design

if TYPE_CHECKING:
    from kern2hw.estimate.design import DesignEstimate
    from kern2hw.estimate.utilization import Overflow
    from kern2hw.hardware.channels import PinAdapter
    from kern2hw.hardware.system import System
    from kern2hw.schedule.plan import DesignPlan

_SEARCH_OPTIONS = ("area", "lanes", "config")  # they affect the hardware only through the config


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(serialize(value), sort_keys=True).encode()).hexdigest()


class Design:
    """A program's compiler state. The constructor raises `CompileError` for target-independent errors."""

    def __init__(self, source: Source, options: Options, board: Board) -> None:
        check_options(board, options)
        self.source, self.options, self.board = source, options, board
        if options.config and options.config.source_sha256 != self._hash_source():
            raise make_mismatch_error(
                "it was written for other preprocessed tokens; restore the code and the macros, or omit it"
            )
        self._planning_options = options  # `unbound` keeps them, and so has the same plan
        self.memory = parse_memory(options.memory, board)
        self.module = apply_float_relaxations(translate_source(source, options), options)
        self._rtl_calls = list_rtl_calls(self.module) if source.rtl_functions else []
        self._has_stateful_calls = count_stateful_calls(self._rtl_calls) > 0
        if self._has_stateful_calls:
            # A copy of a call would have its own state.
            self._planning_options = replace(options, area=0.0, lanes=None)
        self.ends = find_channel_endpoints(self.module, options)
        self.bindings = parse_bindings(options, self.ends, board) if options.io else []
        self._register_maps: dict[tuple[int | None, bool], RegisterMap] = {}

    @cached_property
    def unbound(self) -> Design:
        """This design without pin bindings, so that the host or other logic can drive its `io` channels."""
        if not self.bindings:
            return self
        unbound_design = copy.copy(self)
        unbound_design.options, unbound_design.bindings, unbound_design._register_maps = (
            replace(self.options, io={}),
            [],
            {},
        )
        vars(unbound_design).pop("fingerprint", None)
        return unbound_design

    @cached_property
    def io_channels(self) -> list[Channel]:
        return [channel for channel in self.ends if channel.io]

    @cached_property
    def model(self) -> Design:
        """This design as the emulator runs it, with the C models of its RTL functions."""
        if not self._rtl_calls:
            return self
        source = substitute_models(self.source, self._rtl_calls)
        return Design(source, replace(self.options, config=None), self.board)

    @cached_property
    def lint_warnings(self) -> list[Diagnostic]:
        from kern2hw.lint import lint_module

        return list(dict.fromkeys([*self.source.warnings, *self.module.warnings, *lint_module(self.module)]))

    @cached_property
    def estimate(self) -> DesignEstimate:
        """The estimate of the design that `options.config` describes, or else that the search chooses."""
        from kern2hw.compiler.diagnostics import check_storage_limit, list_tradeoff_warnings
        from kern2hw.compiler.planner import Planner
        from kern2hw.compiler.search.nests import search_tiled_design
        from kern2hw.estimate.design import DesignEstimate
        from kern2hw.estimate.host_buffers import choose_host_buffers
        from kern2hw.schedule.registers import minimize_registers

        check_netlists(self._rtl_calls)
        part, config = self.board.part, self.options.config
        with configure_for_large_design():
            planner = Planner(self.module, self._planning_options, part, self.memory)
            estimate = (
                DesignEstimate(planner.plan_design(config.kernels))
                if config
                else search_tiled_design(planner)
            )
            if config and self._has_stateful_calls:
                check_stateful_calls(estimate.plan, search_tiled_design(planner).plan)
            check_storage_limit(estimate, part)
            for kernel in estimate.plan.kernels:
                minimize_registers(kernel.top)
        estimate.plan.warnings.extend(list_tradeoff_warnings(estimate, part))
        if buffers := choose_host_buffers(estimate.plan, self.board, estimate.resources.bram):
            estimate = DesignEstimate(replace(estimate.plan, host_buffers=buffers))
        return estimate

    @property
    def plan(self) -> DesignPlan:
        return self.estimate.plan

    @cached_property
    def overflow(self) -> Overflow | None:
        """How the estimate exceeds the part, if it does."""
        from kern2hw.estimate.utilization import check_utilization

        return check_utilization(self.estimate, self.board)

    @property
    def warnings(self) -> list[Diagnostic]:
        """The distinct warnings of the front end, the lints, the scheduler and the utilization check."""
        overflow_warnings = [self.overflow.warning] if self.overflow else []
        return list(dict.fromkeys([*self.lint_warnings, *self.plan.warnings, *overflow_warnings]))

    @cached_property
    def config(self) -> DesignConfig:
        """The complete config of `plan`, which `build` writes to `config.json`."""
        defines = {name: format_macro_value(value) for name, value in self.options.defines.items()}
        options, defaults = vars(replace(self._planning_options, defines=defines)), vars(Options())
        changed_options = {
            name: value
            for name, value in options.items()
            if value != defaults[name] and name not in _SEARCH_OPTIONS
        }
        kernels = {plan.kernel.name: plan.config for plan in self.plan.kernels}
        return DesignConfig(version("kern2hw"), self._hash_source(), changed_options, kernels)

    def _hash_source(self) -> str:
        return _hash_json([*(token.text for token in self.source.tokens), *self.source.rtl_functions])

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that determines the hardware. It needs no plan, and covers no paths."""
        options = self.options
        return self._hash_hardware([options.area, options.lanes, options.config and options.config.kernels])

    def _hash_hardware(self, decisions: object) -> str:
        """Hash the source, the options outside the search, and `decisions`."""
        options = replace(
            self.options, board="", memory="", clock=None, seed=1, ip=None, defines={}, include_dirs=()
        )
        hardware_options = {
            name: value for name, value in vars(options).items() if name not in _SEARCH_OPTIONS
        }
        settings = [hardware_options, self.options.clock_mhz, self.memory.capacity, self.board.part]
        settings += [self.memory] * bool(self.memory.chip)
        settings += [self.board.oscillator.mhz] * bool(self.bindings)
        return _hash_json([version("kern2hw"), settings, self._hash_source(), decisions])

    def build_core(
        self,
        stall_seed: int | None = None,
        latency: tuple[int, int] | None = None,
        *,
        io_ports: bool = False,
        simulated_io: bool = False,
    ) -> System:
        """Build new hardware, which the caller must elaborate. See `System` for `io_ports`.

        With `simulated_io`, each of `io_channels` ends in a `StreamBuffer`.
        """
        from kern2hw.compiler.launch_conditions import list_launch_conditions
        from kern2hw.hardware.simulated_streams import StreamBuffer
        from kern2hw.hardware.system import System
        from kern2hw.shell.io.port import PinPort

        bindings = [] if io_ports else self.bindings
        edges: dict[str, PinAdapter] = {
            b.channel.name: PinPort(b, self.board.oscillator.mhz) for b in bindings
        }
        if simulated_io:
            used = [channel for channel in self.plan.channels if channel in self.io_channels]
            edges = {c.name: StreamBuffer(c.width, to_kernel=not self.ends[c].writer) for c in used}
        with configure_for_large_design():
            system = System(
                self.plan,
                self.memory,
                self._hash_hardware(self.config.kernels),
                stall_seed=stall_seed,
                added_latency=latency,
                profile=self.options.profile,
                full_rate=self.options.link_traits.is_full_rate,
                io_ports=io_ports,
                edges=edges,
            )
        if not io_ports:
            self._register_maps[stall_seed, simulated_io] = copy.replace(
                system.register_map, preconditions=list_launch_conditions(self.plan)
            )
        return system

    def compute_cache_key(self, stall_seed: int | None = None, latency: tuple[int, int] | None = None) -> str:
        return json.dumps(
            [self.fingerprint, sorted(self._planning_options.io), self.source.to_json(), stall_seed, latency]
        )

    def get_register_map(self, stall_seed: int | None = None, *, simulated_io: bool = False) -> RegisterMap:
        """Return the register map. It is cached on disk, so a second run needs no scheduling or Amaranth."""
        key = f"registers {simulated_io} {self.compute_cache_key(stall_seed)}"
        if stored := cache.load_entry(key, RegisterMap):
            return stored
        if (stall_seed, simulated_io) not in self._register_maps:
            from amaranth.hdl import Fragment

            with configure_for_large_design():
                Fragment.get(
                    self.build_core(stall_seed, simulated_io=simulated_io), None
                )  # avoids Amaranth's UnusedElaboratable warning
        cache.store_entry(key, register_map := self._register_maps[stall_seed, simulated_io])
        return register_map
