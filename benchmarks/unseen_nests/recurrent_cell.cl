// One step of a recurrent layer, for a batch.
__kernel void recurrent_cell(__global const char *x, __global const char *state, __global const char *w,
                             __global const char *u, __global const int *bias, __global char *next,
                             int batch, int inputs, int units) {
    for (int n = 0; n < batch; n++)
        for (int j = 0; j < units; j++) {
            int sum = bias[j];
            for (int k = 0; k < inputs; k++)
                sum += w[j * inputs + k] * x[n * inputs + k];
            for (int k = 0; k < units; k++)
                sum += u[j * units + k] * state[n * units + k];
            next[n * units + j] = clamp(sum >> 10, -127, 127);
        }
}
