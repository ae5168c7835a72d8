// firewall.cl with the rules in registers, all compared at once with two packets an iteration.
// `rule_count` is at most MAX_RULE_COUNT, and `packet_count` is a multiple of 2.
#define MAX_RULE_COUNT 32

typedef struct {
    uint source, source_mask, destination, destination_mask;
    ushort min_port, max_port;
    uchar protocol; // 0 matches every protocol
    uchar action;
} Rule;

__kernel void classify(__global const uint8 *restrict packets, __global const Rule *restrict rules,
                       __global uchar2 *restrict actions, int rule_count, int packet_count) {
    Rule table[MAX_RULE_COUNT];
    #pragma unroll 1
    for (int r = 0; r < MAX_RULE_COUNT; r++) {
        #pragma unroll
        for (int k = 0; k < MAX_RULE_COUNT - 1; k++)
            table[k] = table[k + 1];
        Rule rule = {0};
        if (r < rule_count)
            rule = rules[r];
        table[MAX_RULE_COUNT - 1] = rule;
    }
    for (int i = 0; i < packet_count / 2; i++) {
        uint8 words = packets[i];
        uchar2 result = 0;
        #pragma unroll
        for (int lane = 0; lane < 2; lane++) {
            uint source = words[4 * lane], destination = words[4 * lane + 1];
            ushort port = words[4 * lane + 2] >> 16;
            uchar protocol = words[4 * lane + 3];
            #pragma unroll
            for (int r = MAX_RULE_COUNT - 1; r >= 0; r--) {
                Rule rule = table[r];
                if (((source & rule.source_mask) == rule.source) &
                    ((destination & rule.destination_mask) == rule.destination) & (port >= rule.min_port) &
                    (port <= rule.max_port) & ((rule.protocol == 0) | (rule.protocol == protocol)))
                    result[lane] = rule.action;
            }
        }
        actions[i] = result;
    }
}
