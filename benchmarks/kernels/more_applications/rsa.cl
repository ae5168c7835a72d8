// The RSA public-key operation, signature ^ 65537 mod modulus, on 256-bit little-endian integers.
#define WORD_COUNT 8

// Montgomery multiplication: result = a * b / 2^256 mod modulus. `inverse` is -1 / modulus mod 2^32.
void multiply_montgomery(uint *result, const uint *a, const uint *b, __global const uint *modulus, uint inverse) {
    uint t[WORD_COUNT + 2] = {0};
    for (int i = 0; i < WORD_COUNT; i++) {
        ulong carry = 0;
        for (int j = 0; j < WORD_COUNT; j++) {
            carry += (ulong)a[j] * b[i] + t[j];
            t[j] = carry;
            carry >>= 32;
        }
        carry += t[WORD_COUNT];
        t[WORD_COUNT] = carry;
        t[WORD_COUNT + 1] = carry >> 32;

        uint m = t[0] * inverse;
        carry = ((ulong)m * modulus[0] + t[0]) >> 32;
        for (int j = 1; j < WORD_COUNT; j++) {
            carry += (ulong)m * modulus[j] + t[j];
            t[j - 1] = carry;
            carry >>= 32;
        }
        carry += t[WORD_COUNT];
        t[WORD_COUNT - 1] = carry;
        t[WORD_COUNT] = t[WORD_COUNT + 1] + (carry >> 32);
    }

    uint difference[WORD_COUNT], borrow = 0;
    for (int j = 0; j < WORD_COUNT; j++) {
        ulong word = (ulong)t[j] - modulus[j] - borrow;
        difference[j] = word;
        borrow = word >> 63;
    }
    for (int j = 0; j < WORD_COUNT; j++)
        result[j] = t[WORD_COUNT] >= borrow ? difference[j] : t[j];
}

// `r_squared` is 2^512 mod modulus.
__kernel void recover_messages(__global const uint *signatures, __global const uint *modulus,
                               __global const uint *r_squared, __global uint *messages, uint inverse) {
    int index = get_global_id(0);
    uint base[WORD_COUNT], power[WORD_COUNT];
    for (int j = 0; j < WORD_COUNT; j++) {
        base[j] = signatures[index * WORD_COUNT + j];
        power[j] = r_squared[j];
    }
    multiply_montgomery(power, power, base, modulus, inverse);
    for (int step = 0; step < 16; step++)
        multiply_montgomery(power, power, power, modulus, inverse);
    multiply_montgomery(power, power, base, modulus, inverse);
    for (int j = 0; j < WORD_COUNT; j++)
        messages[index * WORD_COUNT + j] = power[j];
}
