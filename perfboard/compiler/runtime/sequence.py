"""Launches any number of CPU kernels in one native call, from a table that says where their arguments come from."""

import array
import functools
from collections.abc import Sequence
from dataclasses import dataclass

from perfboard.compiler import cache
from perfboard.compiler.cpu import jit
from perfboard.compiler.targets import CpuTarget, resolve_target

# A call gives the table's address, the threads that it may use, a zero, and addresses of its own. The table has a row
# for each kernel and ends in a zero. A row is: entry, threads, count, and that many pairs of a position in the call
# and a number to add to what stands there.
_SOURCE = """
define void @sequence(ptr %call) nounwind {
start:
  %table = load ptr, ptr %call
  %allowed.at = getelementptr i64, ptr %call, i64 1
  %allowed = load i64, ptr %allowed.at
  %stack = call ptr @llvm.stacksave.p0()
  br label %next
next:
  %row = phi ptr [%table, %start], [%after, %launch]
  %entry = load ptr, ptr %row
  %is.end = icmp eq ptr %entry, null
  br i1 %is.end, label %end, label %begin
begin:
  %wanted.at = getelementptr i64, ptr %row, i64 1
  %wanted = load i64, ptr %wanted.at
  %count.at = getelementptr i64, ptr %row, i64 2
  %count = load i64, ptr %count.at
  %pairs = getelementptr i64, ptr %row, i64 3
  %length = add i64 %count, 1
  %words = alloca i64, i64 %length
  %threads = call i64 @llvm.umin.i64(i64 %wanted, i64 %allowed)
  store i64 %threads, ptr %words
  br label %fill
fill:
  %k = phi i64 [1, %begin], [%k.next, %fill]
  %pair = phi ptr [%pairs, %begin], [%after, %fill]
  %position = load i64, ptr %pair
  %offset.at = getelementptr i64, ptr %pair, i64 1
  %offset = load i64, ptr %offset.at
  %base.at = getelementptr i64, ptr %call, i64 %position
  %base = load i64, ptr %base.at
  %word = add i64 %base, %offset
  %word.at = getelementptr i64, ptr %words, i64 %k
  store i64 %word, ptr %word.at
  %after = getelementptr i64, ptr %pair, i64 2
  %k.next = add i64 %k, 1
  %is.full = icmp eq i64 %k, %count
  br i1 %is.full, label %launch, label %fill
launch:
  call void %entry(ptr %words)
  call void @llvm.stackrestore.p0(ptr %stack)
  br label %next
end:
  ret void
}
"""

ZERO, FIRST_ADDRESS = 2, 3  # positions in a call

Word = tuple[int, int]  # a position in the call, and what is added


@dataclass(frozen=True)
class Step:
    """`words` are the kernel's, but for the first."""

    entry: int
    threads: int
    words: Sequence[Word]


def table_of(steps: Sequence[Step]) -> "array.array[int]":
    table = array.array("q")
    for step in steps:
        table.extend((step.entry, step.threads, len(step.words), *(n for word in step.words for n in word)))
    table.append(0)
    return table


@functools.cache
def launcher(is_cached: bool) -> jit.Loaded:
    host = resolve_target("host")
    assert isinstance(host, CpuTarget)

    def build() -> bytes:
        return jit.object_code(jit.optimised(_SOURCE, host), host)

    return jit.load(cache.fetch(["sequence", host.name], build, is_cached), "sequence")
