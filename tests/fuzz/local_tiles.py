"""Products that are tiled by hand in `__local` memory, and near misses that must keep their barriers."""

from fuzz.draft import Kernel, Parameter
from fuzz.nests import create_buffer
from fuzz.text import format_block, join_lines

_LAUNCHES = 3
_BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"


def _generate_tile(draft, name, size, own_axis, other):
    """Return the declaration, the fill and the read of a tile, which shares values along local ID `other`."""
    d, is_guarded = draft, draft.flip_coin(0.4)
    pitch, order = size + d.pick_one(0, 0, 1), d.pick_one(1, -1)
    writer, step = (own_axis, other) if d.flip_coin(0.7) else (other, own_axis)

    def format_element(first, second):
        return "{}_tile[{} * {} + {}]".format(name, *[first, pitch, second][::order])

    position = d.pick_one(
        f"get_group_id({own_axis}) * {size} + l{writer}", f"g{own_axis} - l{own_axis} + l{writer}"
    )
    subscripts = [f"(int)({position})", f"(t + l{step})"][:: d.pick_one(1, -1)]
    load, target = (
        f"{name}[{subscripts[0]} * pitch + {subscripts[1]}]",
        format_element(f"l{writer}", f"l{step}"),
    )
    guard = f"t + l{step} < depth && (int)({position}) < edge"
    guarded = [f"{target} = {guard} ? {load} : 0;", f"if ({guard}) {target} = {load}; else {target} = 0;"]
    fill = d.pick_one(*guarded) if is_guarded else f"{target} = {load};"
    read = format_element(f"l{own_axis}", d.pick_one(*["k"] * 14, f"({size - 1} - k)", "0"))
    return (
        f"{d.add_dialect_hole('__local', 'static')} ELEMENT {name}_tile[{pitch * size}];",
        fill,
        f"(uint){read}",
    )


def generate_local_tiles(draft):
    d, size, scalar = draft, draft.pick_one(2, 3, 4), draft.pick_one("uint", "uchar", "short")
    declarations, fills, reads = zip(
        *(_generate_tile(d, n, size, k, 1 - k) for k, n in enumerate("ab")), strict=True
    )
    update = d.pick_one(*["s += {} * {};"] * 3, "s = s * 3u + ({} ^ {});").format(*reads)
    step = [*fills, _BARRIER, format_block(f"for (int k = 0; k < {size}; k++)", update), _BARRIER]
    limit = d.pick_one("< start + depth", "<= start + depth - 1")
    loop = d.pick_one(
        format_block(f"for (int t = 0; t < depth; t += {size})", *step),
        format_block(f"for (int u = start; u {limit}; u += {size})", "int t = u - start;", *step),
        format_block(f"for (int u = 0; u < depth / {size}; u++)", f"int t = u * {size};", *step),
    )
    store = f"c[g1 * 16 + g0] {d.pick_one('=', '+=')} s;"
    body = join_lines(
        *(declaration.replace("ELEMENT", scalar) for declaration in declarations),
        *(f"int l{k} = get_local_id({k}), g{k} = get_global_id({k});" for k in range(2)),
        "int start = get_group_id(1) * pitch;",
        "uint s = 0;",
        loop,
        d.pick_one(store, format_block("if (g0 < edge)", store)),
    )
    parameters = [
        Parameter(name, f"__global {element} *{name}", (create_buffer(d, element),))
        for name, element in {"a": scalar, "b": scalar, "c": "uint"}.items()
    ]
    scalars = {
        "depth": (11, d.random.randint(1, 9), d.random.randint(0, 4)),
        "pitch": (16, 9, 20),
        "edge": (5, 9, 2),
    }
    parameters += [Parameter(name, f"int {name}", values) for name, values in scalars.items()]
    sizes = {
        "global_size": [size * d.random.randint(1, 3) for _ in range(2)],
        "global_offset": [d.pick_one(0, 0, 3) for _ in range(2)],
        "local_size": [size, size],
    }
    attributes = [f"__attribute__((reqd_work_group_size({size}, {size}, 1)))"] * d.flip_coin(0.3)
    d.kernels.append(Kernel("nest", _LAUNCHES, attributes, parameters, sizes, body))
    d.options |= {"memory": d.pick_one("onchip", "sdram"), "clock": 100}
    d.tiling_seed = d.random.getrandbits(30)
