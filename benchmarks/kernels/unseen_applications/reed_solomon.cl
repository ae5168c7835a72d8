// Systematic RS(204, 188) encoder for DVB transport packets, over GF(256) with the polynomial 0x11D.
#define DATA_SIZE 188
#define PARITY_SIZE 16
#define CODEWORD_SIZE (DATA_SIZE + PARITY_SIZE)

__constant uchar exponentials[255] = {EXPONENTIAL_VALUES};
__constant uchar logarithms[256] = {LOGARITHM_VALUES};
__constant uchar generator[PARITY_SIZE] = {GENERATOR_VALUES};

uchar multiply_elements(uchar a, uchar b) {
    if (a == 0 || b == 0)
        return 0;
    return exponentials[(logarithms[a] + logarithms[b]) % 255];
}

__kernel void encode_packets(__global const uchar *packets, __global uchar *codewords, int packet_count) {
    for (int packet = 0; packet < packet_count; packet++) {
        uchar parity[PARITY_SIZE] = {0};
        for (int i = 0; i < DATA_SIZE; i++) {
            uchar symbol = packets[packet * DATA_SIZE + i];
            uchar feedback = symbol ^ parity[0];
            for (int j = 0; j < PARITY_SIZE - 1; j++)
                parity[j] = parity[j + 1] ^ multiply_elements(feedback, generator[j]);
            parity[PARITY_SIZE - 1] = multiply_elements(feedback, generator[PARITY_SIZE - 1]);
            codewords[packet * CODEWORD_SIZE + i] = symbol;
        }
        for (int j = 0; j < PARITY_SIZE; j++)
            codewords[packet * CODEWORD_SIZE + DATA_SIZE + j] = parity[j];
    }
}
