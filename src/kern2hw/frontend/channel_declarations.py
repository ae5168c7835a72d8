"""Declarations of channels and pipes. Every pipe becomes a channel."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import product
from math import prod

from pycparser import c_ast

from kern2hw.errors import CompileError, Location, make_note
from kern2hw.frontend import limits, tree
from kern2hw.frontend.attributes import Attributes
from kern2hw.frontend.declarators import TypeChecker
from kern2hw.frontend.scope import ChannelArray, Scope
from kern2hw.frontend.types import ArrayType, PipeType, PointerType, Type
from kern2hw.ir.attributes import Channel


def declare_channel(checker: TypeChecker, node: c_ast.Decl) -> None:
    """Define the channel or array of channels `node`."""
    ctype, attributes = _resolve_file_scope_declaration(checker, node, "channel")
    shape: list[int] = []
    checker.require_complete(ctype, "a channel", node.coord)
    while isinstance(ctype, ArrayType):
        shape.append(ctype.count or 0)
        ctype = ctype.element
    _check_element_type(ctype, "channel", node.coord)
    if prod(shape) > limits.MAX_CHANNEL_ARRAY_SIZE:
        raise CompileError(
            f"an array can have at most {limits.MAX_CHANNEL_ARRAY_SIZE:,} channels", node.coord
        )
    io = attributes.pop_string("io")
    depth = checker.options.channel_depths.get(node.name, attributes.pop_integer("depth", 0) or 0)
    attributes.check_unused()
    if io is not None and (shape or not io):
        raise CompileError('io("NAME") needs a name and a single channel', node.coord)
    if "extern" in node.storage and isinstance(checker.symbols.get(node.name), ChannelArray):
        return
    names = [node.name + "".join(f"[{k}]" for k in index) for index in product(*map(range, shape))]
    elements = [
        _link_channel(checker, _make_channel(checker, name, ctype, depth, node.coord, io), node)
        for name in names
    ]
    checker.define_symbol(
        node.name, ChannelArray(node.name, ctype, tuple(shape), tuple(elements), node.coord)
    )


def declare_pipe(checker: TypeChecker, node: c_ast.Decl) -> None:
    """Define the program-scope pipe `node`, which any kernel may read or write."""
    ctype, attributes = _resolve_file_scope_declaration(checker, node, "pipe")
    if not isinstance(ctype, PipeType):
        raise CompileError(f"'{node.name}' must be a single pipe", node.coord)
    end = pop_pipe_attributes(attributes, ctype, node.coord)
    attributes.check_unused()
    io = end.io or (node.name if end.host_accessible else None)
    channel = _make_channel(checker, node.name, ctype.element, end.depth, node.coord, io)
    end.channel = _link_channel(checker, channel, node)
    checker.define_symbol(node.name, tree.Literal(replace(ctype, access=None), node.coord, (end.index,)))


def _link_channel(scope: Scope, channel: Channel, node: c_ast.Decl) -> Channel:
    """Return the channel of the same name that an earlier translation unit declares, or else `channel`."""
    first = scope.channels_by_name.setdefault(channel.name, channel)
    if node.name not in scope.symbols.maps[0] and (
        (first.type, first.depth, first.io) != (channel.type, channel.depth, channel.io)
    ):
        message = f"channel '{channel.name}' has another type or other attributes in another object file"
        raise CompileError(message, node.coord, make_note("it is declared here", first.location))
    return first


def pop_pipe_attributes(attributes: Attributes, ctype: PipeType, loc: Location) -> tree.PipeEnd:
    """Return a new entry of `Scope.pipe_ends` for a declaration with `attributes`."""
    _check_element_type(ctype.element, "pipe", loc)
    ends = attributes.scope.pipe_ends
    end = tree.PipeEnd(
        len(ends),
        depth=max(attributes.pop_integer(name, 0) or 0 for name in ("depth", "xcl_reqd_pipe_depth")),
        io=attributes.pop_string("io"),
        blocking=bool(attributes.pop_annotation("blocking")),
        host_accessible=bool(attributes.pop_annotation("intel_host_accessible")),
    )
    if end.io == "":
        raise CompileError('io("NAME") needs a name', loc)
    ends.append(end)
    return end


def connect_pipe_parameters(
    scope: Scope, functions: list[tree.Function], declared: list[Channel]
) -> list[Channel]:
    """Create the channels of the kernels' pipe parameters. Parameters with the same name share a channel.

    An `io` or host pipe has its own channel, which is named `KERNEL.NAME` if another channel has its name.
    """
    groups: dict[tuple[str, str], list[tree.Variable]] = defaultdict(list)
    for kernel in functions:
        for parameter in kernel.parameters if kernel.is_kernel else ():
            if end := parameter.pipe:
                groups[kernel.name if end.io or end.host_accessible else "", parameter.name].append(parameter)
    name_counts = Counter([*(name for _, name in groups), *(channel.name for channel in declared)])
    channels = []
    for (kernel_name, name), parameters in groups.items():
        ends = [parameter.pipe for parameter in parameters if parameter.pipe]
        element = _check_connection(parameters, is_external=bool(kernel_name))
        if name_counts[name] > 1:
            name = f"{kernel_name or 'pipe'}.{name}"
        io = (ends[0].io or name) if kernel_name else None
        depth = max(end.depth for end in ends)
        channels.append(_make_channel(scope, name, element, depth, parameters[0].loc, io))
        for end in ends:
            end.channel = channels[-1]
    return channels


def _check_connection(parameters: list[tree.Variable], *, is_external: bool) -> Type:
    """Check that the pipe `parameters` of one name include both ends, and return their element type."""
    first, name = parameters[0], parameters[0].name
    types = [parameter.type for parameter in parameters if isinstance(parameter.type, PipeType)]
    for parameter, ctype in zip(parameters, types, strict=True):
        if ctype.element != types[0].element:
            message = f"pipe '{name}' has the element types '{types[0].element}' and '{ctype.element}'"
            raise CompileError(message, parameter.loc, make_note("its other end is here", first.loc))
    if not is_external and len({ctype.access for ctype in types}) == 1:
        missing = "write_only" if types[0].access == "read_only" else "read_only"
        message = f"no kernel has a {missing} pipe named '{name}'; pipe parameters are connected by name"
        raise CompileError(message, first.loc)
    return types[0].element


def _resolve_file_scope_declaration(
    checker: TypeChecker, node: c_ast.Decl, kind: str
) -> tuple[Type, Attributes]:
    ctype, _, attributes = checker.resolve_declaration(node)
    if not checker.is_file_scope or node.init:
        raise CompileError(
            f"a {kind} must be declared outside all functions, with no initializer", node.coord
        )
    attributes.pop_alignment()  # a channel has no address
    return ctype, attributes


def _check_element_type(ctype: Type, kind: str, loc: Location) -> None:
    is_data = ctype.complete and not isinstance(ctype, PointerType | ArrayType)
    if not is_data or not 0 < ctype.size <= limits.MAX_STRUCT_COPY_BYTES:
        raise CompileError(f"'{ctype}' is not a valid {kind} element type", loc)


def _make_channel(
    scope: Scope, name: str, element: Type, depth: int, loc: Location, io: str | None
) -> Channel:
    return Channel(name, element.data_type, scope.options.channel_depths.get(name, depth) or 1, loc, io)
