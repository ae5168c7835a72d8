import json

import pytest

from kern2hw.errors import CompileError
from kern2hw.frontend import Source, preprocess_files, preprocess_text, translate_source
from kern2hw.ir.opcodes import CHANNEL, Opcode
from kern2hw.ir.printer import format_body
from kern2hw.options import Options

KERNEL = (
    "#define TWICE(x) \\\n  (2 * (x))\n// caf\u00e9\nkernel void k(global int *p) {\n\t*p = TWICE(p[1]);\n}\n"
)


def format_tokens(source):
    return " ".join(token.text for token in source.tokens)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#define f 9\n1.0f f", "1.0f 9"),
        ("#define N -1\n-N", "- - 1"),
        ("#if -7%2==-1 && (1?2:0?3:4)==2 && -1 > 0u && !(0 && 1/0) && 'a' == 97\nyes\n#endif", "yes"),
        ("a // b \\\nc\nd", "a d"),
        ("in\\\nt x /* \n */ y", "int x y"),
        ("#define U(n) _Pragma(#n)\n#define N 2\nU(unroll N) x", "#pragma unroll 2 #end x"),
        ("#define unroll 3\n#pragma unroll unroll", "#pragma unroll 3 #end"),
        ("#define x x + y\n#define y x\nx", "x + x"),
        ("#define f(a) a*g\n#define g(a) f(a)\nf(2)(9)", "2 * 9 * g"),
        (
            "#define C(a, b) a ## b\n#define N 4\n#define D(a, b) C(a, b)\nC(v, N) D(v, N) C(, z) C(,)",
            "vN v4 z",
        ),
        ('#define S(x) #x\nS( a  +  "b\\n" )', '"a + \\"b\\\\n\\""'),
        ("#define P(f, ...) p(f, ## __VA_ARGS__)\nP(a) P(a, b, c)", "p ( a ) p ( a , b , c )"),
        ("#define F(x) <x>\nF F\n(\n#ifdef F\n1\n#else\n2\n#endif\n)", "F < 1 >"),
        (
            "#if 0\ndon't\n#bogus\n#if 1/0\n#endif\n#elif defined X || defined(NAN)\nb\n#else\nc\n#endif",
            "b",
        ),
        ("#if INTELFPGA_CL >= 170\n__LINE__ __FILE__\n#endif", '2 "k.cl"'),
    ],
)
def test_expansion(text, expected):
    assert format_tokens(preprocess_text(text, "k.cl", Options())) == expected


def test_defines():
    options = Options(defines={"A": 3, "B": None, "C(x)": "x+1", "D": True, "E": ""})
    assert format_tokens(preprocess_text("A B C(2) D E", "k.cl", options)) == "3 1 2 + 1 1"


@pytest.mark.parametrize(
    "data",
    [
        KERNEL.encode("utf-8-sig"),
        KERNEL.replace("\n", "\r\n").encode(),
        KERNEL.replace("\n", " \r").encode(),
        KERNEL.encode("latin-1"),
        KERNEL.rstrip().encode(),
    ],
)
def test_encodings_and_line_endings(tmp_path, data):
    def lower_file(contents):
        path = tmp_path / "my kernel.cl"
        path.write_bytes(contents)
        body = translate_source(preprocess_files([path], Options()), Options()).kernels[0].body
        return format_body(body), [op.location for op in body]

    assert lower_file(data) == lower_file(KERNEL.encode())


def test_several_files_share_an_unguarded_header(tmp_path):
    (tmp_path / "inc").mkdir()
    (tmp_path / "inc/pair.h").write_text("typedef struct { int a, b; } pair;\nchannel pair link;")
    for name, call in (("a", "write_channel_intel(link, *p)"), ("b", "*p = read_channel_intel(link)")):
        helper = f"static void step(global pair *p) {{ {call}; }}"
        kernel = f"kernel void {name}(global pair *p) {{ step(p); }}"
        (tmp_path / f"{name}.cl").write_text(f'#include "pair.h"\n{helper}\n{kernel}')
    options = Options(include_dirs=(str(tmp_path / "inc"),))
    module = translate_source(preprocess_files([tmp_path / "a.cl", tmp_path / "b.cl"], options), options)
    calls = [op.opcode for kernel in module.kernels for op in kernel.body if op.opcode in CHANNEL]
    assert (calls, len(module.channels)) == ([Opcode.CHANNEL_WRITE, Opcode.CHANNEL_READ], 1)


def test_serialized_source_preserves_locations():
    source = preprocess_text(
        "#warning old\n#define BAD y\nkernel void k() {\n  int x = BAD;\n}", "k.cl", Options()
    )
    restored = Source.from_json(json.loads(json.dumps(source.to_json())))
    assert restored.warnings == source.warnings != ()
    with pytest.raises(CompileError) as caught:
        translate_source(restored, Options())
    assert str(caught.value) == "k.cl:4:11: error: 'y' is not declared\n  int x = BAD;\n          ^"


def test_unreadable_files(tmp_path):
    with pytest.raises(CompileError, match=r"cannot read .*missing\.cl: No such file"):
        preprocess_files([tmp_path / "missing.cl"], Options())
    (tmp_path / "wide.cl").write_text(KERNEL, encoding="utf-16")
    with pytest.raises(CompileError, match="is not UTF-8 text"):
        preprocess_files([tmp_path / "wide.cl"], Options())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#line 40\n__LINE__\n\n__LINE__ __FILE__", '40 42 "k.cl"'),
        ('#line 7 "a\\\\b.cl"\n__FILE__\n#line 010\n__LINE__ __FILE__', '"a\\\\b.cl" 10 "a\\\\b.cl"'),
        ('#define AT 90 "m.cl"\n#define HERE __LINE__\n#line AT\nHERE __FILE__', '90 "m.cl"'),
        ('# 12 "marker.h" 1 3\n__LINE__ __FILE__', '12 "marker.h"'),
        ("#if 0\n#line 99\n#endif\n__LINE__", "4"),
        (
            "#line 5\n#include <ihc_apint.h>\n#if __LINE__ == 6\n__LINE__\n#endif",
            "#pragma exact_width_integers #end 7",
        ),
        ('#define X 1\n#pragma push_macro("X")\n#undef X\nX\n#pragma pop_macro("X")\nX', "X 1"),
        ('#pragma push_macro("X")\n#define X 1\nX\n#pragma pop_macro("X")\nX', "1 X"),
    ],
)
def test_line_directives_and_macro_stacks(text, expected):
    assert format_tokens(preprocess_text(text, "k.cl", Options())) == expected


def test_line_directive_applies_to_diagnostics_of_its_own_file(tmp_path):
    (tmp_path / "a.h").write_text('#line 300 "template.in"\n\n#warning inside\n')
    (tmp_path / "k.cl").write_text('#include "a.h"\n#warning outside\n#line 70 "gen.cl"\nint x = ;')
    source = preprocess_files([tmp_path / "k.cl"], Options())
    assert [str(w.location) for w in source.warnings] == ["template.in:301", f"{tmp_path / 'k.cl'}:2"]
    with pytest.raises(CompileError, match=r"^gen\.cl:70:9: error: .*\nint x = ;"):
        translate_source(source, Options())


@pytest.mark.parametrize("operands", ["", "x", "0x10", "-1", "5 name"])
def test_malformed_line_directive(operands):
    with pytest.raises(CompileError, match="after #line"):
        preprocess_text(f"#line {operands}", "k.cl", Options())
