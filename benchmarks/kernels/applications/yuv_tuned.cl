// yuv.cl with 8 x 2 pixels per iteration. The width must be a multiple of 8.
__kernel void convert(__global const uchar8 *restrict rgb, __global uchar8 *restrict luma,
                      __global uchar4 *restrict blue, __global uchar4 *restrict red, int width, int height) {
    int stride = width / 8;
    for (int y = 0; y < height / 2; y++)
        #pragma unroll 1
        for (int x = 0; x < stride; x++) {
            int4 r_sum = 0, g_sum = 0, b_sum = 0;
            #pragma unroll
            for (int dy = 0; dy < 2; dy++) {
                int i = (2 * y + dy) * stride + x;
                int8 p = convert_int8(rgb[3 * i]), q = convert_int8(rgb[3 * i + 1]), s = convert_int8(rgb[3 * i + 2]);
                int8 r = (int8)(p.s036, q.s147, s.s25), g = (int8)(p.s147, q.s25, s.s036);
                int8 b = (int8)(p.s25, q.s036, s.s147);
                luma[i] = convert_uchar8((77 * r + 150 * g + 29 * b) >> 8);
                r_sum += r.even + r.odd, g_sum += g.even + g.odd, b_sum += b.even + b.odd;
            }
            blue[y * stride + x] = convert_uchar4(128 + ((128 * b_sum - 43 * r_sum - 85 * g_sum) >> 10));
            red[y * stride + x] = convert_uchar4(128 + ((128 * r_sum - 107 * g_sum - 21 * b_sum) >> 10));
        }
}
