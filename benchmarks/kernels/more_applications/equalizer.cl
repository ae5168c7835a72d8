// An audio equalizer: a cascade of direct form I biquads with Q14 coefficients b0, b1, b2, a1, a2.
#define SECTION_COUNT 4

__kernel void equalize(__global const short *input, __global const short *coefficients, __global short *output,
                       int sample_count) {
    short x1[SECTION_COUNT] = {0}, x2[SECTION_COUNT] = {0}, y1[SECTION_COUNT] = {0}, y2[SECTION_COUNT] = {0};
    for (int n = 0; n < sample_count; n++) {
        short x = input[n];
        for (int s = 0; s < SECTION_COUNT; s++) {
            __global const short *c = coefficients + 5 * s;
            int sum = c[0] * x + c[1] * x1[s] + c[2] * x2[s] - c[3] * y1[s] - c[4] * y2[s];
            short y = clamp(sum >> 14, -32768, 32767);
            x2[s] = x1[s];
            x1[s] = x;
            y2[s] = y1[s];
            y1[s] = y;
            x = y;
        }
        output[n] = x;
    }
}
