// The attention scores of each head, for keys up to the query's position.
__kernel void causal_scores(__global const char *q, __global const char *k, __global int *scores,
                            int heads, int length, int depth) {
    for (int h = 0; h < heads; h++)
        for (int i = 0; i < length; i++)
            for (int j = 0; j <= i; j++) {
                int sum = 0;
                for (int d = 0; d < depth; d++)
                    sum += q[(i * heads + h) * depth + d] * k[(j * heads + h) * depth + d];
                scores[(h * length + i) * length + j] = sum;
            }
}
