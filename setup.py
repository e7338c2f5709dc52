"""Build the extension. csrc/target.c is compiled once for each instruction set and kind."""

import os
import platform
import runpy
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from itertools import product

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

C_FLAGS = [
    "-std=c11",
    "-O2",
    "-g0",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-wrapv",
    "-fvisibility=hidden",
    *os.environ.get("RTSIM_CFLAGS", "").split(),
]
WARNING_FLAGS = ["-Wall", "-Wextra"] + (["-Werror"] if os.environ.get("RTSIM_WERROR") else [])
INSTRUCTION_SETS = {"baseline": []}
if platform.machine().lower() in {"x86_64", "amd64"}:
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-mavx512f", "-mavx512dq", "-mfma"]
KINDS = {
    "float32": {"RT_DOUBLE": "0"},
    "float64": {"RT_DOUBLE": "1"},
    "narrow": {"RT_DOUBLE": "1", "RT_ROW_BYTES": "64"},
    "ode": {"RT_DOUBLE": "1", "RT_ROW_BYTES": "192"},
}


class BuildEveryTarget(build_ext):
    def compile_target(self, isa: str, kind: str) -> list[str]:
        return self.compiler.compile(
            ["csrc/target.c"],
            output_dir=os.path.join(self.build_temp, f"{isa}_{kind}"),
            macros=[("RT_TARGET", f"rt_{isa}_{kind}"), *KINDS[kind].items()],
            extra_postargs=C_FLAGS + WARNING_FLAGS + INSTRUCTION_SETS[isa],
        )

    def build_extension(self, ext: Extension) -> None:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            targets = product(INSTRUCTION_SETS, KINDS)
            builds = [pool.submit(self.compile_target, *target) for target in targets]
            ext.extra_objects = [name for build in builds for name in build.result()]
        ext.extra_objects += self.compiler.compile(
            ["csrc/check.c", "csrc/dispatch.c", "csrc/merge.c", "csrc/modular.c"],
            output_dir=self.build_temp,
            extra_postargs=C_FLAGS + WARNING_FLAGS,
        )
        super().build_extension(ext)


runpy.run_path("tools/list_functions.py", run_name="__main__")
kernels = Extension(
    "rtsim._engine._kernels",
    ["rtsim/_engine/_kernels.pyx"],
    include_dirs=["csrc"],
    depends=glob("csrc/**/*.[ch]", recursive=True),
    libraries=["m"],
    extra_compile_args=["-O2", "-g0"],
)
setup(
    ext_modules=cythonize([kernels], build_dir="build"),
    cmdclass={"build_ext": BuildEveryTarget},
)
