// Greyscale dilation by a square, clipped at the borders.
__kernel void dilate(__global const uchar *in, __global uchar *out, int width, int height, int radius) {
    int x = get_global_id(0), y = get_global_id(1);
    uchar largest = 0;
    for (int dy = -radius; dy <= radius; dy++)
        for (int dx = -radius; dx <= radius; dx++) {
            int row = y + dy, column = x + dx;
            if (row >= 0 && row < height && column >= 0 && column < width)
                largest = max(largest, in[row * width + column]);
        }
    out[y * width + x] = largest;
}
