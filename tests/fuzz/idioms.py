"""Nests and streams as users write them, which the compiler unrolls, flattens, fuses, banks or jams."""

from math import prod

from fuzz.draft import Kernel, Parameter
from fuzz.kernels import add_buffer
from fuzz.scope import INTEGERS, UINT
from fuzz.text import format_block, join_lines

_MAX_ROWS, _MAX_WIDTH, _BUFFER_SIZE = 5, 11, 256
_REDUCTIONS = (
    *("{a} += {v};", "{a} ^= {v};", "{a} |= {v};", "{a} &= {v} | 0x55;", "{a} = {v};", "{a} = ~{a} ^ {v};"),
    *("{a} = {a} * 5u + {v};", "{a} = max({a}, ({t})({v}));", "{a} = min(({t})({v}), {a});"),
    *("{a} = {a} > ({t})({v}) ? {a} : ({t})({v});", "if (({t})({v}) < {a}) {a} = {v};"),
    "if (({t})({v}) >= {a}) {{ {a} = {v}; position = {k}; }}",
)


def _format_loop(counter, count, *body, is_reversed=False):
    head = f"{counter} = {count} - 1; {counter} >= 0; {counter}--"
    head = head if is_reversed else f"{counter} = 0; {counter} < {count}; {counter}++"
    return format_block(f"for (int {head})", *body)


class _NestGenerator:
    """Generates statements for the cell at `y` and `x`, whose input is `v`."""

    def __init__(self, draft, width):
        self.draft, self.width = draft, width
        self.max_width = _MAX_WIDTH if width == "w" else width
        self.declarations, self.row_starts, self.row_ends, self.epilogue = ["uint position = 0;"], [], [], []

    def generate_condition(self):
        return self.draft.pick_one("v & 1", "v & 6", "x >= 2", "y & 1", "(v ^ x) & 2", "y > 0 && x > 0")

    def _maybe_predicate(self, text, probability=0.25):
        if not self.draft.flip_coin(probability):
            return text
        return self.draft.add_hole(format_block(f"if ({self.generate_condition()})", text), text)

    def _mix_value(self, text):
        return self.draft.pick_one(
            f"h += {text};", f"h = h * 3 ^ {text};", f"h ^= (uint)({text}) << (x & 3);"
        )

    def _declare_array(self, *shape, may_partition=True):
        d, name, t = self.draft, self.draft.create_name("a"), self.draft.pick_integer_type()
        attribute = ""
        if may_partition and d.flip_coin(0.25):
            dimension = d.random.randint(0, len(shape))
            kind = d.pick_one("complete", f"cyclic, {d.pick_one(2, 3, 4)}", f"block, {d.pick_one(2, 3)}")
            attribute = d.add_dialect_hole(f" __attribute__((xcl_array_partition({kind}, {dimension})))", "")
        self.declarations.append(
            f"{t} {name}{''.join(f'[{n}]' for n in shape)}{d.add_hole(attribute, '')} = {{0}};"
        )
        if d.flip_coin(0.4):
            element = f"(({t} *){name})[k]"
            self.epilogue.append(d.add_hole(_format_loop("k", prod(shape), f"h = h * 5 + {element};"), ""))
        return name

    def _declare_accumulator(self):
        d, name, t = self.draft, self.draft.create_name("s"), self.draft.pick_one(UINT, UINT, *INTEGERS)
        t = t if t.bits < 32 else t.as_unsigned
        self.declarations.append(f"{t} {name} = {d.pick_one(0, 1, 77)};")
        self.epilogue.append(f"h = h * 7 + {name};")
        if d.flip_coin(0.4):
            self.row_ends.append(d.add_hole(f"h += {name}; {d.pick_one('', f'{name} = y;')}", ""))
        return name, t

    def generate_reduction(self):
        d, (name, t) = self.draft, self._declare_accumulator()
        value = d.pick_one("(v >> (k & 7)) + k", "(uint)in[(x + y + k) & 63]", "v * (k + 1u)", "(v ^ k << 5)")
        forms = d.random.sample(_REDUCTIONS, d.pick_one(1, 1, 1, 2))
        update = join_lines(*(form.format(a=name, v=f"({value})", t=t, k="k") for form in forms))
        if d.flip_coin(0.35):
            update = format_block("if (v >> (k & 15) & 1)", update)
        exit_test = "if ((v + k) % 8 == 7) break;" * d.flip_coin(0.15)
        return join_lines(
            d.pick_one("", "#pragma unroll"), _format_loop("k", d.pick_one(3, 5, 9), update, exit_test)
        )

    def generate_line_buffers(self):
        d, rows = self.draft, self.draft.pick_one(2, 3, 4)
        name = self._declare_array(rows, self.max_width + d.pick_one(0, 1, 5))
        column = d.pick_one("x", "x", f"{self.width} - 1 - x")
        reads = _format_loop("r", rows, self._mix_value(f"{name}[r][{column}]"))
        shift = _format_loop("r", rows - 1, f"{name}[r][{column}] = {name}[r + 1][{column}];")
        if d.flip_coin(0.3):
            return join_lines(reads, f"{name}[y % {rows}][{column}] = v;")
        write = join_lines(shift, f"{name}[{rows - 1}][{column}] = v + h;")
        return join_lines(self._maybe_predicate(reads), self._maybe_predicate(write))

    def generate_window(self):
        d, size = self.draft, self.draft.pick_one(2, 3)
        name = self._declare_array(size, size + 1, may_partition=False)
        shift = _format_loop("j", size, f"{name}[i][j] = {name}[i][j + 1];")
        taps = _format_loop("j", size, f"h += (i + j + 1u) * {name}[i][j];")
        inner_limit = f"{size} - i"
        sort = _format_loop("j", inner_limit, f"h ^= max({name}[i][j], {name}[i][j + 1]);")
        return join_lines(
            self._maybe_predicate(_format_loop("i", size, shift, f"{name}[i][{size}] = v >> i;")),
            _format_loop("i", size, d.pick_one(taps, sort)),
        )

    def generate_strided_accesses(self):
        d, stride = self.draft, self.draft.pick_one(2, 3, 5, 6)
        is_flat = d.flip_coin(0.5)
        shape = (stride * self.max_width,) if is_flat else (2, self.max_width, stride)
        name = self._declare_array(*shape)

        def format_element(k):
            row = d.pick_one("x", f"({self.max_width} - 1 - x)", f"(v >> 3) % {self.max_width}")
            plane = d.pick_one("y & 1", "v & 4 ? 0 : 1", "0", "1")
            return f"{name}[{stride} * ({row}) + {k}]" if is_flat else f"{name}[{plane}][{row}][{k}]"

        parts = [
            _format_loop("k", stride, f"{format_element('k')} = v + k;"),
            _format_loop("k", stride, self._mix_value(format_element("k")), is_reversed=d.flip_coin(0.5)),
        ]
        return join_lines(*map(self._maybe_predicate, d.random.sample(parts, 2)))

    def generate_delay_line(self):
        d = self.draft
        length = d.pick_one(4, 9, 70)
        name = self._declare_array(length, may_partition=False)
        shift = _format_loop("k", length - 1, f"{name}[k] = {name}[k + 1];")
        return join_lines(
            self._maybe_predicate(join_lines(shift, f"{name}[{length - 1}] = v;")), f"h += {name}[0];"
        )

    def generate_wavefront(self):
        """A row of a dynamic programming table, with the cells above, to the left and on the diagonal."""
        d, (best, t) = self.draft, self._declare_accumulator()
        left, diagonal = d.create_name("left"), d.create_name("diagonal")
        row = "work" if d.flip_coin(0.4) else self._declare_array(self.max_width + 2, may_partition=False)
        self.row_starts.append(f"uint {left} = {d.pick_one(0, 'y')}, {diagonal} = {d.pick_one(0, 'y + 1')};")
        read, written = d.pick_one(*[("x", "x")] * 4, ("x + 1", "x + 1"), ("x + 1", "x"), ("x", "x + 1"))
        cell = f"min({diagonal} + (v & 3), min(up, {left}) + 1)"
        update = d.pick_one(*_REDUCTIONS).format(a=best, v=left, t=t, k="x")
        return format_block(
            "",
            f"uint up = {row}[{read}];",
            f"{left} = {d.pick_one(cell, f'{diagonal} + up + {left} + v')};",
            self._maybe_predicate(f"{row}[{written}] = {left};", 0.15),
            f"{diagonal} = up;",
            d.add_hole(update, ""),
        )

    def generate_cell(self):
        d = self.draft
        kinds = [self.generate_reduction, self.generate_line_buffers, self.generate_strided_accesses] * 2
        kinds += [self.generate_window, self.generate_delay_line, self.generate_wavefront]
        return join_lines(*(d.add_hole(d.pick_one(*kinds)(), "") for _ in range(d.pick_one(1, 1, 2))))

    def format_nest(self, source, cell, *, before="", after=""):
        """Return the kernel's body: `cell` for each `v` that the expression `source` gives."""
        columns = _format_loop("x", self.width, f"uint v = {source};", cell)
        nest = _format_loop("y", "n", *self.row_starts, before, columns, *self.row_ends, after)
        return join_lines("uint h = 1;", *self.declarations, nest, *self.epilogue, "out[0] = h + position;")


def _add_kernel(draft, name, sizes):
    kernel = Kernel(name, len(sizes[0]))
    kernel.parameters += [
        Parameter(key, f"int {key}", values) for key, values in zip("nw", sizes, strict=True)
    ]
    add_buffer(draft, kernel, "in", UINT, _BUFFER_SIZE, space="__global const", restrict=True)
    add_buffer(draft, kernel, "out", UINT, 2 + _MAX_ROWS, restrict=True)
    add_buffer(draft, kernel, "work", UINT, _MAX_WIDTH + 2, restrict=draft.flip_coin(0.8))
    draft.kernels.append(kernel)
    return kernel


def _declare_channel(draft):
    name, depth = draft.create_name("ch"), draft.pick_one(1, 1, 2, 8)
    opencl = f"channel uint {name} __attribute__((depth({depth})));"
    draft.declarations[name] = draft.add_dialect_hole(opencl, f"CHANNEL(uint) {name};")
    return name


def _generate_nest(draft, sizes):
    d, nest = draft, _NestGenerator(draft, draft.pick_one("w", "w", 1, 2, 7, _MAX_WIDTH))
    cell = nest.generate_cell() + d.pick_one("", "", "if ((v & 15) == 3) break;", "work[x] = h;")
    before = d.pick_one("", "", "h += in[200 + y];", "if (y & 1) h ^= work[y];")
    second_loop = _format_loop("x", d.pick_one("y", "w", 3), "h = h * 3 + in[x];")
    after = d.pick_one("", "out[1 + y] = h;", "if ((h & 7) == 0) break;", second_loop)
    source = f"in[y * {nest.width} + x]"
    _add_kernel(d, "nest", sizes).body = nest.format_nest(source, cell, before=before, after=after)


def _generate_wavefront(draft, sizes):
    d, nest = draft, _NestGenerator(draft, draft.pick_one("w", "w", _MAX_WIDTH))
    after = d.pick_one("", "", "out[1 + y] = y;")
    cell = nest.generate_wavefront()
    body = nest.format_nest("in[x] ^ in[100 + y]", cell, after=after)
    if d.flip_coin(0.5):  # an inclusive bound gives no trip count
        body = body.replace("y < n;", "y <= n - 1;").replace("x < w;", "x <= w - 1;")
    _add_kernel(d, "nest", sizes).body = body


def _generate_pipeline(draft, sizes):
    """A producer, a filter and a consumer, which may each make several calls for one cell."""
    d, width = draft, draft.pick_one("w", 1, 4, 8)
    first, second, header = _declare_channel(d), _declare_channel(d), d.flip_coin(0.4)
    read, write = f"read_channel_intel({first})", f"write_channel_intel({second}, {{}});"
    producer, stage, consumer = (_NestGenerator(d, width) for _ in range(3))
    repeats = d.pick_one(1, 1, 2, 3)
    sends = join_lines("#pragma unroll", _format_loop("k", repeats, f"write_channel_intel({first}, v + k);"))
    before = f"write_channel_intel({first}, in[200 + y]);" * header
    _add_kernel(d, "produce", sizes).body = producer.format_nest(f"in[y * {width} + x]", sends, before=before)
    branches = format_block(f"if ({stage.generate_condition()})", f"h += {read};", write.format("h"))
    branches += format_block(" else", "work[x] = h;" * d.flip_coin(0.3), write.format(f"{read} ^ h"))
    step = d.pick_one(branches, write.format(f"{read} + h"))
    steps = join_lines("#pragma unroll", _format_loop("k", repeats - 1, step))
    cell = join_lines(stage.generate_cell() * d.flip_coin(0.5), write.format("h + v"), steps)
    _add_kernel(d, "filter", sizes).body = stage.format_nest(read, cell, before=f"h ^= {read};" * header)
    receive = f"read_channel_intel({second})"
    cell = join_lines("h = h * 3 + v;", _format_loop("k", repeats - 1, f"h += {receive} * (k + 2);"))
    _add_kernel(d, "consume", sizes).body = consumer.format_nest(receive, cell, after="out[1 + y] = h;")


def _generate_merge(draft, sizes):
    """Two ascending streams that end in a sentinel, and a loop whose items decide which one it reads next."""
    d, names = draft, [_declare_channel(draft) for _ in range(3)]
    for name, count in zip(names, ("w", "2 * n"), strict=False):
        send = _format_loop("k", count, f"write_channel_intel({name}, key += in[k] & 3);")
        _add_kernel(d, f"send_{name}", sizes).body = join_lines(
            "uint key = 0;", send, f"write_channel_intel({name}, 999);"
        )
    left, right = f"a = read_channel_intel({names[0]});", f"b = read_channel_intel({names[1]});"
    has_output = d.flip_coin(0.5)
    emit = (
        f"write_channel_intel({names[2]}, {{}});"
        if has_output
        else d.pick_one("h = h * 3 + {};", "work[count & 7] = {};")
    )
    bodies = [
        f"if (a <= b) {{ {emit.format('a')} {left} }} else {{ {emit.format('b')} {right} }}",
        f"uint c = min(a, b); if (a <= b) {left} else {right} {emit.format('c * c + h')}",
    ]
    if not has_output:
        bodies.append(f"bool p = a <= b, q = b <= a; {emit.format('p + q')} if (p) {left} if (q) {right}")
    heads = ["while (a != 999 || b != 999)"] + ["for (int k = 0; k < w + 2 * n; k++)"] * has_output
    _add_kernel(d, "merge", sizes).body = join_lines(
        f"uint h = 0, count = 0, a, b; {left} {right}",
        format_block(d.pick_one(*heads), d.pick_one(*bodies), "count++;"),
        "out[0] = h + count;",
        f"write_channel_intel({names[2]}, 0xfffff);" * has_output,
    )
    if has_output:
        body = f"v = read_channel_intel({names[2]}); {d.pick_one('h = h * 5 + v;', 'work[v & 7] = h++;')}"
        loop = f"do {{ {body} }} while (v != 0xfffff);"
        _add_kernel(d, "drain", sizes).body = join_lines("uint h = 0, v;", loop, "out[0] = h;")


def _generate_stages(draft, sizes):
    """Consecutive loops, of which each fills a range of an array from the elements that are defined."""
    d, lines = draft, ["uint h = 1, last = 0;"]
    end, is_reversed = d.pick_one("w", "w", 8, _MAX_WIDTH), d.flip_coin(0.2)

    def format_element(name, index):
        return f"{name}[{_MAX_WIDTH + 1} - ({index})]" if is_reversed else f"{name}[{index}]"

    stages, source, low, shortfall = [], "in", 0, 0  # `source` is defined from `low` to `end - shortfall`
    for _ in range(d.pick_one(1, 2, 2, 3)):
        name = "work" if source != "work" and d.flip_coin(0.15) else d.create_name("t")
        offsets = sorted({0, *(d.pick_one(-2, -1, 0, 0, 1, 2) for _ in range(2))})
        low, shortfall = low - offsets[0], shortfall + offsets[-1]
        value = " + ".join(f"{k + 5}u * {format_element(source, f'i + {k}')}" for k in offsets)
        distance, is_conditional = d.pick_one(0, 0, 1, 3), d.flip_coin(0.2)
        if name != "work":
            declaration = f"{d.pick_integer_type()} {name}[{_MAX_WIDTH + 2}]{' = {0}' * is_conditional};"
            d.pick_one(lines, stages).append(declaration)
        store = f"{format_element(name, 'i')} = {value}"
        if distance:  # a prologue defines the first elements of a recurrence
            stages.append(
                f"for (int i = {low}; i < {low + distance}; i++) {format_element(name, 'i')} = in[i + 50];"
            )
            store += f" ^ {format_element(name, f'i - {distance}')}"
        store = f"if (in[i + 20] & 1) {store};" if is_conditional else f"{store};"
        extra = d.add_hole(d.pick_one("", "", "", "last = in[i];", "h += i;"), "")
        stages.append(
            format_block(f"for (int i = {low + distance}; i < {end} - {shortfall}; i++)", store, extra)
        )
        stages.append(d.add_hole(d.pick_one("", "", "", "out[1] = last;", "h ^= in[99];"), ""))
        source = name
    output = d.pick_one(
        "h = h * 3 + {};", "h ^= {} + last;", "out[1 + (i & 3)] = {};", "in[0] & 1 ? h += {} : 0;"
    )
    start, element = low + d.pick_one(0, 0, 1), format_element(source, "i")
    stages.append(
        format_block(f"for (int i = {start}; i < {end} - {shortfall}; i++)", output.format(element))
    )
    if d.flip_coin(0.15):
        stages.append(f"if ({low} < {end} - {shortfall}) h += {format_element(source, low)};")
    body = join_lines(*stages)
    body = d.pick_one(body, _format_loop("y", "n", body))
    _add_kernel(d, "stages", sizes).body = join_lines(*lines, body, "out[0] = h + last;")
    d.options["fuses_all"] = d.flip_coin(0.7)


def _generate_chain(draft, sizes):
    """Kernels that pass every item on in order, each in rows of its own length, so packets are misaligned."""
    d = draft
    nests = [("1", "n * w * 9"), ("1", "n * w * 9"), ("n", "w * 9"), ("w", "n * 9")]

    def add_stage(name, *body):
        row_count, width = d.pick_one(*nests)
        columns = _format_loop("x", width, *body)
        nest = columns if row_count == "1" else _format_loop("y", row_count, columns)
        _add_kernel(d, name, sizes).body = join_lines("uint h = 1, last = 0;", nest, "out[0] = h + last;")

    inputs = [_declare_channel(d) for _ in range(d.pick_one(1, 1, 2))]
    for name in inputs:
        value = d.pick_one("in[x & 255]", "h += 7", "x * 5u")
        add_stage(f"send_{name}", f"write_channel_intel({name}, {value});")
    for k in range(d.pick_one(0, 1, 1, 2)):
        outputs = [_declare_channel(d) for _ in range(d.pick_one(1, 1, 2))]
        state = d.pick_one(
            "", "", "h += v;", "v ^= last; last = v + 1;", "v += x;", "last = v;", "v ^= in[3];"
        )
        add_stage(
            f"relay{k}",
            "uint v = 0;",
            *(f"v = 3 * v + read_channel_intel({name});" for name in inputs),
            state,
            *(f"write_channel_intel({name}, v + h + {j});" for j, name in enumerate(outputs)),
        )
        inputs = outputs
    add_stage("receive", *(f"h = h * 3 + read_channel_intel({name});" for name in inputs))
    d.options["packet_lanes"] = d.pick_one(None, 2, 3, 4, 4)


def _generate_histogram(draft, sizes):
    """Updates of an array at data-dependent indexes, between other accesses to it."""
    d, t, size = draft, draft.pick_integer_type(), draft.pick_one(16, 23)
    t = t if t.bits < 32 else t.as_unsigned
    operators = d.pick_one(("+=", "-="), ("+=",), ("^=",), ("|=",), ("&=",), ("+=", "^="))

    def generate_update(shift):
        update = (
            f"bins[(v >> {shift}) % {size}] {d.pick_one(*operators)} {d.pick_one(1, 'v >> 3 & 127', 'x')};"
        )
        return d.pick_one(update, update, update, f"if (v & 256) {update}", f"h += {update}")

    updates = [generate_update(shift) for shift in range(d.pick_one(1, 1, 2))]
    between = d.pick_one("", "", "bins[y] = h;", "h += bins[y + 1];")
    _add_kernel(d, "histogram", sizes).body = join_lines(
        f"uint h = 1; {t} bins[{size}];",
        _format_loop("k", size, f"bins[k] = {d.pick_one(0, 'in[k]')};"),
        _format_loop("y", "n", _format_loop("x", "w * 3", "uint v = in[y * 33 + x];", *updates), between),
        _format_loop("k", size, "h = h * 5 + bins[k];"),
        "out[0] = h;",
    )


def _generate_table(draft, sizes):
    """Dynamic programming that keeps every row, with neighbours that may or may not allow a wavefront."""
    d, pitch = draft, draft.pick_one("(w + 2)", "(w + 2)", _MAX_WIDTH + 2, "w")

    def format_cell(row, column):
        return f"table[(y + {row + 2}) * {pitch} + x + {column + 1}]"

    neighbours = d.random.sample([(-1, 0), (-1, -1), (0, -1)], d.pick_one(2, 3, 3))
    neighbours += [d.pick_one((-1, 1), (-2, 0), (0, 0), (0, 1))] * d.flip_coin(0.3)
    value = " + ".join(f"{2 * k + 3}u * {format_cell(*cell)}" for k, cell in enumerate(neighbours))
    store = f"{format_cell(0, 0)} = v;"
    cell = join_lines(
        f"uint v = ({value}) ^ in[x] ^ in[100 + y];",
        d.pick_one(*[store] * 6, f"if (v & 3) {store}"),
        d.add_hole(d.pick_one("", "", "h = max(h, v);", f"trace[y * {pitch} + x] = v >> 3;"), ""),
    )
    border = format_block("", "int x = -1;", f"{format_cell(0, 0)} = y;")
    before, after = d.pick_one(("", ""), ("", ""), (border, ""), ("", border), ("", "out[1 + y] = y;"))
    kernel = _add_kernel(d, "fill", sizes)
    for name in ("table", "trace"):
        add_buffer(d, kernel, name, UINT, (_MAX_ROWS + 3) * (_MAX_WIDTH + 2), restrict=d.flip_coin(0.7))
    nest = _format_loop("y", "n", before, _format_loop("x", "w", cell), after)
    kernel.body = join_lines("uint h = 1;", nest, "out[0] = h;")
    d.options["wavefront_rows"] = d.pick_one(None, 2, 3, 4)


def _generate_automaton(draft, sizes):
    """A small state that indexes the array from which its next value is loaded."""
    d, t, count = draft, draft.pick_one("uchar", "ushort", "uint"), draft.pick_one(2, 3, 4, 7, 8, 16)
    entry = d.pick_one("next[state][v & 7]", "next[state][x & 7]", f"next[(state + v) % {count}][y]")
    entry = d.pick_one(entry, f"(&next[0][0])[(v & 7) * {count} + state]")
    step = d.pick_one(f"state = {entry};", f"state = (state / 2 + {entry}) % {count};")
    step = d.pick_one(step, step, f"if (v & 64) {step}", f"{step} if (v & 256) state = {count - 1};")
    fill = _format_loop("j", 8, f"next[k][j] = in[k * 8 + j] % {count};")
    cell = join_lines("uint v = in[y * 33 + x];", step, "h = h * 5 + state;")
    before = d.pick_one("", "state = 0;", f"state = y % {count};", f"next[y % {count}][y] = 1;")
    _add_kernel(d, "automaton", sizes).body = join_lines(
        f"uint h = 1; {d.pick_one('int', t)} state = 0; {t} next[{count}][8];",
        _format_loop("k", count, fill),
        _format_loop("y", "n", before, _format_loop("x", "w * 3", cell)),
        "out[0] = h + state;",
    )
    d.options["enumerates_all"] = d.flip_coin(0.7)


def _generate_packer(draft, sizes):
    """A carried counter that an inner loop steps to a constant limit, or that wraps around."""
    d, step, limit = draft, draft.pick_one(2, 3, 4, 8), draft.pick_one(0, 1, 7, 8, 13)
    t, sign = d.pick_one("int", "int", "short", "uint"), d.pick_one("+", "+", "-")
    limit += 64 * (t == "uint")
    test = f"count {d.pick_one('>', '>=') if sign == '+' else d.pick_one('<', '<=')} {limit}"
    body = [f"count {'-' if sign == '+' else '+'}= {step};", "h = h * 3 + count;"]
    body[1] = d.pick_one(body[1], "work[size++ % 13] = h + count;")
    d.random.shuffle(body)
    loop = d.pick_one(
        *[format_block(f"while ({test})", *body)] * 3, f"{format_block('do', *body)} while ({test});"
    )
    clamp = d.pick_one("", f"count = clamp(count, ({t}){limit - 3 * (limit > 2)}, ({t}){limit + 9});")
    ring = f"size = (size + {d.pick_one(1, 1, '(h & 7)')}) % {d.pick_one(5, 8, 13)}; h += work[size];"
    head = d.pick_one("extra--;", "extra > 0; extra--")
    short = f"for (int extra = h & 3; {head}) h = h * 7 + in[size++ & 255];"
    cell = join_lines(f"count {sign}= in[y * 11 + x] & 15;", clamp, d.pick_one(loop, loop, ring, short))
    start = f"uint h = 1, size = 0; {t} count = {limit};"
    nest = _format_loop("y", "n", _format_loop("x", "w", cell))
    _add_kernel(d, "pack", sizes).body = join_lines(start, nest, "out[0] = h + size;", "out[1] = count;")


def _generate_searches(draft, sizes):
    """Rows that scan the same elements, and stop at different ones."""
    d = draft
    element = d.pick_one("in[x]", "in[x]", "in[2 * x + 1]", "(in[x] ^ in[y + x])")
    hit = d.pick_one(f"({element} & 7) == (key & 7)", f"{element} > key && (in[x + 1] & 1)")
    update = d.pick_one("", "sum += in[x + 3];", "if (in[x] & 2) out[1 + y] += x;", "sum = sum * 3 + key;")
    body = [f"if ({hit}) {{ sum += x; break; }}", d.add_hole(update, "")]
    d.random.shuffle(body)
    loop = format_block(f"for (; x < {d.pick_one('w', 'w * 3', 'w + y')}; x++)", *body)
    row = join_lines(
        "uint key = in[100 + y], sum = 0; int x = 0;",
        d.pick_one(loop, loop, format_block("if (key & 16)", loop)),
        "out[1 + y] += sum * 64 + x;",
    )
    kernel = _add_kernel(d, "search", sizes)
    kernel.body, kernel.sizes = join_lines("int y = get_global_id(0);", row), {"global_size": [_MAX_ROWS]}


def _generate_blocks(draft, sizes):
    """Stores in blocks of rows and columns, which overlap unless the width is a multiple of the step."""
    d, step, start = draft, draft.pick_one(2, 2, 4), draft.pick_one(0, 0, 1, 2)
    store = f"table[(y + dy) * w + x + dx] {d.pick_one('=', '=', '+=')} in[x + dx] + 3 * y + dy;"
    block = _format_loop("dy", 2, _format_loop("dx", d.pick_one(step, step, step + 1), store))
    kernel = _add_kernel(d, "blocks", sizes)
    add_buffer(d, kernel, "table", UINT, (_MAX_ROWS + 3) * _MAX_WIDTH, restrict=True)
    columns = format_block(f"for (int x = {start}; x < w; x += {step})", block)
    kernel.body = format_block("for (int y = 0; y < n; y += 2)", columns)


def generate_idioms(draft):
    d, launches = draft, draft.pick_one(1, 1, 2)
    sizes = [
        tuple(d.pick_one(0, 1, *[d.random.randint(2, limit)] * 6) for _ in range(launches))
        for limit in (_MAX_ROWS, _MAX_WIDTH)
    ]
    shapes = {_generate_nest: 5, _generate_wavefront: 2, _generate_pipeline: 3, _generate_merge: 2}
    shapes |= {
        _generate_stages: 5,
        _generate_chain: 3,
        _generate_histogram: 2,
        _generate_table: 2,
        _generate_blocks: 1,
        _generate_automaton: 2,
        _generate_packer: 2,
        _generate_searches: 2,
    }
    d.pick_weighted(shapes)(d, sizes)
    d.options["lanes"] = d.pick_one(None, None, None, 2, 3, 4)
    d.options["flattens_all"] = d.flip_coin(0.5)
