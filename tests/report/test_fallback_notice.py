"""A launch that runs the fallback says so, and names the precondition that failed."""

import numpy as np

import kern2hw
from kern2hw import cache
from kern2hw.cli import main
from kern2hw.register_map import ExpressionNode

SUM = """kernel void k(global int *a, global int *b, int n) {
    for (int i = 0; i < n; i++) b[0] += a[i];
}"""
PRODUCT = """kernel void k(global const short *a, global const short *b, global int *c, int n, int pitch) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) {
            int sum = 0;
            for (int k = 0; k < n; k++) sum += a[i * n + k] * b[k * n + j];
            c[i * pitch + j] = sum;
        }
}"""


def test_run_warns_only_if_the_fallback_runs(tmp_path, capsys):
    (path := tmp_path / "k.cl").write_text(SUM)
    command = ["run", str(path), "--on", "sim", "--memory", "onchip:4K", "n=16", "a=zeros:17"]
    assert not main([*command, "b=zeros:17"]) and "fallback" not in capsys.readouterr().err
    assert not main([*command, "b=@a"])
    assert capsys.readouterr().err == (
        "warning: 'k' ran its slow fallback, because this launch precondition failed: "
        "'a' and 'b' are distinct\n"
    )


def test_the_event_and_the_profile_name_the_precondition_of_a_tiled_nest(tmp_path):
    (path := tmp_path / "k.cl").write_text(PRODUCT)
    with kern2hw.compile(path, memory="sdram", area=8, profile=True).open("sim") as device:
        a, c = device.buffer(np.ones(16, np.int16)), device.empty(16, np.int32)
        assert device.queue().launch("k", a, a, c, 4, 3).failed_preconditions == ["pitch >= n"]
        profile = device.profile(clear=True)
        assert profile.bottleneck.cause == "fallback" and str(profile).endswith("failed: pitch >= n")
        assert device.queue().launch("k", a, a, c, 4, 4).failed_preconditions == []
        profile = device.profile()
        assert not profile.kernels["k"].failed_preconditions and profile.bottleneck.cause != "fallback"


def test_a_constant_wider_than_64_bits_is_cached_whole():
    node = ExpressionNode("const", 96, (), f"{2**96 - 3:x}", "")
    cache.store_entry("wide constant", node)
    assert cache.load_entry("wide constant", ExpressionNode).number == 2**96 - 3
