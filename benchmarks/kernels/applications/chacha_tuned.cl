// chacha.cl with whole-block accesses, and half of the rounds in each iteration.
#define MIX(a, b, c, d) \
    a += b, d = rotate(d ^ a, 16u), c += d, b = rotate(b ^ c, 12u), \
    a += b, d = rotate(d ^ a, 8u), c += d, b = rotate(b ^ c, 7u)

__kernel void encrypt(__global const uint16 *restrict plain, __global const uint16 *restrict initial,
                      __global uint16 *restrict cipher) {
    int block = get_global_id(0);
    uint16 state = *initial;
    state.sc += block;
    uint4 a = state.s0123, b = state.s4567, c = state.s89ab, d = state.scdef;
    #pragma unroll 5
    for (int round = 0; round < 10; round++) {
        MIX(a, b, c, d);
        b = b.yzwx, c = c.zwxy, d = d.wxyz;
        MIX(a, b, c, d);
        b = b.wxyz, c = c.zwxy, d = d.yzwx;
    }
    cipher[block] = plain[block] ^ ((uint16)(a, b, c, d) + state);
}
