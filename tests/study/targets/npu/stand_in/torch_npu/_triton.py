"""The driver beneath the real triton-ascend 3.2.0, and the changes that make it act as a later release."""

import dataclasses
import functools
import math
import os
import subprocess
import sys
import types
from pathlib import Path

import torch

from tests.study.targets.npu.profiles import CHIP, CORES
from variants.plan import Address, Buffer, Plan

from . import _card
from ._card import RELEASE, SCENE

_first_names = {}


def _maps_blocks():
    chosen = os.environ.get("TRITON_ALL_BLOCKS_PARALLEL", "1" if RELEASE.block_mapping == "on" else "0")
    return RELEASE.block_mapping == "forced" or chosen.lower() in ("1", "true")


class _Launcher:
    def __init__(self, source, metadata):
        self._source = source
        self._hash = metadata.hash

    @functools.cached_property
    def _ttir(self):
        from triton.backends.ascend.utils import _get_triton_adapter_opt_path
        from triton.runtime.cache import get_cache_manager

        file = get_cache_manager(self._hash).get_file(f"{self._source.name}.ttir")
        flags = ("--mlir-print-op-generic", "--mlir-print-debuginfo", "--mlir-print-local-scope")
        return subprocess.check_output([_get_triton_adapter_opt_path(), file, *flags], text=True)

    def __call__(self, x, y, z, stream, function, packed, launch_metadata, on_enter, on_exit, *values):
        source, name = self._source, packed["kernel_name"]
        given = dict(zip(source.signature, values, strict=True))
        tensors = {k: v for k, v in given.items() if isinstance(v, torch.Tensor)}
        at = {k: Address(k, str(v.dtype).removeprefix("torch.")) for k, v in tensors.items()}
        buffers = tuple(Buffer(k, address.dtype, (), ()) for k, address in at.items())
        scalars = {k: v for k, v in given.items() if k not in tensors and v is not None}
        plan = Plan(source.name, "", (x, y, z), buffers, scalars, source.constants, addresses=at)
        first = _first_names.setdefault(tuple(source.signature.values()), name)
        blocks = min(x * y * z, CORES if _maps_blocks() or SCENE.get("silent_block_mapping") else math.inf)
        parameters = [each for each in source.signature if each not in source.constants]
        _card.enqueue(
            self._ttir, parameters, plan, tensors, name, first if RELEASE.shared_names else name, blocks
        )


class _Utilities:
    def get_arch(self):
        if SCENE.get("other_cann"):
            raise ImportError("npu_utils.so: undefined symbol: rtGetSocVersion")
        return CHIP

    def get_device_properties(self, device):
        return {"max_shared_mem": 1, "num_aicore": CORES // 2, "num_vectorcore": CORES}

    def load_binary(self, name, kernel, shared, device):
        return 1, 1, 0, 0


def plug_in():
    try:
        import triton
        from triton.backends import backends
        from triton.backends.ascend import utils
    except ImportError:
        return
    # Triton loads a backend's files under other names than their import paths.
    driver, compiler = backends["ascend"].driver, backends["ascend"].compiler.parse_options.__globals__
    driver.__init__.__globals__.update(NPUUtils=_Utilities, NPULauncher=_Launcher)
    driver.is_active = classmethod(lambda cls: True)
    driver.get_current_stream = lambda self, device: 0
    compiler.update(NPUUtils=_Utilities, _check_bishengir_api_change=lambda: True)
    compiler["_check_bishengir_is_regbased"] = lambda: False
    utils._is_auto_map_parallel_blocks_enabled = _maps_blocks
    _change_options(compiler)
    if RELEASE.own_compiler:
        path = str(Path(__file__).parents[1] / "packaged" / "bishengir-compile")
        compiler["_get_npucompiler_path"], utils._get_npucompiler_path = lambda: path, lambda: (path, {})
    if RELEASE.chained_errors:
        _chain_errors(triton.compiler)
    if RELEASE.own_autotuner:
        sys.modules["triton.backends.ascend.runtime"] = types.ModuleType("runtime")
        triton.autotune = _vendors_autotune
    if RELEASE.slice_home != "triton.language":
        for name in (RELEASE.slice_home.rpartition(".")[0], RELEASE.slice_home):
            home = sys.modules[name] = types.ModuleType(name)
        for name in ("extract_slice", "insert_slice", "get_element"):
            setattr(home, name, vars(triton.language).pop(name))


def _change_options(compiler):
    fields = [("enable_select_analysis", bool, RELEASE.select_analysis != "off")]
    fields += [("enable_graph_optimize", bool, True)] if RELEASE.graph_optimize else []
    if RELEASE.path_in_options:
        fields.append(("bisheng_options", str, f"-cce-link-aicore-ll-module {__file__}"))
    bases = (compiler["NPUOptions"],)
    compiler["NPUOptions"] = dataclasses.make_dataclass("Options", fields, bases=bases, frozen=True)
    if RELEASE.select_analysis == "forced":
        lower = compiler["ttir_to_linalg"]
        compiler["ttir_to_linalg"] = lambda code, metadata, *rest, **named: lower(
            code, {**metadata, "enable_select_analysis": True}, *rest, **named
        )


def _vendors_autotune(configs, key):
    """The vendor's own class, with made-up times: the last config is the fastest."""
    from triton.runtime.autotiling_tuner import AutoTilingTuner

    class Tuner(AutoTilingTuner):
        def _gen_tile_configs(self, *arguments):
            return self.user_configs or super()._gen_tile_configs(*arguments)[:2]

        def _bench(self, *arguments, config, **named):
            self.fn.run(*arguments, **named, **config.all_kwargs())
            return -self.configs.index(config)

    return lambda fn: Tuner(fn, fn.arg_names, configs, key, None, None, do_bench=lambda *_, **__: None)


def _chain_errors(package):
    compile_kernel = package.compile

    def chaining(*arguments, **named):
        try:
            return compile_kernel(*arguments, **named)
        except package.errors.MLIRCompilationError as error:
            raise error from error.__context__

    package.compile = chaining
