"""Environment variables and files through which a host finds the driver, and its Makefile the SDK."""

import hashlib
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from kern2hw import cache
from kern2hw.errors import Error
from kern2hw.opencl.settings import ENVIRONMENT_VARIABLE, Settings

_SHIM = Path(__file__).with_name("shim.c")
_HEADERS = Path(__file__).with_name("headers")
_LIBRARY = "libkern2hw-opencl.so"
_LOADER = "libOpenCL.so"
_SCRIPT = '#!/bin/sh\nexec "${{KERN2HW_PYTHON:-python3}}" -Pm kern2hw.cli.{name} "$@"\n'
_SDK_PATH = "19.1/hld"  # CMake projects read the SDK's version from its path


def build_environment(settings: Settings) -> dict[str, str]:
    sdk_directory = ensure_installed()
    return {
        "OCL_ICD_VENDORS": str(sdk_directory / "vendors") + os.sep,  # some loaders need the slash
        "KERN2HW_PYTHON": sys.executable,
        ENVIRONMENT_VARIABLE: settings.to_json(),
        "PATH": os.pathsep.join([str(sdk_directory / "bin"), os.environ.get("PATH", os.defpath)]),
        "INTELFPGAOCLSDKROOT": str(sdk_directory),
        "ALTERAOCLSDKROOT": str(sdk_directory),
        "PYOPENCL_NO_CACHE": "1",  # its cache adds a random line to the source, which defeats kern2hw's
    }


def ensure_installed() -> Path:
    """Return a cache directory with the layout of Intel's SDK, creating any missing files.

    Cache paths rarely contain spaces, which make cannot handle. The shim is compiled there on first use,
    which keeps the package pure Python.
    """
    if sys.platform != "linux":
        raise Error("the OpenCL driver needs Linux; the Python API does not")
    root = cache.get_cache_directory()
    parent = Path(root, "opencl").absolute()
    files = {f"host/include/CL/{header.name}": header.read_bytes() for header in sorted(_HEADERS.iterdir())}
    files |= {f"bin/{name}": _SCRIPT.format(name=name).encode() for name in ("aoc", "aocl")}
    identity = parent, platform.machine(), platform.libc_ver(), _SHIM.read_bytes(), files
    sdk_directory = parent / hashlib.sha256(ascii(identity).encode()).hexdigest()[:16] / _SDK_PATH
    files |= {"vendors/kern2hw.icd": os.fsencode(sdk_directory / _LIBRARY) + b"\n", _LIBRARY: b""}
    for name, text in files.items():
        if not (path := sdk_directory / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(
                dir=parent
            ) as temporary_directory:  # atomic against other processes
                temporary_path = Path(temporary_directory, path.name)
                if name == _LIBRARY:
                    _compile_shim(temporary_path)
                else:
                    temporary_path.write_bytes(text)
                temporary_path.chmod(0o755)
                temporary_path.replace(path)
    return sdk_directory


def ensure_loader_linked() -> Path | None:
    """Return the SDK's library directory, with a symbolic link to the system's OpenCL loader if there is one.

    Build scripts search `aocl link-config` for `-l`, which would also match in `x86_64-linux-gnu`.
    """
    try:
        output = subprocess.run([*_get_compiler(), f"-print-file-name={_LOADER}"], capture_output=True).stdout
    except OSError:
        return None
    if not (loader := Path(os.fsdecode(output.strip()))).is_absolute():
        return None
    link = ensure_installed() / "host" / "linux64" / "lib" / _LOADER
    if link.resolve() != loader.resolve():
        link.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            dir=link.parent.parent
        ) as directory:  # atomic against other processes
            Path(directory, _LOADER).symlink_to(loader)
            Path(directory, _LOADER).replace(link)
    return link.parent


def _get_compiler() -> list[str]:
    return shlex.split(os.environ.get("KERN2HW_CC") or "cc")


def _compile_shim(library: Path) -> None:
    compiler = _get_compiler()
    try:
        command = [*compiler, "-O1", "-shared", "-fPIC", "-pthread", "-o", str(library), str(_SHIM)]
        process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise Error(
            f"the OpenCL driver is compiled on first use, and there is no '{compiler[0]}'; "
            "install GCC or Clang, or name a C compiler in KERN2HW_CC"
        ) from None
    if process.returncode:
        raise Error(f"{compiler[0]} cannot compile the OpenCL driver:\n{process.stderr.strip()}")
