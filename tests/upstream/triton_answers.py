"""Answers questions with Triton's own code: one JSON line in, one out.

Triton aborts the process on some layouts, so each question gets a fork of its own, and one that
dies or raises answers null.
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

import triton
import triton.experimental.gluon.language
from triton._C.libtriton import gluon_ir, ir, nvidia
from triton.backends.compiler import GPUTarget
from triton.runtime.cache import triton_key


def layouts(folder, types, warps):
    """A builder, Triton's attribute for each type, and what must stay alive meanwhile."""
    context = ir.context()
    ir.load_dialects(context)
    nvidia.load_dialects(context)
    builder = gluon_ir.GluonOpBuilder(context)
    arguments = ", ".join(f"%a{i}: {text}" for i, text in enumerate(types))
    path = folder / "types.ttgir"
    path.write_text(
        "#smem = #ttg.shared_memory\n"
        f'module attributes {{"ttg.num-warps" = {warps} : i32, "ttg.num-ctas" = 1 : i32, '
        f'"ttg.threads-per-warp" = 32 : i32}} {{ tt.func @f({arguments}) {{ tt.return }} }}'
    )
    module = ir.parse_mlir_module(str(path), context)
    function = module.get_function("f")
    # Without an insertion point, Triton's counter of bank conflicts crashes.
    scratch = builder.create_module()
    kind = builder.get_function_ty([], [])
    holder = builder.get_or_insert_function(scratch, "g", kind, "public", False)
    scratch.push_back(holder)
    builder.set_insertion_point_to_start(holder.add_entry_block())
    found = [
        builder.get_gluon_layout_from_tensor(function.args(i))
        if text.startswith("tensor")
        else builder.get_gluon_layout_from_memdesc(function.args(i))
        for i, text in enumerate(types)
    ]
    return builder, [layout._to_ir(builder) for layout in found], (context, module, scratch)


def bases(folder, type, shape, warps):
    builder, (attribute,), _alive = layouts(folder, [type], warps)
    linear = builder.to_linear_layout(attribute, shape)
    if type.startswith("tensor"):
        return {"m": linear.reg_bases, "laneid": linear.lane_bases, "warpid": linear.warp_bases}
    return {"m": linear.offset_bases}


def tmem(folder, arguments, shape):
    builder, _, _alive = layouts(folder, [], 4)
    is_scales = len(arguments) == 2
    make = (
        builder.get_tensor_memory_scales_layout if is_scales else builder.get_tensor_memory_layout
    )
    linear = builder.to_linear_layout(make(*arguments), shape)
    return {"TLane": linear.rows, "TCol": linear.cols}


def ways(folder, types, shape, bits, warps):
    builder, attributes, _alive = layouts(folder, types, warps)
    return 1 + builder.get_shared_bank_conflicts(*attributes, shape, bits)


def compiled(folder, text):
    path = folder / "kernel.ttgir"
    path.write_text(text)
    os.environ["TRITON_CACHE_DIR"] = str(folder)
    os.environ["TRITON_DEFAULT_FP_FUSION"] = "1"
    capability = int(re.search(r"cuda:(\d+)", text)[1])
    kernel = triton.compile(str(path), target=GPUTarget("cuda", capability, 32))
    return {"ptx": kernel.asm["ptx"], "shared_bytes": kernel.metadata.shared}


def shared(folder, text):
    """The bytes that the allocator alone asks for, so that no unused tile is optimised away."""
    context = ir.context()
    ir.load_dialects(context)
    nvidia.load_dialects(context)
    (path := folder / "kernel.ttgir").write_text(text)
    module = ir.parse_mlir_module(str(path), context)
    module.context = context
    passes = ir.pass_manager(context)
    nvidia.passes.ttgpuir.add_allocate_shared_memory_nv(passes, 80, 80)
    passes.run(module, "allocate")
    return module.get_int_attr("ttg.shared")


QUESTIONS = {ask.__name__: ask for ask in (bases, tmem, ways, compiled, shared)}


def main():
    for line in sys.stdin.read().splitlines():
        name, arguments = json.loads(line)
        if name == "compiled":
            # Triton hashes its whole library once in a process, which takes several times as
            # long as a compilation. The forks inherit the hash.
            triton_key()
        with tempfile.TemporaryDirectory() as folder:
            answer = Path(folder, "answer")
            if (child := os.fork()) == 0:
                try:
                    os.dup2(2, 1)
                    answer.write_text(json.dumps(QUESTIONS[name](Path(folder), **arguments)))
                except Exception as error:
                    print(error, file=sys.stderr, flush=True)
                finally:
                    os._exit(0)
            os.waitpid(child, 0)
            print(answer.read_text() if answer.exists() else "null", flush=True)


if __name__ == "__main__":
    main()
