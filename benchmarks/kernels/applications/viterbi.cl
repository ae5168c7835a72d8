// A hard-decision Viterbi decoder for a rate-1/2 code with 16 states. Each symbol holds two bits.
#define STATES 16
#define MAX_LENGTH 1024

int encode(int history) { return (popcount(history & 0x13) & 1) | (popcount(history & 0x1d) & 1) << 1; }

__kernel void decode(__global const uchar *symbols, __global uchar *bits, int length) {
    ushort costs[STATES], new_costs[STATES];
    uchar choices[MAX_LENGTH][STATES];
    for (int s = 0; s < STATES; s++) costs[s] = s ? 100 : 0;
    for (int t = 0; t < length; t++) {
        for (int s = 0; s < STATES; s++) {
            ushort low = costs[s / 2] + popcount(encode(s) ^ symbols[t]);
            ushort high = costs[s / 2 + STATES / 2] + popcount(encode(s + STATES) ^ symbols[t]);
            choices[t][s] = high < low;
            new_costs[s] = high < low ? high : low;
        }
        for (int s = 0; s < STATES; s++) costs[s] = new_costs[s];
    }
    int state = 0;
    for (int t = length - 1; t >= 0; t--) {
        bits[t] = state & 1;
        state = state / 2 + choices[t][state] * (STATES / 2);
    }
}
