"""Runs torchbridge.testing.check, with no declaration, on torch's own functions and modules.

The examples are those of torch's test suite. A failure is a false alarm unless FINDINGS explains
it. This needs the `stress` group.
"""

import argparse
import collections
import itertools
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db

from torchbridge.testing import check

# Each was confirmed without torchbridge, the gradients by torch.autograd.gradcheck.
CAUSES = {
    "its gradient ignores the stride of a weight": "nn.BatchNorm1d",
    "its gradient is wrong where channels come last": "nn.InstanceNorm2d nn.InstanceNorm3d",
    "it ignores the stride of the last axis": (
        "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu"
    ),
    "it writes running statistics, and neither its schema nor their versions say so": (
        "native_batch_norm nn.functional.batch_norm"
    ),
    "an index that comes twice gets a gradient twice": (
        "nn.functional.max_unpool1d nn.functional.max_unpool2d nn.functional.max_unpool3d"
    ),
    "its gradient holds only for symmetric or triangular changes": (
        "cholesky_inverse linalg.cholesky linalg.cholesky_ex linalg.eigvalsh linalg.matrix_sqrth"
        " linalg.pinv.hermitian"
    ),
    "its gradient holds only after log_softmax": "nn.functional.ctc_loss nn.CTCLoss",
    "its gradient is 0 on purpose": "normal normal.number_mean",
    "it leaves its result unwritten on purpose": (
        "empty empty_like empty_permuted empty_strided new_empty new_empty_strided"
    ),
    "it depends on strides on purpose": (
        "as_strided as_strided.partial_views as_strided_copy as_strided_scatter resize_"
    ),
}
FINDINGS = {name: cause for cause, names in CAUSES.items() for name in names.split()}
Calls = Iterator[tuple[Any, tuple[Any, ...]]]


def calls_of_function(info: Any, dtype: torch.dtype) -> Calls:
    def function(first: Any, args: Any, kwargs: Any) -> Any:
        return info.op(first, *args, **kwargs)

    if dtype in info.supported_dtypes("cpu"):
        is_trained = dtype in info.supported_backward_dtypes("cpu") and info.supports_autograd
        for one in info.sample_inputs("cpu", dtype, requires_grad=is_trained):
            yield function, (one.input, one.args, one.kwargs)


def calls_of_module(info: Any, dtype: torch.dtype) -> Calls:
    def function(module: Any, args: Any, kwargs: Any) -> Any:
        return module(*args, **kwargs)

    options = {"device": "cpu", "dtype": dtype, "requires_grad": True, "training": True}
    for one in () if info.is_lazy else info.module_inputs_func(info, **options):
        made = info.module_cls(*one.constructor_input.args, **one.constructor_input.kwargs)
        yield function, (made.to(dtype), one.forward_input.args, one.forward_input.kwargs)


def verdict(calls: Calls, samples: int) -> tuple[str, str]:
    """Every other example has the function as its own reference."""
    found = list(itertools.islice(calls, 100))
    result = "skipped", "no example"
    for turn, (function, example) in enumerate(found[:: -(-len(found) // samples) or 1]):
        try:
            report = check(function, example, reference=function if turn % 2 else None)
            result = "passed", " ".join(report.ran)
        except AssertionError as error:
            return "failed", str(error)
        except ValueError as error:
            result = result if result[0] == "passed" else ("skipped", str(error))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these, such as softmax or nn.Linear")
    parser.add_argument("--every", type=int, default=1, help="take only one in so many")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--samples", type=int, default=4, help="examples for each")
    parser.add_argument("--dtype", default="float32")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    subjects: list[tuple[str, Any, Callable[..., Calls]]] = [
        *((info.full_name, info, calls_of_function) for info in op_db),
        *((info.name, info, calls_of_module) for info in module_db),
    ]
    counts = collections.Counter[str]()
    for name, info, calls_of in subjects[options.first :: options.every]:
        if options.names and name not in options.names:
            continue
        print(f"{name}: ", end="", flush=True)
        torch.manual_seed(0)
        result, text = verdict(calls_of(info, getattr(torch, options.dtype)), options.samples)
        if result == "failed" and name in FINDINGS:
            result, text = "known", FINDINGS[name]
        counts[result] += 1
        print(result, text)
    print(dict(counts))
    sys.exit("check() gave a false alarm" if counts["failed"] or not counts["passed"] else 0)


if __name__ == "__main__":
    main()
