// The same LZ77, one byte per iteration: the window is a shift register, and a bit mask holds the distances that still match.
#define WINDOW 32
#define MAX_LENGTH 15

__kernel void compress_text(__global const uchar *restrict text, __global uchar *restrict tokens,
                            __global int *restrict output_size, int size) {
    uchar window[WINDOW];
    uint valid = 0, candidates = ~0u;
    uchar length = 0;
    int token_count = 0;
    for (int i = 0; i < size; i++) {
        uchar symbol = text[i];
        uint equal = 0;
#pragma unroll
        for (int tap = WINDOW - 1; tap >= 0; tap--) {
            equal |= (uint)(window[tap] == symbol) << tap;
            window[tap] = tap ? window[tap - 1] : symbol;
        }
        uint matches = candidates & (i < size - 1 ? equal & valid : 0);
        valid = valid << 1 | 1;
        if (matches != 0 && length != MAX_LENGTH) {
            candidates = matches;
            length = (length + 1) & 15;
        } else {
            uchar distance = length ? 32 - clz(candidates & -candidates) : 0;
            vstore3((uchar3)(distance, length, symbol), token_count++, tokens);
            candidates = ~0u;
            length = 0;
        }
    }
    *output_size = 3 * token_count;
}
