// Converts CHW to HWC, and subtracts each channel's mean.
__kernel void planes_to_pixels(__global const short *in, __global const short *mean, __global short *out,
                               int channels, int height, int width) {
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++)
            for (int c = 0; c < channels; c++)
                out[(y * width + x) * channels + c] = in[(c * height + y) * width + x] - mean[c];
}
