// The same resize, as separable passes over strips of 32 columns.
// Requires target sizes >= source sizes, and widths that are multiples of 32 and below 4,096.
#define LANES 32

typedef uchar Chunk __attribute__((ext_vector_type(LANES)));

__kernel void resize_image(__global const Chunk *restrict source, __global Chunk *restrict target,
                           int source_width, int source_height, int target_width, int target_height) {
    int x_step = ((uint)source_width << 16) / (ushort)target_width & 0x1FFFF;
    int y_step = ((uint)source_height << 16) / (ushort)target_height & 0x1FFFF;
    uchar source_pitch = source_width / LANES, target_pitch = target_width / LANES;
    ushort top[LANES], bottom[LANES];
    short y = -1, previous_y0 = -2;
    uchar strip = 0;
    int strip_x = 0, source_y = -y_step;
    int step_count = target_pitch * (short)(target_height + 1);
    for (int step = 0; step < step_count; step++) {
        short y0 = source_y >> 16, y1 = min(y0 + 1, source_height - 1);
        uchar y_weight = source_y >> 8, chunk_index = strip_x >> 21;
        bool advance = y < 0 || y0 != previous_y0;
        int strip_fraction = strip_x & 0xFFFF, offset = strip_x >> 16 & 31;
        int last_offset = source_width - 1 - (strip_x >> 16);
        uchar edge_offset = min(last_offset, LANES);
        bool crosses_chunk = offset + ((strip_fraction + (LANES - 1) * x_step) >> 16) + 1 >= LANES;
        Chunk low = 0, high = 0, pixels;
        if (advance)
            low = source[y1 * source_pitch + chunk_index];
        if (advance && crosses_chunk && chunk_index + 1 < source_pitch)
            high = source[y1 * source_pitch + chunk_index + 1];
        uchar window[2 * LANES];
#pragma unroll
        for (int i = 0; i < LANES; i++) {
            window[i] = low[i];
            window[LANES + i] = high[i];
        }
#pragma unroll
        for (int bit = 4; bit >= 0; bit--)
#pragma unroll
            for (int i = 0; i < LANES + (1 << bit); i++)
                window[i] = offset >> bit & 1 ? window[i + (1 << bit)] : window[i];
#pragma unroll
        for (int lane = 0; lane < LANES; lane++) {
            int x = strip_fraction + lane * x_step;
            uchar x0 = x >> 16 & 31, x_weight = x0 == edge_offset ? 0 : x >> 8;
            ushort taps[LANES];
#pragma unroll
            for (int i = 0; i < LANES; i++)
                taps[i] = upsample(window[min(i, lane) + 1], window[min(i, lane)]);
#pragma unroll
            for (int bit = 0; bit < 5; bit++)
#pragma unroll
                for (int i = 0; i < LANES >> (bit + 1); i++)
                    taps[i] = ((2 * i + 1) << bit) <= lane && (x0 >> bit & 1) ? taps[2 * i + 1] : taps[2 * i];
            uchar left = taps[0], right = taps[0] >> 8;
            if (advance) {
                top[lane] = bottom[lane];
                bottom[lane] = (left << 8) + (right - left) * x_weight;
            }
            pixels[lane] = ((top[lane] << 8) + (bottom[lane] - top[lane]) * y_weight + 32768) >> 16;
        }
        if (y >= 0)
            target[y * target_pitch + strip] = pixels;
        previous_y0 = y0;
        if (y == target_height - 1) {
            y = -1;
            source_y = -y_step;
            strip++;
            strip_x += LANES * x_step;
        } else {
            y++;
            source_y += y_step;
        }
    }
}
