// A Huffman encoder with codes of at most 15 bits, packed most significant bit first.
__kernel void encode(__global const uchar *text, __global const ushort *codes, __global const uchar *lengths,
                     __global uchar *output, __global int *output_size, int text_size) {
    uint bits = 0;
    int bit_count = 0, size = 0;
    for (int i = 0; i < text_size; i++) {
        uchar symbol = text[i];
        bits = bits << lengths[symbol] | codes[symbol];
        bit_count += lengths[symbol];
        while (bit_count >= 8) {
            bit_count -= 8;
            output[size++] = bits >> bit_count;
        }
    }
    if (bit_count > 0)
        output[size++] = bits << (8 - bit_count);
    *output_size = size;
}
