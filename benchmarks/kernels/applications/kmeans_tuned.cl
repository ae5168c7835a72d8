// kmeans.cl with every centre in parallel, for four points at a time.
#define CENTRES 8

__kernel __attribute__((num_simd_work_items(4), reqd_work_group_size(64, 1, 1)))
void assign(__global const uchar4 *restrict points, __global const uchar4 *restrict centres,
            __global uchar *restrict labels) {
    int i = get_global_id(0), nearest = 0, shortest = INT_MAX;
    int4 point = convert_int4(points[i]);
    #pragma unroll
    for (int c = 0; c < CENTRES; c++) {
        int4 difference = point - convert_int4(centres[c]), squares = difference * difference;
        int distance = squares.x + squares.y + squares.z + squares.w;
        if (distance < shortest) shortest = distance, nearest = c;
    }
    labels[i] = nearest;
}
