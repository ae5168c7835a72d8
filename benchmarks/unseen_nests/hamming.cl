// Hamming distances between two sets of binary descriptors.
__kernel void hamming(__global const uint *queries, __global const uint *keys, __global ushort *distances,
                      int query_count, int key_count, int words) {
    for (int q = 0; q < query_count; q++)
        for (int k = 0; k < key_count; k++) {
            uint bits = 0;
            for (int w = 0; w < words; w++)
                bits += popcount(queries[q * words + w] ^ keys[k * words + w]);
            distances[q * key_count + k] = bits;
        }
}
