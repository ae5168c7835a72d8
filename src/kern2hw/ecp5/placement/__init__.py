"""Timing-driven placement of a netlist that nextpnr has packed. See docs/toolchain.md."""
