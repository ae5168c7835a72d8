"""Delinearization, dependence vectors, their preconditions, and the scheduler's queries."""

import pytest
from support.loop_nests import list_loops, meets_preconditions, translate_body

from kern2hw.analysis.delinearization import LinearAccess, delinearize_accesses
from kern2hw.analysis.dependence import annotate_access_patterns, compute_dependence_distance
from kern2hw.analysis.dependence_vectors import find_dependences
from kern2hw.analysis.loop_nest import LoopNestAnalysis
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import walk_ops
from kern2hw.options import Options
from kern2hw.passes.context import Context
from kern2hw.passes.pipeline import prepare_kernel

FOR_I, FOR_J, FOR_K = (f"for (int {name} = 0; {name} < n; {name}++) " for name in "ijk")
IDS = "int x = get_global_id(0), y = get_global_id(1); "


def find_shape(body, *, assume=False):
    nest = LoopNestAnalysis(translate_body(body), assume=assume)
    functions = [nest.get_access_function(op) for op in nest.scopes if op.opcode in MEMORY]
    accesses = [LinearAccess(f.offset.polynomial, f.size, f.guarded_scope.affine.facts) for f in functions]
    shape = delinearize_accesses(accesses, assume=assume)
    return str(shape.strides), str(shape.subscripts), list(map(str, shape.preconditions))


@pytest.mark.parametrize(
    ("body", "strides", "subscripts"),
    [
        (FOR_I + FOR_J + FOR_K + "a[(i * n + j) * n + k] = 0;", "(4*n*n, 4*n, 4)", "((i, j, k),)"),
        (
            FOR_I + FOR_J + "a[i * (n + 1) + j + 1] = a[i * (n + 1) + j - n - 1];",
            "(4*n + 4, 4)",
            "((i - 1, j), (i, j + 1))",
        ),
        (FOR_I + FOR_J + "a[m + i * n + n - 1 - j] = 0;", "(4*n, 4)", "((i, -j + n - 1),)"),
        (FOR_I + "for (int j = 1; j < 8; j++) a[8 * i + j - 9] = 0;", "(32, 4)", "((i - 1, j - 1),)"),
        (FOR_I + FOR_J + "if (j > 0) a[i * n + j - 1] = 0;", "(4*n, 4)", "((i, j - 1),)"),
    ],
)
def test_loop_bounds_and_guards_prove_a_shape(body, strides, subscripts):
    assert find_shape(body) == (strides, subscripts, [])


def test_an_unrelated_pitch_needs_a_precondition():
    body = FOR_I + FOR_J + "a[i * m + j] = 0;"
    assert find_shape(body)[0] == "(4,)"
    assert find_shape(body, assume=True) == ("(4*m, 4)", "((i, j),)", ["m - n >= 0"])


def test_a_subscript_that_leaves_its_row_is_not_split():
    assert find_shape(FOR_I + FOR_J + "a[i * n + j - 1] = 0;", assume=True)[0] == "(4,)"


def find_flow_vectors(kernel, *, assume=True, loop=None):
    """Return the vectors from stores to loads, as strings of distances or directions."""
    result = find_dependences(LoopNestAnalysis(kernel, assume=assume), loop)
    return {
        " ".join(str(d.low) if d.low == d.high else d.direction for d in distances)
        for source, sink, distances in result.dependences
        if (source.opcode, sink.opcode) == (Opcode.STORE, Opcode.LOAD)
    }


@pytest.mark.parametrize("is_prepared", [False, True])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (FOR_I + FOR_J + FOR_K + "a[i * n + j] += b[i * n + k];", {"0 0 <"}),
        (
            FOR_I
            + FOR_J
            + "{ int c = (i + 1) * (n + 1) + j + 1; a[c] = a[c - 1] + a[c - n - 1] + a[c - n - 2]; }",
            {"0 1", "1 0", "1 1"},
        ),
        (FOR_I + "for (int j = 0; j < n - 1; j++) a[(i + 1) * n + j] = a[i * n + j + 1];", {"1 -1"}),
        (FOR_I + FOR_J + "a[i * n + j] = a[j * n + i];", {"< >"}),
        (FOR_I + "for (int j = i; j < n; j++) a[j] += 1;", {"< 0"}),
        (FOR_K + "for (int i = k + 1; i < n; i++) a[i] = a[k];", {"< <"}),
        ("for (int i = n; i > 0; i--) a[i] = a[i + 2];", {"2"}),
        ("for (int i = 0; i < n; i += s) a[i] += 1;", set()),
        (FOR_I + "a[b[i]] += 1;", {"<"}),
        (FOR_I + "{ int t[64]; t[m] = i; a[i] = t[s]; }", {"0"}),
        (IDS + "if (x < n) a[y * n + x] += 1;", set()),
        (IDS + "a[y * n + x] = a[(y - 1) * n + x];", {"1 0"}),
        ("a[get_global_id(0)] += get_local_id(0);", set()),
    ],
)
def test_flow_dependence_vectors(body, expected, is_prepared):
    kernel = translate_body(body)
    assert (
        find_flow_vectors(prepare_kernel(kernel, Context(Options())) if is_prepared else kernel) == expected
    )


def test_dependences_of_an_inner_loop_leave_out_the_outer_ones():
    kernel = translate_body(FOR_I + FOR_J + "a[i * n + j + 1] = a[i * n + j];")
    assert find_flow_vectors(kernel, assume=False, loop=list_loops(kernel)[1]) == {"0 1"}


@pytest.mark.parametrize(
    ("n", "m", "base_of_b", "expected"),
    [(100, 100, 256, True), (100, 99, 256, False), (100, 100, 128, False), (3, (1 << 31) - 1, 256, False)],
)
def test_preconditions_reject_short_rows_aliasing_and_overflow(n, m, base_of_b, expected):
    nest = LoopNestAnalysis(translate_body(FOR_I + FOR_J + "a[i * m + j] = b[j];"), assume=True)
    dependences, preconditions = find_dependences(nest)
    leaves = {("argument", 2): n, ("argument", 3): m, ("base", 0): 128, ("base", 1): base_of_b}
    assert (dependences, meets_preconditions(preconditions, leaves)) == ([], expected)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (FOR_I + FOR_J + "a[i * n + j] += 1;", [1, None]),  # i * n may overflow
        (FOR_I + FOR_J + "a[(long)i * n + j] += 1;", [None, None]),
        ("if (n < 1000) " + FOR_I + FOR_J + "a[i * n + j] += 1;", [None, None]),
        ("uchar i = 250; while (i--) a[i] ^= 7;", [None]),
        ("for (uchar i = 0; b[0] > i; i++) a[i] ^= 7;", [1]),  # the counter may wrap around
        (FOR_I + "a[i + n] = a[i];", [None]),
        (FOR_I + "a[i + m] = a[i];", [1]),
        (FOR_I + "a[i + 5] = a[i];", [5]),
        (FOR_I + "if (i < 5) a[i + 5] = a[i];", [None]),
        (FOR_I + "a[3 * i] = a[3 * i - 4];", [None]),
        (FOR_I + "a[i << 29] += 1;", [5]),  # the same element comes again after 8 iterations
        (FOR_K + "for (int i = k + 1; i < n; i++) a[i] = a[k];", [1, None]),
    ],
)
def test_scheduler_distances_need_no_precondition(body, expected):
    kernel = annotate_access_patterns(prepare_kernel(translate_body(body), Context(Options())))
    accesses = {
        op.opcode: op for op in walk_ops(kernel.body) if op.opcode in MEMORY and op.target.name == "a"
    }
    store, load = accesses[Opcode.STORE], accesses[Opcode.LOAD]
    assert [compute_dependence_distance(store, load, loop.info) for loop in list_loops(kernel)] == expected
