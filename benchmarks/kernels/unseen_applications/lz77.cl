// Greedy LZ77. Each token is (distance, length, next byte); the smallest distance wins a tie.
#define WINDOW 32
#define MAX_LENGTH 15

__kernel void compress_text(__global const uchar *text, __global uchar *tokens, __global int *output_size, int size) {
    int position = 0, output_index = 0;
    while (position < size) {
        int best_length = 0, best_distance = 0;
        for (int distance = 1; distance <= WINDOW && distance <= position; distance++) {
            int length = 0;
            while (length < MAX_LENGTH && position + length < size - 1 &&
                   text[position + length - distance] == text[position + length])
                length++;
            if (length > best_length) {
                best_length = length;
                best_distance = distance;
            }
        }
        tokens[output_index++] = best_distance;
        tokens[output_index++] = best_length;
        tokens[output_index++] = text[position + best_length];
        position += best_length + 1;
    }
    *output_size = output_index;
}
