"""Measures the CPU time of the host's Ethernet transport, against a stand-in for a board on loopback.

The stand-in is another process. It acknowledges writes and answers reads with zeros, at gigabit Ethernet's
rate on average. Run it from the repository's root: python -m benchmarks.ethernet_host
"""

import multiprocessing
import socket
import time
from contextlib import closing

from kern2hw.address_map import MEMORY_BASE
from kern2hw.host.batches import extract_reads
from kern2hw.host.ethernet.link import EthernetLink
from kern2hw.link import Read, Write
from kern2hw.shell.ethernet import protocol

TARGET_BYTES_PER_SECOND = 110e6
TRANSFER_BYTES, TRANSFER_COUNT = 8 << 20, 16

_FRAME_OVERHEAD_BYTES = 66  # preamble, headers, FCS and gap
_LINE_BYTES_PER_SECOND = protocol.INTERFACES["rgmii"].bytes_per_second
_MAX_LEAD_SECONDS = 300e-6  # over the line rate, like the interrupt moderation of a network adapter
_MAX_LAG_SECONDS = 50e-3  # that the stand-in makes up for, after the system has preempted a process


def run_stand_in(connection: socket.socket) -> None:
    header_bytes, line_time = protocol.REQUEST_HEADER.size, 0.0
    zeros = bytes(protocol.MAX_RESULT_BYTES)
    while True:
        request, host = connection.recvfrom(1 << 11)
        _, sequence, flags, attempt = protocol.REQUEST_HEADER.unpack_from(request)
        tag, replies = request[header_bytes : header_bytes + protocol.TAG_BYTES], []
        if not flags & protocol.EXECUTE:
            replies = [
                protocol.STATUS.pack(protocol.STATUS_MARK, protocol.OWNER, 0, sequence, flags, attempt, b"")
            ]
        elif tag[0] & protocol.RESPOND:
            size = sum(
                read.size for read in extract_reads(request[header_bytes + len(tag) : -protocol.CRC_BYTES])
            )
            offsets = range(0, size or 1, len(zeros))
            replies = [
                bytes([n]) + tag[1:] + zeros[: max(size - offset, 12)] for n, offset in enumerate(offsets)
            ]
        wire_bytes = max(len(request), sum(map(len, replies))) + _FRAME_OVERHEAD_BYTES * max(len(replies), 1)
        now = time.perf_counter()
        line_time = max(line_time, now - _MAX_LAG_SECONDS) + wire_bytes / _LINE_BYTES_PER_SECOND
        if line_time > now + _MAX_LEAD_SECONDS:
            time.sleep(line_time - now - _MAX_LEAD_SECONDS)
        for reply in replies:
            connection.sendto(protocol.append_crc(reply), host)


def main() -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        connection.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*connection.getsockname())
        stand_in = multiprocessing.Process(target=run_stand_in, args=(connection,), daemon=True)
        stand_in.start()
    operations = {
        "write": Write(MEMORY_BASE, bytes(TRANSFER_BYTES)),
        "read": Read(MEMORY_BASE, TRANSFER_BYTES),
    }
    with closing(EthernetLink(address, bytes(protocol.KEY_BYTES), "rgmii")) as link:
        for name, operation in operations.items():
            wall_start, cpu_start, size = (
                time.perf_counter(),
                time.process_time(),
                TRANSFER_BYTES * TRANSFER_COUNT,
            )
            for _ in range(TRANSFER_COUNT):
                link.transact([operation])
            rate, cpu_seconds = size / (time.perf_counter() - wall_start), time.process_time() - cpu_start
            load = cpu_seconds * TARGET_BYTES_PER_SECOND / size
            print(f"{name}: {rate / 1e6:.0f} MB/s; 110 MB/s takes {load:.0%} of a core")
    stand_in.kill()


if __name__ == "__main__":
    main()
