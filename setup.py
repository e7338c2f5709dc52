"""Build the extensions. Each target.c is compiled once for each instruction set and kind."""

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
    INSTRUCTION_SETS["avx512"] = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"]
KINDS = {
    "float32": {"RT_DOUBLE": "0"},
    "float64": {"RT_DOUBLE": "1"},
    "narrow": {"RT_DOUBLE": "1", "RT_ROW_BYTES": "64"},
    "ode": {"RT_DOUBLE": "1", "RT_ROW_BYTES": "128"},
    "narrow32": {"RT_DOUBLE": "0", "RT_ROW_BYTES": "64"},
    "ode32": {"RT_DOUBLE": "0", "RT_ROW_BYTES": "128"},
}
ENCLOSURES = glob("csrc/enclosures/*.[ch]")
SHARED_KERNELS = ["csrc/ops/kernels.h", "csrc/function_list.h"]


class BuildEveryTarget(build_ext):
    def compile_target(self, source: str, isa: str, name: str, macros: dict[str, str]) -> list[str]:
        return self.compiler.compile(
            [source],
            output_dir=os.path.join(self.build_temp, name),
            macros=[("RT_TARGET", f"rt_{name}"), *macros.items()],
            extra_postargs=C_FLAGS + WARNING_FLAGS + INSTRUCTION_SETS[isa],
        )

    def build_extension(self, ext: Extension) -> None:
        if ext.name == kernels.name:
            pairs = product(INSTRUCTION_SETS, KINDS)
            targets = [("csrc/target.c", isa, f"{isa}_{kind}", KINDS[kind]) for isa, kind in pairs]
            shared = sorted(set(glob("csrc/*.c")) - {"csrc/target.c"})
        else:
            source, shared = "csrc/enclosures/target.c", []
            targets = [(source, isa, f"enclosures_{isa}", {}) for isa in INSTRUCTION_SETS]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            builds = [pool.submit(self.compile_target, *target) for target in targets]
            ext.extra_objects = [name for build in builds for name in build.result()]
        ext.extra_objects += self.compiler.compile(
            shared, output_dir=self.build_temp, extra_postargs=C_FLAGS + WARNING_FLAGS
        )
        super().build_extension(ext)


def extension(name: str, depends: list[str]) -> Extension:
    return Extension(
        f"rtsim._engine.{name}",
        [f"rtsim/_engine/{name}.pyx"],
        include_dirs=["csrc"],
        depends=depends,
        libraries=["m"],
        extra_compile_args=["-O2", "-g0"],
    )


runpy.run_path("tools/list_functions.py", run_name="__main__")
kernels = extension("_kernels", sorted({*glob("csrc/**/*.[ch]", recursive=True)} - {*ENCLOSURES}))
enclosures = extension("_enclosures", ENCLOSURES + glob("csrc/simd/*.h") + SHARED_KERNELS)
setup(
    ext_modules=cythonize([kernels, enclosures], build_dir="build"),
    cmdclass={"build_ext": BuildEveryTarget},
)
