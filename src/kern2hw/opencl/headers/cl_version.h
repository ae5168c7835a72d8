/* Khronos's header of this name, which all the others include first, with the defaults of Intel's SDK. */
#pragma GCC system_header
#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 300 /* the default, which Khronos's would announce in every file */
#endif
#ifndef CL_USE_DEPRECATED_OPENCL_1_2_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS /* so that clCreateCommandQueue compiles under -Werror */
#endif
#include_next <CL/cl_version.h>
