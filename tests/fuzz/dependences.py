"""Plain C loops with dependences through buffers: launch preconditions, caches and store forwarding.

Each kernel runs three times: on distinct buffers, with aliased arguments, and with other sizes and masks.
"""

from fuzz.case import Buffer
from fuzz.draft import Kernel, Parameter
from fuzz.text import format_block, join_lines

_LENGTH = 512  # elements of each buffer; every affine index is below it
_BUFFERS = ("a", "b", "c")


class _Nest:
    """Generates statements in which every integer is a `uint`, so that no operation is undefined."""

    def __init__(self, draft, is_float, table_use):
        self.draft, self.is_float, self.table_use = draft, is_float, table_use
        self.is_affine = draft.flip_coin(0.45)
        self.has_cursor = not is_float and draft.flip_coin(0.3)
        self.has_searches = not (is_float or table_use) and draft.flip_coin(0.3)
        self.counters = []

    def generate_affine_index(self):
        d, counters = self.draft, self.counters
        if not counters:
            return str(d.random.randrange(8))
        inner, shift = counters[-1], d.pick_one("", "", "", " - 1", " - 1", " + 1", " - 2", " + 2")
        forms = [f"{inner}{shift}"] * 3 + [f"{_LENGTH - 3} - {inner}{shift}"]
        if len(counters) > 1:
            outer = d.pick_one(*counters[:-1])
            row = d.pick_one(outer, outer, f"({outer} - 1)")
            forms += [f"{row} * pitch + {inner}{shift}"] * 6
            forms += [f"{inner} * pitch + {outer}", f"{outer} * pitch + {counters[0]}", outer]
        return d.pick_one(*forms)

    def generate_index(self, depth=1):
        d = self.draft
        if self.is_affine or not depth or d.flip_coin(0.3):
            return self.generate_affine_index()
        key = f"keys[{self.generate_affine_index()}]"
        loaded = key if self.is_float else self.generate_element(depth - 1)
        return f"({d.pick_one(key, key, 'state', f'state + {key}', loaded)}) & mask"

    def generate_element(self, depth=1):
        return f"{self.draft.pick_one('a', 'a', 'a', 'b', 'c')}[{self.generate_index(depth)}]"

    def generate_value(self):
        d, element = self.draft, self.generate_element()
        if self.is_float:
            return d.add_hole(d.pick_one(element, element, "1.5f"), "2.0f")
        operand = d.pick_one("state", "3u", "n", self.generate_element(0), *self.counters)
        return d.add_hole(f"((uint){element} {d.pick_one('+', '+', '^', '-', '*')} {operand})", "5u")

    def generate_condition(self):
        d, key = self.draft, f"keys[{self.generate_affine_index()}]"
        return d.pick_one(f"{key} & 1", f"{self.generate_element()} < {self.generate_element(0)}")

    def generate_table_access(self):
        """Generate gathers or an atomic update, for which a table stays in a cache."""
        d = self.draft
        first, second = (f"keys[{self.generate_affine_index()}] & mask" for _ in range(2))
        if self.table_use == "gather":
            return f"c[{self.counters[-1]}] = a[{first}] + {d.pick_one('a', 'b')}[{second}];"
        update = f"atomic_{d.pick_one('add', 'add', 'xor', 'xchg')}(&c[{first}], {d.pick_one('3u', 'b[i]')})"
        return d.pick_one(f"{update};", f"state += {update};", f"if (({second}) & 1) {update};")

    def generate_work_item(self):
        """Generate gathers, or atomics that commute, so that the order of work-items does not matter."""
        d, self.counters = self.draft, ["i"]
        function = f"atomic_{d.pick_one('add', 'add', 'xor', 'or', 'max')}"
        first, second = (f"keys[{self.generate_affine_index()}] & mask" for _ in range(2))
        update = f"{function}(&c[{first}], {d.pick_one('3u', 'b[i]', f'a[{second}]')});"
        body = d.pick_one(
            f"c[i] = a[{first}] + {d.pick_one('a', 'b')}[{second}];",
            update,
            f"if (({second}) & 1) {update}",
            join_lines(d.add_hole(update, ""), f"{function}(c + ({second}), i);"),
            format_block("for (int j = 0; j < n; j++)", f"{function}(&c[keys[i + j] & mask], b[j]);"),
        )
        return join_lines(
            "int i = get_global_id(0) + 2;", d.pick_one(body, format_block("if (i < count)", body))
        )

    def generate_statement(self):
        if self.table_use:
            return self.draft.add_hole(self.generate_table_access(), "")
        d, target = self.draft, self.generate_element()
        statements = [f"{target} = {self.generate_value()};", f"{target} += {self.generate_value()};"]
        if not self.is_float:  # a long recurrence, for which hazards are detected
            statements.append(f"{target} = (uint){target} * (uint){target} * 5u + 1u;")
        if not self.is_float:
            other = self.generate_element(0)
            statements += [
                f"state = {d.pick_one(target, self.generate_value())};",
                f"{{ uint t = {other}; {other} = {target}; {target} = t; }}",
            ]
        if self.has_cursor:
            current = f"{d.pick_one('b', 'keys')}[cursor & mask]"
            statements += 2 * [
                f"if ({current} % 7 < {self.generate_element(0)} % 7) cursor++; else state += {current};",
                f"if ({current} < {self.generate_element(0)}) cursor = {self.generate_affine_index()};",
                f"c[cursor++ & mask] = {self.generate_value()};",
                f"state = {current} & 8 ? 0 : keys[state & mask]; if (state & 1) state = 0;",
            ]
        statement = d.pick_one(*statements)
        if d.flip_coin(0.3):
            statement = d.add_hole(format_block(f"if ({self.generate_condition()})", statement), statement)
        return d.add_hole(statement, "")

    def generate_search(self, depth=1):
        """Generate a short data-dependent loop, which makes the loop around it a state machine."""
        d, name = self.draft, self.draft.create_name("p")
        element = f"{d.pick_one(*_BUFFERS)}[{name} & mask]"
        start = d.pick_one("state", f"keys[{self.generate_affine_index()}]", self.generate_element(0))
        step = d.pick_one(element, f"{name} * 3 + 1", f"{name} + 1", f"keys[{name} & mask] + state")
        condition = d.pick_one(f"{element} & 1", f"({name} & 3) && {element} > {self.generate_element(0)}")
        body = [f"{name} = {step};"]
        extras = [self.generate_statement(), f"{element} += {name};", f"if ({element} & 4) break;"]
        extras += [self.generate_search(depth - 1)] if depth else []
        body += [d.add_hole(extra, "") for extra in extras if d.flip_coin(0.2)]
        d.random.shuffle(body)
        after = d.pick_one(
            f"state += {name};",
            f"{element} = state + {name};",
            f"if ({element} & 2) state = keys[({name} + 1) & mask];",
            f"state = {element}++;",
        )
        head = f"for (uint {name}_steps = 0; ({condition}) && {name}_steps < 5; {name}_steps++)"
        return d.add_hole(join_lines(f"uint {name} = {start};", format_block(head, *body), after), "")

    def generate_loop(self, depth, is_only_level):
        d, name = self.draft, "ijk"[len(self.counters)]
        limit = "count" if is_only_level else "n" if depth > 1 else d.pick_one("width", "width", "n", "9")
        first = d.pick_one("2", "2", "2", *(f"{outer} + 1" for outer in self.counters))
        head = d.pick_one(
            *[f"for (int {name} = {first}; {name} < {limit}; {name}++)"] * 4,
            f"for (int {name} = {first}; {name} <= {limit}; {name}++)",
            f"for (int {name} = {limit}; {name} >= {first}; {name}--)",
        )
        self.counters.append(name)
        if depth > 1:
            body = [self.generate_loop(depth - 1, False) for _ in range(d.pick_one(1, 1, 1, 2))]
            extras = [self.generate_statement(), "mem_fence(CLK_GLOBAL_MEM_FENCE);"]
            body += [
                d.add_hole(extra, "") for extra, p in zip(extras, (0.3, 0.1), strict=True) if d.flip_coin(p)
            ]
            d.random.shuffle(body)
        else:
            body = [self.generate_statement() for _ in range(d.pick_one(1, 1, 2))]
            if self.has_searches:
                body[d.pick_one(0, 0, 1) :] = [self.generate_search() for _ in range(d.pick_one(1, 1, 2))]
            if d.flip_coin(0.15):
                body.insert(d.pick_one(0, 1), d.add_hole(f"if ({self.generate_condition()}) break;", ""))
        self.counters.pop()
        return d.add_hole(format_block(head, *body), "")


def generate_dependences(draft, *, has_work_items):
    d, is_float = draft, draft.flip_coin(0.15) and not has_work_items
    element = "float" if is_float else d.pick_one("uint", "uint", "uint", "uchar", "ushort", "ulong")
    element = "uint" if has_work_items else element

    def create_buffer(scalar):
        name = d.create_name("buf")
        bits = {"uchar": 8, "ushort": 16}.get(scalar, 32)
        values = [d.random.getrandbits(bits) for _ in range(_LENGTH)]
        if scalar == "float":
            values = [value & 0x81FFFFFF | 0x3E000000 for value in values]
        d.buffers[name] = Buffer(scalar, values)
        return name

    distinct = [create_buffer(element) for _ in _BUFFERS]
    restrict = "restrict " * d.flip_coin(0.15)
    aliased = distinct[::-1] if restrict else [d.pick_one(*distinct[:2]) for _ in _BUFFERS]
    if has_work_items:  # they would race if `c` had an alias
        aliased[2] = distinct[0] if restrict else distinct[2]
    launches = zip(distinct, aliased, distinct, strict=True)
    parameters = [
        Parameter(name, f"__global {element} *{restrict}{name}", arguments)
        for name, arguments in zip(_BUFFERS, launches, strict=True)
    ]
    parameters.append(Parameter("keys", "__global const uint *keys", (create_buffer("uint"),)))
    scalars = {
        "count": (d.random.randint(100, 400), d.random.randint(0, 40), d.random.randint(0, 200)),
        "n": (d.random.randint(6, 11), d.random.randint(0, 6), d.random.randint(3, 11)),
        "width": (d.random.randint(12, 17), d.random.randint(0, 9), d.random.randint(3, 20)),
        "pitch": (20, d.random.randint(0, 20), d.random.randint(0, 20)),  # rows may overlap
        "mask": (_LENGTH - 1, 7, d.pick_one(0, 1, 3, 31, 0x183)),  # from rare conflicts to constant ones
    }
    parameters += [Parameter(name, f"int {name}", values) for name, values in scalars.items()]
    table_use = d.pick_one("gather", "atomic") if element == "uint" and d.flip_coin(0.25) else None
    nest, depth = _Nest(d, is_float, table_use), d.pick_one(1, 1, 2, *[1] if table_use else [2, 2, 3])
    loops = [nest.generate_loop(depth, depth == 1) for _ in range(d.pick_one(1, 1, 2) if depth == 1 else 1)]
    result = f"c[1] {'=' if table_use else '+='} state + cursor;"
    body = join_lines("uint state = 1, cursor = 0;", *loops, d.add_hole(result, ""))
    sizes = {"global_size": [d.random.randint(1, 400)]} if has_work_items else {}
    body = nest.generate_work_item() if has_work_items else body
    d.kernels.append(Kernel("task", 3, parameters=parameters, sizes=sizes, body=body))
    d.options |= {
        "memory": d.pick_one("onchip:32K", "onchip:32K", "sdram"),
        "max_cache_bytes": d.pick_one(64, 256, 1024, 16384),  # most tables are then larger than their caches
        "clock": d.pick_one(50, 100, 100, 100, 150),
    }
