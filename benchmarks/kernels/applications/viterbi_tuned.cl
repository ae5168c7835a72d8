// viterbi.cl with all states in parallel, and one word of choices that the traceback reads ahead.
#define STATES 16
#define MAX_LENGTH 1024

int encode(int history) { return (popcount(history & 0x13) & 1) | (popcount(history & 0x1d) & 1) << 1; }

__kernel void decode(__global const uchar *restrict symbols, __global uchar *restrict bits, int length) {
    ushort costs[STATES], new_costs[STATES], choices[MAX_LENGTH];
    #pragma unroll
    for (int s = 0; s < STATES; s++) costs[s] = s ? 100 : 0;
    for (int t = 0; t < length; t++) {
        uchar symbol = symbols[t];
        ushort word = 0;
        #pragma unroll
        for (int s = 0; s < STATES; s++) {
            ushort low = costs[s / 2] + popcount(encode(s) ^ symbol);
            ushort high = costs[s / 2 + STATES / 2] + popcount(encode(s + STATES) ^ symbol);
            word |= (high < low) << s;
            new_costs[s] = high < low ? high : low;
        }
        choices[t] = word;
        #pragma unroll
        for (int s = 0; s < STATES; s++) costs[s] = new_costs[s];
    }
    uchar state = 0;
    for (int t = length - 1; t >= 0; t--) {
        bits[t] = state & 1;
        state = (state >> 1 & 7) | (choices[t] >> (state & 15) & 1) << 3;
    }
}
