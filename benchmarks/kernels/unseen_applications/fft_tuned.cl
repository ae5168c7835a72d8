// The same FFT as a multi-path delay commutator pipeline: 16 samples per iteration, all 8 stages at once.
// An element's index has 4 lane bits and 4 time bits. Commutator `stage` exchanges one of each.
#define LANES 16
#define TOTAL_DELAY 38

__constant short cosines[128] = {COSINE_VALUES};
__constant short sines[128] = {SINE_VALUES};
__constant int lane_bits[9] = {0, 1, 2, 3, 0, 0, 0, 0, 0};
__constant int delays[9] = {1, 2, 4, 8, 8, 4, 2, 1, 8};

int reverse_nibble(int value) {
    return (value & 1) << 3 | (value & 2) << 1 | (value & 4) >> 1 | (value & 8) >> 3;
}

// Lets constant factors of opposite signs share a multiplier.
int multiply_by_constant(short value, short factor) {
    if (factor == 32767)
        return (value << 15) - value;
    return factor < 0 ? -(value * -factor) : value * factor;
}

__kernel void transform_frames(__global const uint16 *restrict samples, __global uint16 *restrict spectra, int frame_count) {
    uint upper_delay[9][LANES / 2][8], lower_delay[9][LANES / 2][8];
    if (frame_count <= 0)
        return;
    for (int step = 0; step < frame_count * 16 + TOTAL_DELAY; step++) {
        // While the pipeline drains, frame 0 is loaded again, which avoids a 512-bit multiplexer.
        uint16 row = samples[(step < frame_count * 16 ? step & ~15 : 0) | reverse_nibble(step)];
        int time = step;
#pragma unroll
        for (int stage = 0; stage < 9; stage++) {
            int delay = delays[stage], lane_mask = 1 << lane_bits[stage];
            bool swap = time & delay;
            time -= delay;
#pragma unroll
            for (int pair = 0; pair < LANES / 2; pair++) {
                int lane = (pair & (lane_mask - 1)) | (pair & -lane_mask) << 1;
                uint upper = row[lane], lower = lower_delay[stage][pair][delay - 1];
                uint a = upper_delay[stage][pair][delay - 1], b = swap ? upper : lower;
#pragma unroll
                for (int tap = 7; tap > 0; tap--) {
                    upper_delay[stage][pair][tap] = upper_delay[stage][pair][tap - 1];
                    lower_delay[stage][pair][tap] = lower_delay[stage][pair][tap - 1];
                }
                upper_delay[stage][pair][0] = swap ? lower : upper;
                lower_delay[stage][pair][0] = row[lane | lane_mask];
                if (stage < 8) {
                    int index = stage < 4 ? lane : lane | (time >> 3 & 1) | (time & 4) << 2 | (time & 2) << 4 | (time & 1) << 6;
                    int twiddle = (index << (7 - stage)) & 127;
                    short c = cosines[twiddle], s = sines[twiddle];
                    short a_re = a, a_im = a >> 16, b_re = b, b_im = b >> 16;
                    int re, im;
                    if (stage < 4) {
                        re = (multiply_by_constant(b_re, c) + multiply_by_constant(b_im, s)) >> 15;
                        im = (multiply_by_constant(b_im, c) - multiply_by_constant(b_re, s)) >> 15;
                    } else {
                        re = (b_re * c + b_im * s) >> 15;
                        im = (b_im * c - b_re * s) >> 15;
                    }
                    a = upsample((ushort)((a_im + im) >> 1), (ushort)((a_re + re) >> 1));
                    b = upsample((ushort)((a_im - im) >> 1), (ushort)((a_re - re) >> 1));
                }
                row[lane] = a;
                row[lane | lane_mask] = b;
            }
        }
        if (time >= 0)
            spectra[(time & ~5) | (time & 1) << 2 | (time & 4) >> 2] = row;
    }
}
