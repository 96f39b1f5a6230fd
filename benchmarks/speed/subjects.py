"""Sets a torch function up on perfboard and on each peer, and checks what they compute.

No subject may take the weights to be frozen: perfboard and Inductor have their defaults, and the others get arguments.
"""

import functools
import importlib.metadata
import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import llvmlite.binding as llvm
import torch
from torch.utils._pytree import tree_leaves

from speed.processes import built_once
from speed.timing import Call

Inputs = Sequence[torch.Tensor]

IREE_FLAGS = ("--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu")
IREE_FLAGS += ("--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O3")
IREE_STACK = 1 << 20  # bytes for a dispatch; the models need more than it allows by default
IREE_FLAGS += (f"--iree-llvmcpu-stack-allocation-limit={IREE_STACK}",)


@dataclass(frozen=True)
class Subject:
    """Holds one compiler's version of a function. `call` uses its own inputs, and waits for the outputs."""

    call: Call
    tensors: Callable[[object], list[torch.Tensor]] = tree_leaves


def eager(function: Callable, inputs: Inputs) -> Subject:
    return Subject(functools.partial(function, *inputs))


def through_torch_compile(backend: str, function: Callable, inputs: Inputs) -> Subject:
    return eager(torch.compile(function, backend=backend, dynamic=False), inputs)


def xla(function: Callable, inputs: Inputs) -> Subject:
    jax, twin = _jax_twin(function, inputs)
    jitted, arrays = jax.jit(twin.function), [jax.numpy.array(array) for array in twin.arrays]

    def call() -> object:
        results = jitted(*arrays)
        results[0].block_until_ready()  # all outputs of a call become ready together
        return results

    return Subject(call, twin.tensors)


def iree(function: Callable, inputs: Inputs) -> Subject:
    from iree import compiler, runtime

    jax, twin = _jax_twin(function, inputs)
    text = jax.jit(twin.function, keep_unused=True).lower(*twin.arrays).as_text()
    path = built_once(
        repr([text, IREE_FLAGS, importlib.metadata.version("iree-base-compiler"), machine_key()]),
        lambda path: path.write_bytes(compiler.compile_str(text, input_type="stablehlo", extra_args=IREE_FLAGS)),
    )
    runtime.flags.parse_flags(f"--task_worker_stack_size={2 * IREE_STACK}")
    config = runtime.Config("local-task")
    module = runtime.VmModule.copy_buffer(config.vm_instance, path.read_bytes())
    context = runtime.VmContext(config.vm_instance, [*config.default_vm_modules, module])
    main, count = module.lookup_function("main"), len(twin.output_orders)
    arguments = runtime.VmVariantList(len(twin.arrays))
    for array in twin.arrays:
        arguments.push_ref(runtime.asdevicearray(config.device, array)._buffer_view)

    def call() -> object:  # without the Python that IREE's usual invoker runs for each argument and result
        context.invoke(main, arguments, results := runtime.VmVariantList(count))
        return results

    def tensors(results) -> list[torch.Tensor]:
        views = (results.get_as_object(k, runtime.HalBufferView) for k in range(count))
        return twin.tensors([runtime.DeviceArray(config.device, view).to_host() for view in views])

    return Subject(call, tensors)


PEERS = {"eager": eager, "inductor": functools.partial(through_torch_compile, "inductor"), "xla": xla, "iree": iree}


def machine_key() -> str:
    return f"{platform.machine()} {llvm.get_host_cpu_features().flatten()}"


def _jax_twin(function: Callable, inputs: Inputs):
    import jax

    from speed.to_jax import twin_of

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # handing a call to another thread only delays it
    return jax, twin_of(function, inputs)


def checked(subject: Subject, expected: Sequence[torch.Tensor], tolerance: float) -> Call:
    """Returns the subject's call, once each element is within `tolerance` times its own size plus the mean size."""
    for got, want in zip(subject.tensors(subject.call()), expected, strict=True):
        want = want.float()
        margin = tolerance * want.nan_to_num(0, 0, 0).abs_().mean().item()
        if got.shape != want.shape or not torch.allclose(got.float(), want, tolerance, margin, equal_nan=True):
            raise ValueError("its result differs from eager's")
    return subject.call


def set_up_peers(
    names: Sequence[str], function: Callable, inputs: Inputs, expected: Sequence[torch.Tensor], tolerance: float
) -> tuple[dict[str, Call], dict[str, str]]:
    """Returns the calls of the other compilers that can run the function, and why each of the rest cannot."""
    calls, failures = {}, {}
    for name in names:
        try:
            calls[name] = checked(PEERS[name](function, inputs), expected, tolerance)
        except Exception as error:
            lines = str(error).strip().splitlines() or [type(error).__name__]
            failures[name] = next((line.split("error: ")[1] for line in lines if "error: " in line), lines[0])[:160]
    return calls, failures
