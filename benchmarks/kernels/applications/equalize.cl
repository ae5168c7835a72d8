// Histogram equalization of an 8-bit image.
__kernel void equalize(__global const uchar *in, __global uchar *out, int width, int height) {
    int counts[256] = {0};
    uchar levels[256];
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++) counts[in[y * width + x]]++;
    int total = 0;
    for (int v = 0; v < 256; v++) {
        total += counts[v];
        levels[v] = total * 255 / (width * height);
    }
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++) out[y * width + x] = levels[in[y * width + x]];
}
