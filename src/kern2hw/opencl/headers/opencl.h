/* Khronos's header of this name, and the constants that Intel's copy of it added. */
#pragma GCC system_header
#include_next <CL/opencl.h>
#include <CL/cl_ext_intelfpga.h>
