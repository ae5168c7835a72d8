// Radix-2 decimation-in-time FFT of Q15 frames. Each stage divides by 2.
#define N 256
#define LOG2_N 8

typedef struct { short re, im; } Complex;

__constant short cosines[N / 2] = {COSINE_VALUES};
__constant short sines[N / 2] = {SINE_VALUES};

int reverse_bits(int value) {
    int reversed = 0;
    for (int bit = 0; bit < LOG2_N; bit++) {
        reversed = (reversed << 1) | (value & 1);
        value >>= 1;
    }
    return reversed;
}

__kernel void transform_frames(__global const Complex *samples, __global Complex *spectra, int frame_count) {
    for (int frame = 0; frame < frame_count; frame++) {
        Complex x[N];
        for (int i = 0; i < N; i++)
            x[reverse_bits(i)] = samples[frame * N + i];
        for (int size = 2; size <= N; size *= 2) {
            int half_size = size / 2, step = N / size;
            for (int start = 0; start < N; start += size) {
                for (int k = 0; k < half_size; k++) {
                    int c = cosines[k * step], s = sines[k * step];
                    Complex a = x[start + k], b = x[start + k + half_size];
                    int re = (b.re * c + b.im * s) >> 15;
                    int im = (b.im * c - b.re * s) >> 15;
                    x[start + k].re = (a.re + re) >> 1;
                    x[start + k].im = (a.im + im) >> 1;
                    x[start + k + half_size].re = (a.re - re) >> 1;
                    x[start + k + half_size].im = (a.im - im) >> 1;
                }
            }
        }
        for (int i = 0; i < N; i++)
            spectra[frame * N + i] = x[i];
    }
}
