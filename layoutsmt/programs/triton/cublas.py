"""Stands in for Triton's binding of cuBLASLt, with which its tutorials compare their gemms."""

from collections.abc import Callable
from typing import Any, NoReturn

from triton._C.libtriton import nvidia


def redirect_cublas(refuse: Callable[[str], NoReturn]) -> None:
    class CublasLt:
        """As in the binding, `b` is given transposed: it is (N, K)."""

        def __init__(self, workspace: object) -> None:
            pass

        def matmul(self, a: Any, b: Any, c: Any) -> None:
            c.copy_(a.float() @ b.float().T)

        def gemm(self, a: Any, b: Any, c: Any, d: Any, alpha: float, beta: float) -> None:
            d.copy_(c.float().addmm(a.float(), b.float().T, alpha=alpha, beta=beta))

        def __getattr__(self, name: str) -> Callable[..., NoReturn]:
            if name.startswith("_"):
                raise AttributeError(name)
            return lambda *args, **kwargs: refuse(f"CublasLt.{name}")

    nvidia.cublas.CublasLt = CublasLt
