// Bilinear resize of an 8-bit image, with 16.16 coordinates and 8-bit weights.
__kernel void resize_image(__global const uchar *source, __global uchar *target,
                           int source_width, int source_height, int target_width, int target_height) {
    int x = get_global_id(0), y = get_global_id(1);
    int x_step = (source_width << 16) / target_width;
    int y_step = (source_height << 16) / target_height;
    int source_x = x * x_step, source_y = y * y_step;
    int x0 = source_x >> 16, y0 = source_y >> 16;
    int x1 = min(x0 + 1, source_width - 1), y1 = min(y0 + 1, source_height - 1);
    int x_weight = (source_x >> 8) & 255, y_weight = (source_y >> 8) & 255;
    int top = source[y0 * source_width + x0] * (256 - x_weight) + source[y0 * source_width + x1] * x_weight;
    int bottom = source[y1 * source_width + x0] * (256 - x_weight) + source[y1 * source_width + x1] * x_weight;
    target[y * target_width + x] = (top * (256 - y_weight) + bottom * y_weight + 32768) >> 16;
}
