// A complex matrix product, with real and imaginary parts interleaved.
__kernel void beamform(__global const short *weights, __global const short *samples, __global short *beams,
                       int antennas, int length) {
    int t = get_global_id(0), beam = get_global_id(1);
    int real = 0, imaginary = 0;
    for (int a = 0; a < antennas; a++) {
        int wr = weights[2 * (beam * antennas + a)], wi = weights[2 * (beam * antennas + a) + 1];
        int sr = samples[2 * (a * length + t)], si = samples[2 * (a * length + t) + 1];
        real += wr * sr - wi * si;
        imaginary += wr * si + wi * sr;
    }
    beams[2 * (beam * length + t)] = real >> 12;
    beams[2 * (beam * length + t) + 1] = imaginary >> 12;
}
