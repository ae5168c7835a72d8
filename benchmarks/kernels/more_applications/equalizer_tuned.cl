// equalizer.cl with saturation off the recurrence: a1 multiplies the unsaturated output, and a precomputed
// product replaces the result after an overflow.
#define SECTION_COUNT 4

__kernel void equalize(__global const short *restrict input, __global const short *restrict coefficients,
                       __global short *restrict output, int sample_count) {
    short c[SECTION_COUNT][5], x1[SECTION_COUNT] = {0}, x2[SECTION_COUNT] = {0}, y2[SECTION_COUNT] = {0};
    int sums[SECTION_COUNT] = {0};
    #pragma unroll
    for (int k = 0; k < 5 * SECTION_COUNT; k++)
        c[k / 5][k % 5] = coefficients[k];
    for (int n = 0; n < sample_count; n++) {
        short x = input[n];
        #pragma unroll
        for (int s = 0; s < SECTION_COUNT; s++) {
            int previous = sums[s] >> 14, top_bits = sums[s] >> 29 & 7;
            bool in_range = top_bits == 0 || top_bits == 7;
            int saturated_product = previous < 0 ? c[s][3] * -32768 : c[s][3] * 32768 - c[s][3];
            int feedback = in_range ? c[s][3] * (short)previous : saturated_product;
            sums[s] = c[s][0] * x + c[s][1] * x1[s] + c[s][2] * x2[s] - c[s][4] * y2[s] - feedback;
            x2[s] = x1[s];
            x1[s] = x;
            y2[s] = in_range ? previous : previous < 0 ? -32768 : 32767;
            x = clamp(sums[s] >> 14, -32768, 32767);
        }
        output[n] = x;
    }
}
