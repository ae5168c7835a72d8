// ChaCha20: each work-item encrypts one 64-byte block. `initial` is the state for block 0.
void mix_quarter(uint *x, int a, int b, int c, int d) {
    x[a] += x[b]; x[d] = rotate(x[d] ^ x[a], 16u);
    x[c] += x[d]; x[b] = rotate(x[b] ^ x[c], 12u);
    x[a] += x[b]; x[d] = rotate(x[d] ^ x[a], 8u);
    x[c] += x[d]; x[b] = rotate(x[b] ^ x[c], 7u);
}

__kernel void encrypt(__global const uint *plain, __global const uint *initial, __global uint *cipher) {
    int block = get_global_id(0);
    uint state[16], x[16];
    for (int i = 0; i < 16; i++) state[i] = initial[i];
    state[12] += block;
    for (int i = 0; i < 16; i++) x[i] = state[i];
    for (int round = 0; round < 20; round += 2) {
        for (int i = 0; i < 4; i++) mix_quarter(x, i, 4 + i, 8 + i, 12 + i);
        for (int i = 0; i < 4; i++) mix_quarter(x, i, 4 + (i + 1) % 4, 8 + (i + 2) % 4, 12 + (i + 3) % 4);
    }
    for (int i = 0; i < 16; i++) cipher[16 * block + i] = plain[16 * block + i] ^ (x[i] + state[i]);
}
