// equalize.cl with 16 pixels per iteration. The pixel count must be a multiple of 16.
#define LANES 16

__kernel void equalize(__global const uchar16 *restrict in, __global uchar16 *restrict out, int width, int height) {
    int counts[256][LANES], count = width * height;
    uchar levels[256];
    for (int v = 0; v < 256; v++)
        #pragma unroll
        for (int k = 0; k < LANES; k++) counts[v][k] = 0;
    for (int i = 0; i < count / LANES; i++) {
        uchar16 pixels = in[i];
        #pragma unroll
        for (int k = 0; k < LANES; k++) counts[pixels[k]][k]++;
    }
    int total = 0;
    for (int v = 0; v < 256; v++) {
        #pragma unroll
        for (int k = 0; k < LANES; k++) total += counts[v][k];
        levels[v] = total * 255 / count;
    }
    for (int i = 0; i < count / LANES; i++) {
        uchar16 pixels = in[i];
        #pragma unroll
        for (int k = 0; k < LANES; k++) pixels[k] = levels[pixels[k]];
        out[i] = pixels;
    }
}
