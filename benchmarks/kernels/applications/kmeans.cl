// The assignment step of k-means: the nearest of 8 centres, for points with 4 coordinates.
#define CENTRES 8
#define DIMENSIONS 4

__kernel void assign(__global const uchar *points, __global const uchar *centres, __global uchar *labels) {
    int i = get_global_id(0), nearest = 0, shortest = INT_MAX;
    for (int c = 0; c < CENTRES; c++) {
        int distance = 0;
        for (int d = 0; d < DIMENSIONS; d++) {
            int difference = points[i * DIMENSIONS + d] - centres[c * DIMENSIONS + d];
            distance += difference * difference;
        }
        if (distance < shortest) shortest = distance, nearest = c;
    }
    labels[i] = nearest;
}
