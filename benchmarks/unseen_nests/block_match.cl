// Sums of absolute differences between a template and each position of an image.
__kernel void block_match(__global const uchar *image, __global const uchar *pattern, __global int *cost,
                          int width, int size) {
    int x = get_global_id(0), y = get_global_id(1);
    int sum = 0;
    for (int v = 0; v < size; v++)
        for (int u = 0; u < size; u++)
            sum += abs(image[(y + v) * width + x + u] - pattern[v * size + u]);
    cost[y * get_global_size(0) + x] = sum;
}
