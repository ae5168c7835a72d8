"""Checks of OpenCL 1.2's rules, through PyOpenCL. Usage: conformance.py SCENARIO..."""

import ctypes
import sys
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pyopencl as cl

warnings.simplefilter("ignore")  # PyOpenCL warns of build logs and of repeated kernel lookups
Flags = cl.mem_flags
context = cl.create_some_context(interactive=False)
(device,) = context.devices
queue = cl.CommandQueue(context)
loader = ctypes.CDLL(
    next(word for word in Path("/proc/self/maps").read_text().split() if "libOpenCL" in word)
)


def expect_error(code, function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except cl.Error as error:
        assert error.code == getattr(cl.status_code, code), error
        return str(error)
    raise AssertionError(f"no {code}")


def compile_object(text, options=(), headers=()):
    header_programs = [(name, cl.Program(context, header)) for name, header in headers]
    return cl.Program(context, text).compile(list(options), headers=header_programs)


def get_binary_type(program):
    return program.get_build_info(device, cl.program_build_info.BINARY_TYPE)


def run_kernel(kernel, count):
    values = np.zeros(count, np.int32)
    buffer = cl.Buffer(context, 0, values.nbytes)
    kernel(queue, (1,), None, buffer)
    cl.enqueue_copy(queue, values, buffer)
    return values.tolist()


def check_linking():
    header = (
        "#pragma once\ntypedef struct { int a, b; } pair;\nint sum(pair p);\nextern constant int table[];"
    )
    caller = compile_object(
        """#include "lib/pair.h"
        #include "lib/pair.h"
        static int scale(int x) { return 10 * x; }
        kernel void k(global int *out) { out[0] = scale(sum((pair){N, table[1]})); out[1] = sizeof(1.0); }""",
        ["-DN=3"],
        [("lib/pair.h", header)],
    )
    callee = compile_object(
        """#include <lib/pair.h>
        constant int table[] = {1, 2};
        static int scale(int x) { return x * sizeof(1.0); }
        int sum(pair p) { return scale(p.a) + p.b; }""",
        ["-cl-single-precision-constant"],
        [("lib/pair.h", header)],
    )
    library = cl.link_program(context, [callee], ["-create-library"])
    reloaded = cl.Program(context, [device], library.binaries)
    program = cl.link_program(context, [caller, reloaded])
    assert run_kernel(program.k, 2) == [140, 8]
    kinds = cl.program_binary_type
    expected = [kinds.COMPILED_OBJECT, kinds.LIBRARY, kinds.EXECUTABLE]
    assert [get_binary_type(item) for item in (caller, reloaded, program)] == expected
    assert run_kernel(cl.Program(context, [device], program.binaries).build().k, 2) == [140, 8]

    expect_error("INVALID_PROGRAM_EXECUTABLE", cl.Kernel, caller, "k")
    expect_error("COMPILE_PROGRAM_FAILURE", compile_object, "int f(void) { return x; }")
    expect_error("INVALID_COMPILER_OPTIONS", compile_object, "int f(void);", ["-create-library"])
    expect_error("INVALID_LINKER_OPTIONS", cl.link_program, context, [caller], ["-enable-link-options"])
    expect_error("INVALID_OPERATION", cl.link_program, context, [program])
    for objects in (
        [caller],
        [caller, callee, callee],
        [caller, compile_object("int sum(int p) { return p; }")],
    ):
        expect_error("LINK_PROGRAM_FAILURE", cl.link_program, context, objects)


def check_build_options():
    source = "kernel void k(global int *out) { *out = N; }"
    assert run_kernel(cl.Program(context, source).build("-w -g -O2 -D N=-1 -cl-std=CL1.2").k, 1) == [-1]
    for flag in ("-wide", "-gpu", "-Output", "-Werrors", "-cl-std=CL1.9"):
        expect_error("INVALID_BUILD_OPTIONS", cl.Program(context, source).build, ["-DN", flag])
    assert cl.Program(context, "int f(void) { return 1; }").build().all_kernels() == []


def check_argument_info():
    source = """typedef float real;
        __attribute__((work_group_size_hint(8,1,1), vec_type_hint(float4)))
        kernel void k(constant real *a, local volatile unsigned *restrict b,
                      const size_t c, global void *const d) {}"""
    kernel, info = cl.Program(context, source).build().k, cl.kernel_arg_info
    assert kernel.attributes == "work_group_size_hint(8,1,1) vec_type_hint(float4)"
    space, qualifier = cl.kernel_arg_address_qualifier, cl.kernel_arg_type_qualifier
    queries = info.TYPE_NAME, info.ADDRESS_QUALIFIER, info.TYPE_QUALIFIER
    assert [[kernel.get_arg_info(index, query) for query in queries] for index in range(4)] == [
        ["real*", space.CONSTANT, qualifier.CONST],
        ["uint*", space.LOCAL, qualifier.VOLATILE | qualifier.RESTRICT],
        ["size_t", space.PRIVATE, qualifier.NONE],
        ["void*", space.GLOBAL, qualifier.NONE],
    ]


def check_buffer_lifetimes():
    kernel = cl.Program(context, "kernel void k(global int *p) { *p = 1; }").build().k
    buffer, gate, destroyed = cl.Buffer(context, 0, 64), cl.UserEvent(context), threading.Event()
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(lambda *_: destroyed.set())
    assert not loader.clSetMemObjectDestructorCallback(ctypes.c_void_p(buffer.int_ptr), callback, None)
    kernel.set_arg(0, buffer)
    cl.enqueue_nd_range_kernel(queue, kernel, (1,), None, wait_for=[gate])
    buffer.release()
    assert not destroyed.wait(0.05)  # the launch still uses it
    gate.set_status(cl.command_execution_status.COMPLETE)
    queue.finish()
    assert destroyed.wait(100)  # the kernel does not


def check_limits_and_flags():
    assert device.linker_available and device.max_constant_buffer_size <= 1 << 20
    expect_error("INVALID_BUFFER_SIZE", cl.Buffer, context, 0, device.max_mem_alloc_size + 1)
    buffer = cl.Buffer(context, Flags.WRITE_ONLY | Flags.HOST_READ_ONLY, 256)
    for flags in (Flags.READ_ONLY, Flags.READ_WRITE, Flags.HOST_WRITE_ONLY):
        expect_error("INVALID_VALUE", buffer.get_sub_region, 0, 128, flags)
    assert (
        buffer.get_sub_region(0, 128, Flags.HOST_NO_ACCESS).flags == Flags.WRITE_ONLY | Flags.HOST_NO_ACCESS
    )
    expect_error("INVALID_VALUE", cl.enqueue_migrate_mem_objects, queue, [buffer], flags=4)
    expect_error("INVALID_VALUE", device.create_sub_devices, [cl.device_partition_property.EQUALLY, 1])
    pipe = cl.Pipe(context, 0, 4, 8, ())
    assert (pipe.type, pipe.size) == (cl.mem_object_type.PIPE, 32) and device.pipe_max_packet_size >= 1024


def check_deferred_calls():
    """Repeated calls bypass the socket. They keep their order, their values and their errors."""
    kernel = cl.Program(context, "kernel void k(global uint *p, uint x) { *p = 3 * *p + x; }").build().k
    buffers, expected = [cl.Buffer(context, 0, 4) for _ in range(2)], [0, 0]

    def launch(index, value):
        kernel.set_arg(0, buffers[index])
        kernel.set_arg(1, np.uint32(value))
        size = ctypes.byref(ctypes.c_size_t(1))
        handles = [ctypes.c_void_p(item.int_ptr) for item in (queue, kernel)]
        assert not loader.clEnqueueNDRangeKernel(*handles, 1, None, size, None, 0, None, None)
        expected[index] = (3 * expected[index] + value) % 2**32

    for value in range(600):  # more calls than the ring holds
        launch(value % 3 % 2, value)
    (thread := threading.Thread(target=launch, args=(0, 5))).start()
    thread.join()
    launch(0, 6)
    for buffer, value in zip(buffers, expected, strict=True):
        cl.enqueue_copy(queue, actual := np.zeros(1, np.uint32), buffer)
        assert actual[0] == value
    expect_error("INVALID_ARG_SIZE", kernel.set_arg, 1, np.uint64(0))
    stale = ctypes.c_void_p(buffers[0].int_ptr)
    buffers[0].release()
    code = loader.clSetKernelArg(ctypes.c_void_p(kernel.int_ptr), 0, ctypes.c_size_t(8), ctypes.byref(stale))
    assert code == cl.status_code.INVALID_MEM_OBJECT


def check_inline_launches():
    """A launch on an idle emulator starts inline. It may finish there, take longer, print or fault."""
    source = """kernel void k(global uint *p, int count, int index) {
        for (int i = 0; i < count; i++) p[index] = 3 * p[index] + i;
        if (count == 3) printf("%u\\n", p[index]);
    }"""
    own_context = cl.Context([device])
    own_queue, kernel = cl.CommandQueue(own_context), cl.Program(own_context, source).build().k
    buffer, expected = cl.Buffer(own_context, 0, 4), 0
    for count in (3, 2, 300_000, 2, 2):
        kernel(own_queue, (1,), None, buffer, np.int32(count), np.int32(0))
        for i in range(count):
            expected = (3 * expected + i) % 2**32
    cl.enqueue_copy(own_queue, actual := np.zeros(1, np.uint32), buffer)
    assert actual[0] == expected
    kernel(own_queue, (1,), None, buffer, np.int32(1), np.int32(1))
    expect_error("OUT_OF_RESOURCES", own_queue.finish)


def check_unordered_launches():
    """Short launches on two queues stay concurrent for the race detector."""
    own_context = cl.Context([device])
    source = "kernel void a(global int *p) { *p = 1; } kernel void b(global int *p) { *p = 2; }"
    program, buffer = cl.Program(own_context, source).build(), cl.Buffer(own_context, 0, 4)
    queues, start = [cl.CommandQueue(own_context) for _ in range(2)], cl.UserEvent(own_context)
    program.a(queues[0], (1,), None, buffer, wait_for=[start])
    program.b(queues[1], (1,), None, buffer, wait_for=[start])
    start.set_status(cl.command_execution_status.COMPLETE)
    expect_error("OUT_OF_RESOURCES", lambda: [item.finish() for item in queues])


def check_deferred_launch_starts():
    kernel = cl.Program(context, 'kernel void k() { printf("ran\\n"); }').build().k
    for delay in (0, 0, 0.5):  # after the last, the server has stopped polling
        time.sleep(delay)
        assert not loader.clEnqueueTask(
            *[ctypes.c_void_p(item.int_ptr) for item in (queue, kernel)], 0, None, None
        )
        input()


def check_shared_buffers():
    kernel = cl.Program(context, "kernel void k(global int *p) { p[get_global_id(0)] += 1; }").build().k
    values = np.arange(100_000, dtype=np.int32)
    for _ in range(2):  # the second buffer reuses the memory of the first
        buffer, actual = cl.Buffer(context, 0, values.nbytes), np.empty_like(values)
        cl.enqueue_copy(queue, buffer, values[50_001:], dst_offset=4 * 50_001)
        kernel(queue, values.shape, None, buffer)
        cl.enqueue_copy(queue, actual[3:], buffer, src_offset=12)
        assert (actual[3:] == np.where(values > 50_000, values, 0)[3:] + 1).all()
        kernel.set_arg(0, None)
        buffer.release()


def check_scan():
    from pyopencl import array, scan

    values = np.arange(5000, dtype=np.int32) % 7
    on_device = array.to_device(queue, values)
    scan.InclusiveScanKernel(context, np.int32, "a + b", neutral="0")(on_device)
    assert (on_device.get() == values.cumsum()).all()


def check_segmented_scan():
    from pyopencl import array, scan

    on_device = array.to_device(queue, np.ones(300, np.int32))
    scan.GenericScanKernel(
        context,
        np.int32,
        arguments="__global int *values",
        input_expr="values[i]",
        scan_expr="across_seg_boundary ? b : a + b",
        neutral="0",
        is_segment_start_expr="i % 50 == 0",
        output_statement="values[i] = item;",
    )(on_device)
    assert (on_device.get() == np.arange(300) % 50 + 1).all()


def check_radix_sort():
    from pyopencl import algorithm, array

    keys = np.arange(3000, dtype=np.int32) * 7919 % 1001
    sort = algorithm.RadixSort(context, "int *keys", key_expr="keys[i]", sort_arg_names=["keys"])
    (result,), _ = sort(array.to_device(queue, keys), key_bits=10)
    assert (result.get() == np.sort(keys)).all()


for scenario in sys.argv[1:]:
    globals()[f"check_{scenario}"]()
print("passed")
