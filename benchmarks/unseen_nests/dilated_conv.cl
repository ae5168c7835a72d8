// A causal one-dimensional convolution with dilation 2, over several channels.
__kernel void dilated_conv(__global const short *in, __global const short *weights, __global short *out,
                           int length, int inputs, int taps) {
    int t = get_global_id(0), o = get_global_id(1);
    int sum = 0;
    for (int c = 0; c < inputs; c++)
        for (int k = 0; k < taps; k++)
            if (t - 2 * k >= 0)
                sum += weights[(o * inputs + c) * taps + k] * in[c * length + t - 2 * k];
    out[o * length + t] = sum >> 12;
}
