// A tensor times the Khatri-Rao product of two factors.
__kernel void mttkrp(__global const char *tensor, __global const char *b, __global const char *c,
                     __global int *out, int n, int rank) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            for (int k = 0; k < n; k++)
                for (int r = 0; r < rank; r++)
                    out[i * rank + r] += tensor[(i * n + j) * n + k] * b[j * rank + r] * c[k * rank + r];
}
