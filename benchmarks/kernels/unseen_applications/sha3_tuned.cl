// The same SHA3-256, with the state in registers. The next block is loaded while the rounds of the current one run.
#define RATE_WORDS 17
#ifndef ROUNDS_PER_STEP
#define ROUNDS_PER_STEP 1
#endif

__constant ulong round_constants[24] = {ROUND_CONSTANT_VALUES};
__constant int rotations[25] = {ROTATION_VALUES};

void apply_round(ulong *a, ulong round_constant) {
    ulong b[25], c[5];
#pragma unroll
    for (int x = 0; x < 5; x++)
        c[x] = a[x] ^ a[x + 5] ^ a[x + 10] ^ a[x + 15] ^ a[x + 20];
#pragma unroll
    for (int i = 0; i < 25; i++) {
        int x = i % 5, y = i / 5;
        ulong d = c[(x + 4) % 5] ^ rotate(c[(x + 1) % 5], 1UL);
        b[y + 5 * ((2 * x + 3 * y) % 5)] = rotate(a[i] ^ d, (ulong)rotations[i]);
    }
#pragma unroll
    for (int i = 0; i < 25; i++)
        a[i] = b[i] ^ (~b[(i + 1) % 5 + i / 5 * 5] & b[(i + 2) % 5 + i / 5 * 5]);
    a[0] ^= round_constant;
}

__kernel void hash_message(__global const ulong *restrict message, __global ulong *restrict digest, int size) {
    uint word_count = (uint)size / 8, block_count = word_count / RATE_WORDS + 1;
    ulong tail = 0x06;
    for (int i = size - 1; i >= (size & ~7); i--)
        tail = tail << 8 | ((__global const uchar *)message)[i];
    ulong state[25] = {0}, block[RATE_WORDS];
    uint word_index = 0, block_index = 0;
    uchar round = 0;
    for (uint step = 0; step < (block_count + 1) * (24 / ROUNDS_PER_STEP); step++) {
#pragma unroll
        for (int k = 0; k < ROUNDS_PER_STEP; k++) {
            if (round + k < RATE_WORDS) {
                uint index = word_index + round + k;
                ulong word = index < word_count ? message[index] : index == word_count ? tail : 0;
                if (round + k == RATE_WORDS - 1 && block_index == block_count - 1)
                    word ^= 0x80UL << 56;
#pragma unroll
                for (int i = 0; i < RATE_WORDS - 1; i++)
                    block[i] = block[i + 1];
                block[RATE_WORDS - 1] = word;
            }
            // With a zero round constant, the state stays zero while block 0 is loaded.
            apply_round(state, block_index ? round_constants[round + k] : 0);
        }
        bool is_last_round = round == 24 - ROUNDS_PER_STEP;
#pragma unroll
        for (int i = 0; i < RATE_WORDS; i++)
            state[i] ^= is_last_round ? block[i] : 0;
        round = is_last_round ? 0 : round + ROUNDS_PER_STEP;
        block_index += is_last_round;
        word_index += is_last_round ? RATE_WORDS : 0;
    }
    vstore4((ulong4)(state[0], state[1], state[2], state[3]), 0, digest);
}
