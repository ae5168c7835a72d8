// a times the transpose of b, tiled as for a GPU.
#define TILE 8

__kernel void local_product(__global const char *a, __global const char *b, __global int *c, int depth) {
    __local char a_tile[TILE][TILE], b_tile[TILE][TILE];
    int tx = get_local_id(0), ty = get_local_id(1);
    int a_start = depth * TILE * get_group_id(1), b_start = depth * TILE * get_group_id(0);
    int sum = 0;
    for (int i = a_start, j = b_start; i < a_start + depth; i += TILE, j += TILE) {
        a_tile[ty][tx] = a[i + depth * ty + tx];
        b_tile[ty][tx] = b[j + depth * ty + tx];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++)
            sum += a_tile[ty][k] * b_tile[tx][k];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[get_global_id(1) * get_global_size(0) + get_global_id(0)] = sum;
}
