// SHA3-256 of one message.
#define RATE 136

__constant ulong round_constants[24] = {ROUND_CONSTANT_VALUES};
__constant int rotations[25] = {ROTATION_VALUES};

void permute_state(ulong *a) {
    for (int round = 0; round < 24; round++) {
        ulong b[25], c[5];
        for (int x = 0; x < 5; x++)
            c[x] = a[x] ^ a[x + 5] ^ a[x + 10] ^ a[x + 15] ^ a[x + 20];
        for (int x = 0; x < 5; x++) {
            ulong d = c[(x + 4) % 5] ^ rotate(c[(x + 1) % 5], 1UL);
            for (int y = 0; y < 5; y++)
                a[x + 5 * y] ^= d;
        }
        for (int x = 0; x < 5; x++)
            for (int y = 0; y < 5; y++)
                b[y + 5 * ((2 * x + 3 * y) % 5)] = rotate(a[x + 5 * y], (ulong)rotations[x + 5 * y]);
        for (int y = 0; y < 5; y++)
            for (int x = 0; x < 5; x++)
                a[x + 5 * y] = b[x + 5 * y] ^ (~b[(x + 1) % 5 + 5 * y] & b[(x + 2) % 5 + 5 * y]);
        a[0] ^= round_constants[round];
    }
}

__kernel void hash_message(__global const uchar *message, __global uchar *digest, int size) {
    ulong state[25] = {0};
    int offset = 0;
    for (int i = 0; i < size; i++) {
        state[offset / 8] ^= (ulong)message[i] << (8 * (offset % 8));
        if (++offset == RATE) {
            permute_state(state);
            offset = 0;
        }
    }
    state[offset / 8] ^= 0x06UL << (8 * (offset % 8));
    state[RATE / 8 - 1] ^= 0x80UL << 56;
    permute_state(state);
    for (int i = 0; i < 32; i++)
        digest[i] = state[i / 8] >> (8 * (i % 8));
}
