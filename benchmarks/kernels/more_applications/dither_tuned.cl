// dither.cl as a wavefront of 16 rows, each three columns behind the row above, with the errors in registers.
// `width` and `height` are multiples of 16, and 64 <= width <= 256.
#define ROW_COUNT 16
#define SKEW 3
#define MAX_WIDTH 256

// Return the index of the 16 pixels at `column` of `row` in a band. A negative column is in the previous band.
int compute_chunk_index(int band_start, uchar row, short column, short width) {
    return (band_start + row * width + column - (column < 0 ? (ROW_COUNT - 1) * width : 0)) >> 4;
}

__kernel void dither(__global const uchar16 *restrict image, __global uchar16 *restrict output, int width,
                     int height) {
    uchar16 pixels[ROW_COUNT] = {0};
    ushort levels[ROW_COUNT] = {0};
    char errors[ROW_COUNT] = {0}, diagonal[ROW_COUNT] = {0}, partial[ROW_COUNT] = {0}, below[ROW_COUNT] = {0};
    char line[MAX_WIDTH];
    ulong row_starts = 0; // bit k: row 0 was at column 0, k steps ago
    int chunk_count = width * height / 16, band_start = 0;
    short column = 0;
    #pragma ivdep array(line) safelen(16)
    for (int t = 0; t < chunk_count + SKEW * ROW_COUNT; t++) {
        // One row is at a chunk boundary in each step, where t = SKEW * row modulo 16.
        uchar row = 11 * t & 15;
        int load_index = compute_chunk_index(band_start, row, column - SKEW * row, width);
        int store_index = compute_chunk_index(band_start, row, column - SKEW * row - 16, width);
        uchar16 chunk = 0;
        if ((uint)load_index < chunk_count)
            chunk = image[load_index];
        ushort finished = 0;
        #pragma unroll
        for (int r = 0; r < ROW_COUNT; r++)
            finished |= r == row ? levels[r] : 0;
        ushort16 bits = (ushort16)finished >> (ushort16)(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
        if ((uint)store_index < chunk_count)
            output[store_index] = convert_uchar16(-(bits & (ushort)1));

        char from_previous_band = t >= width ? line[(t - width) & (MAX_WIDTH - 1)] : 0;
        line[(t - SKEW * ROW_COUNT) & (MAX_WIDTH - 1)] = below[ROW_COUNT - 1];
        row_starts = row_starts << 1 | (column == 0);
        #pragma unroll
        for (int r = ROW_COUNT - 1; r >= 0; r--) {
            bool is_first = row_starts >> SKEW * r & 1, is_second = row_starts >> (SKEW * r + 1) & 1;
            pixels[r] = r == row ? chunk : pixels[r].s123456789abcdeff;
            char left = errors[r];
            short value = pixels[r].s0 + (r ? below[r - 1] : from_previous_band) + (is_first ? 0 : left * 7 / 16);
            errors[r] = value < 128 ? value : value - 255;
            levels[r] = levels[r] << 1 | (value >= 128);
            below[r] = partial[r] + (is_second ? 0 : left * 3 / 16);
            partial[r] = (is_second ? 0 : diagonal[r]) + left * 5 / 16;
            diagonal[r] = left / 16;
        }
        if (++column == width) {
            column = 0;
            band_start += ROW_COUNT * width;
        }
    }
}
