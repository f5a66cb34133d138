"""The little that the real cuDNN wants of a machine, to plan attention for a described H100."""

from tests.gpu.stand_in.building import build

# cuDNN offers the engines that it compiles only if a driver has all these names. If that counts no
# devices, it does not load what it has compiled.
_UNCALLED = """cuCtxGetCurrent cuCtxGetLimit cuCtxPopCurrent cuCtxPushCurrent cuDeviceGet
cuGetErrorName cuGetErrorString cuKernelGetAttribute cuKernelGetFunction cuKernelSetAttribute
cuLaunchCooperativeKernel cuLaunchKernel cuLaunchKernelEx cuLibraryGetKernel cuLibraryLoadData
cuLibraryLoadFromFile cuLibraryUnload cuLinkAddData cuLinkComplete cuLinkCreate cuLinkDestroy
cuOccupancyMaxPotentialClusterSize cuStreamGetCtx"""
_DRIVER = """
int cuDeviceGetCount(int* count) { return *count = 0; }
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
""" + "".join(f"int {name}() {{ __builtin_trap(); }}" for name in _UNCALLED.split())
# Front end 1.18 checks attention against the current device, even if it is given a description.
_RUNTIME = """
struct Properties { char before[360]; int major, minor; };
int cudaGetDevice(int* device) { return *device = 0; }
int cudaGetDeviceProperties(Properties* properties, int) { *properties = {{}, 9, 0}; return 0; }
"""


def preloaded_libraries():
    """For LD_PRELOAD. Whoever then opens a library by one of these names gets ours."""
    sources = {"libcuda.so.1": _DRIVER, "libcudart.so.13": _RUNTIME}
    paths = (build(f'extern "C" {{{c}}}', f"-Wl,-soname,{name}") for name, c in sources.items())
    return " ".join(map(str, paths))
