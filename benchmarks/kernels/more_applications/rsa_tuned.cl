// rsa.cl with 64-bit digits and full-width integers. One pipeline interleaves a batch of signatures.
// `signature_count` is a multiple of BATCH_SIZE.
#include "ihc_apint.h"
#define BATCH_SIZE 32
#define DIGIT_COUNT 4
#define STEP_COUNT 18

uint256_t join_digits(ulong4 digits) {
    return (uint256_t)digits.w << 192 | (uint256_t)digits.z << 128 | (uint256_t)digits.y << 64 | digits.x;
}

ulong4 split_digits(uint256_t value) {
    return (ulong4)((ulong)value, (ulong)(value >> 64), (ulong)(value >> 128), (ulong)(value >> 192));
}

__kernel void recover_messages(__global const ulong *restrict signatures, __global const ulong4 *restrict modulus,
                               __global const ulong4 *restrict r_squared, __global ulong4 *restrict messages,
                               uint inverse, int signature_count) {
    uint256_t n = join_digits(*modulus), initial_power = join_digits(*r_squared);
    // One Newton step extends `inverse` to 64 bits.
    uint residue = ((ulong)n * inverse + 1) >> 32;
    ulong wide_inverse = upsample(residue * inverse, inverse);

    uint256_t powers[BATCH_SIZE];
    uint257_t sums[BATCH_SIZE];
    for (int first = 0; first < signature_count; first += BATCH_SIZE) {
        #pragma ivdep safelen(BATCH_SIZE)
        for (uint i = 0; i < STEP_COUNT * DIGIT_COUNT * BATCH_SIZE; i++) {
            uint slot = i % BATCH_SIZE, digit = i / BATCH_SIZE % DIGIT_COUNT, step = i / BATCH_SIZE / DIGIT_COUNT;
            ulong base_digit = signatures[(first + slot) * DIGIT_COUNT + digit];
            uint256_t a = step ? powers[slot] : initial_power;
            ulong b = step == 0 || step == STEP_COUNT - 1 ? base_digit : (ulong)(a >> 64 * digit);
            uint321_t sum = (uint321_t)a * b + (digit ? sums[slot] : (uint257_t)0);
            ulong m = (ulong)sum * wide_inverse;
            uint257_t t = (sum + (uint321_t)n * m) >> 64;
            sums[slot] = t;
            uint258_t difference = (uint258_t)t - n;
            uint256_t reduced = difference >> 257 ? (uint256_t)t : (uint256_t)difference;
            if (digit == DIGIT_COUNT - 1) {
                powers[slot] = reduced;
                if (step == STEP_COUNT - 1)
                    messages[first + slot] = split_digits(reduced);
            }
        }
    }
}
