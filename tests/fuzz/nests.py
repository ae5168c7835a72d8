"""Affine loop nests with run-time sizes: reductions, windows, stencils, guards and in-place updates.

Each kernel runs four times, with other sizes each time. One launch aliases buffers, and one overlaps rows.
"""

from fuzz.case import Buffer
from fuzz.draft import Kernel, Parameter
from fuzz.text import format_block, join_lines

_MAX_COUNT, _PITCH, _LENGTH = 7, 9, 2400  # every index is below the length
_LAUNCHES = 4


class _NestGenerator:
    """All integer data is computed as `uint`, so no operation is undefined. Counters run from 0 to 7."""

    def __init__(self, draft, is_float, is_ndrange):
        d = self.draft = draft
        self.is_float, self.is_ndrange, self.type = is_float, is_ndrange, "float" if is_float else "uint"
        self.band = list("ijh"[: d.pick_one(1, 2, 2, 2, 3)])
        self.reduction = list("kmr"[: d.pick_one(*[0, 0] * (len(self.band) > 1), 1, 1, 1, 2, 2, 3)])
        self.reduction = self.reduction[: 4 - len(self.band)]
        self.pitch = d.pick_one("pitch", "pitch", "pitch", "(size_t)pitch", str(_PITCH), str(_PITCH))
        self.output_order = d.pick_one(self.band, self.band, self.band[::-1])
        self.is_pointwise = d.flip_coin(0.15)

    def format_loop(self, name, outer, *body):
        d = self.draft
        limit = d.pick_one(*[f"{name}_count"] * 3, str(d.random.randint(2, _MAX_COUNT)))
        first = d.pick_one("0", "0", "0", "1")
        heads = [f"{name} = {first}; {name} < {limit}; {name}++"] * 12
        heads += [f"{name} = 1; {name} <= {limit}; {name}++", f"{name} = {limit} - 1; {name} >= 0; {name}--"]
        heads += [f"{name} = {first}; {name} < {limit}; {name} += {d.pick_one(2, 3)}"]
        if outer:
            other = d.pick_one(*outer)
            heads += [f"{name} = {other}; {name} < {limit}; {name}++"]
            heads += [f"{name} = 0; {name} {d.pick_one('<', '<=')} {other}; {name}++"]
        return format_block(f"for (int {d.add_hole(d.pick_one(*heads), heads[0])})", *body)

    def format_nest(self, names, outer, *body):
        if not names:
            return join_lines(*body)
        inner = self.format_nest(names[1:], [*outer, names[0]], *body)
        return self.format_loop(names[0], outer, inner)

    def format_element(self, buffer, subscripts):
        index = subscripts[0] if subscripts else "3"
        for subscript in subscripts[1:]:
            index = f"({index}) * {self.pitch} + {subscript}"
        return f"{buffer}[{index}]"

    def generate_load(self, names):
        """Return a load, and the guard that keeps it in bounds."""
        d, subscripts, guards = self.draft, [], []
        unused = d.random.sample(names, len(names))
        while unused and len(subscripts) < d.pick_one(1, 2, 2, 3, 3):
            name = unused.pop()
            partners = [other for other in unused if (other in self.band) != (name in self.band)]
            subscript = d.pick_one(name, name, name, f"{name} + 1", f"{_MAX_COUNT} - {name}")
            if partners and d.flip_coin(0.45):
                unused.remove(other := d.pick_one(*partners))
                forms = [f"{name} + {other}"] * 2 + [f"2 * {name} + {other}", f"{name} - {other} + 7"]
                subscript = d.pick_one(*forms, f"{name} - 2 * {other} + 14")
            if d.flip_coin(0.12):
                subscript = f"clamp({subscript} - 2, 0, edge - 1)"
            elif d.flip_coin(0.12):
                subscript = f"{subscript} - 1"
                guards += [f"{subscript} >= 0", f"{subscript} < edge"]
            subscripts.append(subscript)
        buffer = d.pick_one(*["a", "b"] * 12, "a" if self.is_ndrange else "c")  # work-items must not race
        if buffer == "a" and self.is_pointwise:  # so that `a` may be `c` in the tiled version
            subscripts, guards = self.output_order, []
        return f"({self.type}){self.format_element(buffer, subscripts)}", guards

    def generate_term(self, names):
        d, guards, operands = self.draft, [], []
        for _ in range(d.pick_one(1, 2, 2, 2)):
            load, load_guards = self.generate_load(names)
            operands.append(
                load if self.is_float else d.add_hole(d.pick_one(load, load, f"({load} & 15)"), load)
            )
            guards += load_guards
        if not self.is_float and d.flip_coin(0.2):
            operands.append(d.pick_one("(uint)edge", "3u", *(f"(uint){name}" for name in names)))
        if len(names) > 1 and d.flip_coin(0.1):
            guards.append(f"{names[0]} != {names[-1]}")
        return f"({f' {d.pick_one(*"***+-")} '.join(operands)})", guards

    def generate_update(self, target):
        d, (term, guards) = self.draft, self.generate_term(self.band + self.reduction)
        forms = [f"{target} += {term};"] * 5 + [
            f"{target} -= {term};",
            f"if ({term} > {target}) {target} = {term};",
        ]
        forms += [] if self.is_float else [f"{target} = {target} * 3u + {term};", f"{target} = {term};"]
        return self.format_guarded(guards, d.pick_one(*forms))

    @staticmethod
    def format_guarded(guards, statement):
        return format_block(f"if ({' && '.join(guards)})", statement) if guards else statement

    def generate_value(self):
        d, (term, guards) = self.draft, self.generate_term(self.band)
        value = f"({' && '.join(guards)} ? {term} : 1)" if guards else term
        gather = f"({self.type})b[keys[{self.band[-1]}] & 63]"
        return d.add_hole(d.pick_one(*[value] * 8, "0", "0", "2", gather), "0")

    def generate_stencil(self):
        d, loads = self.draft, []
        order = d.pick_one(self.band, self.band, self.band, self.band[::-1])
        for _ in range(d.pick_one(1, 2, 3) if self.is_float else d.random.randint(1, 6)):
            subscripts = [f"{name} + {d.pick_one(0, 1, 1, 2, 3)}" for name in order]
            loads.append(f"({self.type}){self.format_element(d.pick_one(*'aaaaaab'), subscripts)}")
        return f" {d.pick_one('+', '-')} ".join([*loads, self.generate_value()])

    def format_band(self, *body, before=(), after=(), inner=()):
        """Wrap `body` in the band's loops, with `before` and `after` around the last, and `inner` within."""
        d, band = self.draft, self.band
        if not self.is_ndrange:
            if inner:
                return self.format_nest(d.random.sample([*band, *inner], len(band) + len(inner)), [], *body)
            return self.format_nest(
                band[:-1], [], *before, self.format_loop(band[-1], band[:-1], *body), *after
            )
        ids = band[:-1] if after else band
        body = [self.format_nest(list(inner), band, *body)]
        body = [*before, self.format_loop(band[-1], ids, *body), *after] if after else body
        guards = [f"{name} < {name}_count" for name in ids if d.flip_coin(0.5)]
        sum_form = "get_group_id({0}) * get_local_size({0}) + get_local_id({0})"
        declarations = [
            f"int {name} = {d.pick_one('get_global_id({})', 'get_global_id({})', sum_form).format(k)};"
            for k, name in enumerate(reversed(ids))
        ]
        self.dimension_count = len(ids)
        return join_lines(*declarations, self.format_guarded(guards, join_lines(*body)))

    def generate_body(self):
        d, band = self.draft, self.band
        output = self.format_element("c", self.output_order)
        if not self.reduction:
            return self.format_band(f"{output} {d.pick_one('=', '=', '+=')} {self.generate_stencil()};")
        if d.flip_coin(0.2):
            return self.format_band(self.generate_update(output), inner=self.reduction)
        if d.flip_coin(0.25):
            init = d.pick_one("", f"{output} = {self.generate_value()};", f"{output} *= 3;")
            loops = self.format_nest(self.reduction, band, self.generate_update(output))
            return self.format_band(
                d.add_hole(init, ""), loops, d.add_hole(d.pick_one("", f"{output} -= 1;"), "")
            )
        names = ["s", "t"][: d.pick_one(1, 1, 1, 2)]
        updates = join_lines(*(d.add_hole(self.generate_update(name), "") for name in names))
        body = [f"{self.type} {name} = {self.generate_value()};" for name in names]
        loops = self.format_nest(self.reduction[-1:], [*band, *self.reduction[:-1]], updates)
        for _ in range(d.pick_one(0, 0, 0, 1, 1, 2)):  # sibling loops, which may continue a sum
            update = self.generate_update(name := d.pick_one(*names))
            update = join_lines(update, *[f"{name} += {names[0]};"] * d.flip_coin(0.2))
            update = self.format_loop(self.reduction[-1], [*band, *self.reduction[:-1]], update)
            between = d.pick_one(*[""] * 6, "s += 1;", f"s = {names[-1]};")
            loops = join_lines(loops, d.add_hole(between, ""), d.add_hole(update, ""))
        body.append(self.format_nest(self.reduction[:-1], band, loops))
        result = " - ".join([*names, *[self.generate_value()] * d.flip_coin(0.4)])
        if len(band) > 1 and d.flip_coin(0.3):
            before = [f"{self.type} best = {d.pick_one('0', '5')}; int index = -1;"]
            body += [f"if ({result} > best) {{ best = {result}; index = {band[-1]}; }}"]
            body += [f"{output} = best;"] * d.flip_coin(0.3)
            after = [f"{self.format_element('e', band[:-1])} = best + index;"]
            return self.format_band(*body, before=before, after=after)
        body.append(self.format_guarded(["s > 2"] * d.flip_coin(0.1), f"{output} = {result};"))
        if not self.is_ndrange and d.flip_coin(0.25):  # a second nest, which needs distribution
            vector = self.format_element("e", self.reduction[:1])
            body.append(d.add_hole(self.format_loop(self.reduction[0], band, f"{vector} += {output};"), ""))
        return self.format_band(*body)


def create_buffer(draft, scalar):
    name, bits = draft.create_name("buf"), {"char": 8, "short": 16}.get(scalar.removeprefix("u"), 32)
    values = [draft.random.getrandbits(bits) for _ in range(_LENGTH)]
    if scalar == "float":
        values = [value & 0x81FFFFFF | 0x3E000000 for value in values]
    elif not scalar.startswith("u"):
        values = [value - (1 << bits - 1) for value in values]
    draft.buffers[name] = Buffer(scalar, values)
    return name


def generate_nests(draft):
    d, is_float, is_ndrange = draft, draft.flip_coin(0.12), draft.flip_coin(0.3)
    input_type = "float" if is_float else d.pick_one("uint", "uchar", "char", "short", "ushort")
    output_type = "float" if is_float else d.pick_one(input_type, "uint", "uint", "ulong")
    output_type = f"u{output_type}" if output_type in ("char", "short") else output_type

    generator = _NestGenerator(d, is_float, is_ndrange)
    body = generator.generate_body()
    if not is_ndrange and d.flip_coin(0.15):
        body = format_block("for (int step = 0; step < 2; step++)", body, "b[step] = c[step + 9];")
    types = {"a": input_type, "b": input_type, "c": output_type, "e": output_type, "keys": "uint"}
    arguments = {name: [create_buffer(d, scalar)] * _LAUNCHES for name, scalar in types.items()}
    if not is_ndrange:
        first = "a" if generator.is_pointwise else d.pick_one("a", "b", "e")
        first = first if input_type == output_type else "e"
        arguments[first][2] = arguments["c"][2]
    parameters = [
        Parameter(name, f"__global {types[name]} *{name}", tuple(a)) for name, a in arguments.items()
    ]
    scalars = {
        f"{name}_count": (
            d.random.randint(5, _MAX_COUNT),
            d.random.randint(1, _MAX_COUNT),
            *d.random.choices(range(6), k=2),
        )
        for name in generator.band + generator.reduction
    }
    scalars["edge"] = tuple(d.random.randint(1, 9) for _ in range(_LAUNCHES))
    scalars["pitch"] = (_PITCH, 8, _PITCH, _PITCH if is_ndrange else d.random.randint(0, 4))
    parameters += [Parameter(name, f"int {name}", values) for name, values in scalars.items()]
    sizes = {}
    if is_ndrange:
        offsets = [d.pick_one(0, 0, 0, 2) for _ in range(generator.dimension_count)]
        sizes = {
            "global_size": [d.random.randint(1, _MAX_COUNT - k) for k in offsets],
            "global_offset": offsets,
        }
        sizes["local_size"] = [1] * len(offsets)
    d.kernels.append(Kernel("nest", _LAUNCHES, parameters=parameters, sizes=sizes, body=body))
    d.options |= {
        "memory": d.pick_one("onchip", "sdram", "sdram"),
        "clock": d.pick_one(50, 100, 100, 100, 150),
    }
    d.tiling_seed = d.random.getrandbits(30)
