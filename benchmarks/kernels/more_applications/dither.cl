// Floyd-Steinberg dithering to black and white. `errors` is a zeroed scratch image.
__kernel void dither(__global const uchar *image, __global short *errors, __global uchar *output, int width,
                     int height) {
    for (int y = 0; y < height; y++) {
        for (int x = 0; x < width; x++) {
            int i = y * width + x;
            int value = image[i] + errors[i];
            int level = value < 128 ? 0 : 255;
            int error = value - level;
            output[i] = level;
            if (x + 1 < width)
                errors[i + 1] += error * 7 / 16;
            if (y + 1 < height) {
                if (x > 0)
                    errors[i + width - 1] += error * 3 / 16;
                errors[i + width] += error * 5 / 16;
                if (x + 1 < width)
                    errors[i + width + 1] += error / 16;
            }
        }
    }
}
