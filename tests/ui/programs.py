"""Makes the artifacts of compiled programs without the compiler."""

from perfboard.results.programs.artifacts import program_artifacts
from perfboard.results.programs.description import (
    DescribedAccess,
    DescribedDispatch,
    DescribedNest,
    DescribedNode,
    Description,
    DispatchKind,
)

_KINDS = {"matmul": DispatchKind.LIBRARY, "sort": DispatchKind.FALLBACK}


def access(kind, tensor, factor=4, index="i0", reason="the full 16 bytes"):
    return DescribedAccess(kind, tensor, index, factor, 4 * factor, reason)


def chain(*groups, offset=0, skip=False):
    """Makes a dispatch for each group of op names, each op on the one before. "matmul" and "sort" are left to torch.

    An odd `offset` narrows the load of x. With `skip`, the last dispatch also reads what the first wrote.
    """
    graph, dispatches, last = ["input x: f32[64]"], [], "x"
    for at, group in enumerate(groups):
        is_last, nodes = at == len(groups) - 1, []
        reads = ["x" if at == 0 else f"tmp{at - 1}", *["tmp0"] * (skip and is_last)]
        written = "out0" if is_last else f"tmp{at}"
        for label in group:
            value, attributes = f"v{len(graph) - 1}", f"start=[{offset}]" * (label == "slice")
            nodes.append(DescribedNode(label, value, "f32[64]", (last,), attributes))
            graph.append(str(nodes[-1]))
            last = value
        accesses = [*(access("load", name) for name in reads), access("store", written)]
        if at == 0 and offset % 2:
            accesses[0] = access("load", "x", 1, f"i0 + {offset}", f"offset {offset} is not a multiple of 2")
        kind, tensors = _KINDS.get(group[0]), (dict.fromkeys(reads, "f32[64]"), {written: "f32[64]"})
        if kind:
            dispatches.append(DescribedDispatch(group[0], kind, tuple(nodes), *tensors))
        else:
            nests = (DescribedNest({"i0": 64}, tuple(accesses)),)
            dispatches.append(DescribedDispatch(f"kernel{at}", DispatchKind.KERNEL, tuple(nodes), *tensors, nests))
    listings = {
        "graph/input": "\n".join([*graph, f"output {last}\n"]),
        "triton": "# secret_kernel\n" + "".join(f"v{n} = tl.load(p + {offset * (n == 20)})\n" for n in range(40)),
    }
    return program_artifacts(f"{len(groups)} dispatches\n", listings, Description("sm_90", tuple(dispatches), ()))
