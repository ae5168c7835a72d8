// huffman.cl with 16 symbols an iteration: a tree concatenates their codes, and the output is written in
// 256-bit words. `text_size` is a multiple of 16.
#include "ihc_apint.h"

// Concatenate adjacent pairs of the left-aligned codes in `source`, which have WIDTH bits each.
#define MERGE_PAIRS(target, source, WIDTH)                                                              \
    ap_uint<2 * WIDTH> target[128 / WIDTH];                                                             \
    _Pragma("unroll") for (int k = 0; k < 128 / WIDTH; k++) {                                           \
        target[k] = (ap_uint<2 * WIDTH>)source[2 * k] << WIDTH |                                        \
                    (ap_uint<2 * WIDTH>)source[2 * k + 1] << WIDTH >> (sizes[2 * k] & (WIDTH - 1));     \
        sizes[k] = sizes[2 * k] + sizes[2 * k + 1];                                                     \
    }

ulong swap_bytes(ulong value) { return as_ulong(as_uchar8(value).s76543210); }

__kernel void encode(__global const uchar16 *restrict text, __global const ushort *restrict codes,
                     __global const uchar *restrict lengths, __global uchar *restrict output,
                     __global int *restrict output_size, int text_size) {
    uint20_t table[256] __attribute__((memory("BLOCK_RAM"), max_replicates(16)));
    #pragma unroll 4
    for (int symbol = 0; symbol < 256; symbol++)
        table[symbol] = codes[symbol] << (20 - lengths[symbol]) | lengths[symbol];

    uint256_t pending = 0;
    uint bit_count = 0;
    for (int i = 0; i < text_size / 16; i++) {
        uchar16 symbols = text[i];
        ushort singles[16];
        uchar sizes[16];
        #pragma unroll
        for (int k = 0; k < 16; k++) {
            uint entry = table[symbols[k]];
            singles[k] = entry >> 4;
            sizes[k] = entry & 15;
        }
        MERGE_PAIRS(pairs, singles, 16)
        MERGE_PAIRS(quads, pairs, 32)
        MERGE_PAIRS(octets, quads, 64)
        MERGE_PAIRS(merged, octets, 128)
        uint512_t shifted = (uint512_t)merged[0] << 256 >> (bit_count & 255);
        uint256_t word = pending | (uint256_t)(shifted >> 256);
        bool is_full = (bit_count & 255) + sizes[0] >= 256;
        if (is_full)
            ((__global ulong4 *)output)[bit_count / 256] =
                (ulong4)(swap_bytes(word >> 192), swap_bytes(word >> 128), swap_bytes(word >> 64), swap_bytes(word));
        pending = is_full ? (uint256_t)shifted : word;
        bit_count += sizes[0];
    }
    int size = (bit_count + 7) / 8;
    for (int index = bit_count / 256 * 32; index < size; index++) {
        output[index] = pending >> 248;
        pending <<= 8;
    }
    *output_size = size;
}
