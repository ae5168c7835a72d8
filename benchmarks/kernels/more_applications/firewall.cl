// An access control list: each packet gets the action of the first rule that matches it, or 0.
typedef struct {
    uint source, destination;
    ushort source_port, destination_port;
    uchar protocol, flags;
    ushort length;
} Packet;

typedef struct {
    uint source, source_mask, destination, destination_mask;
    ushort min_port, max_port;
    uchar protocol; // 0 matches every protocol
    uchar action;
} Rule;

__kernel void classify(__global const Packet *packets, __global const Rule *rules, __global uchar *actions,
                       int rule_count) {
    int index = get_global_id(0);
    Packet packet = packets[index];
    uchar action = 0;
    for (int r = 0; r < rule_count; r++) {
        Rule rule = rules[r];
        if ((packet.source & rule.source_mask) == rule.source &&
            (packet.destination & rule.destination_mask) == rule.destination &&
            packet.destination_port >= rule.min_port && packet.destination_port <= rule.max_port &&
            (rule.protocol == 0 || rule.protocol == packet.protocol)) {
            action = rule.action;
            break;
        }
    }
    actions[index] = action;
}
