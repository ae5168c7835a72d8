// The same RS(204, 188) encoder, 32 bytes per iteration: 32 steps of the LFSR are one constant matrix over GF(2).
// A packet is 6 chunks, the first with 4 leading zero bytes. A seventh iteration stores the parity.
__constant uint columns[256][4] = {COLUMN_VALUES};

__kernel void encode_packets(__global const uint *restrict packets, __global uint *restrict codewords, int packet_count) {
    uint4 parity = 0, previous_words = 0;
    uchar chunk_index = 0;
    int input_index = 0, output_index = 0;
    for (int step = 0; step < packet_count * 7; step++) {
        bool is_first = chunk_index == 0, is_parity = chunk_index == 6;
        uint8 words = 0;
        if (!is_parity)
            words = vload8(0, packets + input_index);
        vstore8(is_parity ? (uint8)(previous_words, parity) : words, 0, codewords + output_index);
        previous_words = words.hi;
        if (is_first)
            words = (uint8)(0, words.s012, words.s3456);
        words.lo ^= parity;
        uint4 sum = 0;
#pragma unroll
        for (int bit = 0; bit < 256; bit++)
#pragma unroll
            for (int i = 0; i < 4; i++)
                sum[i] ^= words[bit / 32] >> bit % 32 & 1 ? columns[bit][i] : 0;
        parity = is_parity ? (uint4)0 : sum;
        input_index += is_parity ? 0 : is_first ? 7 : 8;
        output_index += chunk_index == 5 ? 4 : is_first ? 7 : 8;
        chunk_index = is_parity ? 0 : chunk_index + 1;
    }
}
