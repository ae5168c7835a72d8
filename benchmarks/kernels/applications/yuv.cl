// Packed RGB to planar YUV 4:2:0. The width and the height are even.
__kernel void convert(__global const uchar *rgb, __global uchar *luma, __global uchar *blue, __global uchar *red,
                      int width, int height) {
    for (int y = 0; y < height; y += 2)
        for (int x = 0; x < width; x += 2) {
            int r_sum = 0, g_sum = 0, b_sum = 0;
            for (int dy = 0; dy < 2; dy++)
                for (int dx = 0; dx < 2; dx++) {
                    int i = (y + dy) * width + x + dx, r = rgb[3 * i], g = rgb[3 * i + 1], b = rgb[3 * i + 2];
                    luma[i] = (77 * r + 150 * g + 29 * b) >> 8;
                    r_sum += r, g_sum += g, b_sum += b;
                }
            int i = y / 2 * (width / 2) + x / 2;
            blue[i] = 128 + ((128 * b_sum - 43 * r_sum - 85 * g_sum) >> 10);
            red[i] = 128 + ((128 * r_sum - 107 * g_sum - 21 * b_sum) >> 10);
        }
}
