"""Recurrence lookahead keeps the size of a loop body linear in that of its input."""

from support.pass_examples import parse_and_verify

from kern2hw.ir.ops import walk_ops
from kern2hw.passes.scalar.recurrence_lookahead import apply_recurrence_lookahead


def build_register_histogram(bin_count, lanes):
    """Return a loop in which each lane increments one of `bin_count` phis, selected by a multiplexer."""
    bins = [f"%b{k}" for k in range(bin_count)]
    phis = ", ".join(f"{name}:32 = 0" for name in bins)
    body = []
    for lane in range(lanes):
        body.append(f"%x{lane}:32 = load @a[{4 * lane}]")
        selected = "%y"
        for k, name in enumerate(bins):
            body.append(f"%c{lane}_{k}:1 = eq %x{lane}, {k}")
            body.append(f"%m{lane}_{k}:32 = select %c{lane}_{k}, {name}, {selected}")
            selected = f"%m{lane}_{k}"
        body.append(f"%s{lane}:32 = add {selected}, %y")
        body += [f"%b{lane}_{k}:32 = select %c{lane}_{k}, %s{lane}, {name}" for k, name in enumerate(bins)]
        bins = [f"%b{lane}_{k}" for k in range(bin_count)]
    lines = [
        "kernel k(@a, %y:32) checked",
        f"  %l = loop ({phis}) count 4 {{lanes={lanes}}}",
        *(f"    {line}" for line in body),
        f"  end next ({', '.join(bins)}) yield ({bins[0]})",
        "  %r:32 = result %l {0}",
        "  store @a[0], %r",
    ]
    return parse_and_verify("\n".join(lines))


def count_ops(kernel):
    return sum(1 for _ in walk_ops(kernel.body))


def test_coupled_recurrences_do_not_each_copy_the_loop_body():
    kernel = build_register_histogram(bin_count=12, lanes=4)
    assert count_ops(apply_recurrence_lookahead(kernel)) <= count_ops(kernel)
