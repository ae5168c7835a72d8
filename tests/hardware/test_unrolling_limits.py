"""The search does not plan unrollings that cannot pay and would take minutes to schedule."""

from kern2hw.compiler.planner import Planner
from kern2hw.compiler.search.unrolling import UnrollingCandidates


def test_many_accesses_to_an_array_in_ram_are_not_unrolled(build):
    def count_candidates(length):
        design = build(f"""kernel void k(global int *p) {{
            int a[256], id = get_global_id(0), hash = 0;
            a[p[id] & 255] = id;
            for (int i = 0; i < {length}; i++) hash = hash * 5 + a[i];
            p[id] = hash;
        }}""").design
        planner = Planner(design.module, design.options, design.board.part, design.memory)
        kernel = planner.get_prepared_kernel(design.module.kernels[0])
        return len(UnrollingCandidates(kernel, design.options, 4096).list_candidates())

    assert count_candidates(250) == 0 < count_candidates(40)
