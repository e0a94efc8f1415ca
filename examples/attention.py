"""Grouped attention over packed sequences of different lengths. The body is a plain reference."""

import numpy as np
import torch

from torchbridge import Signature, Spec, StridedView

signature = Signature(
    "H % G == 0",
    "0 < D <= 256",
    q=Spec(("float32", "float64"), ("T", "H", "D"), strides=(..., 1), index="int32"),
    k=Spec(like="q", shape=("T", "G", "D"), strides=(..., 1), index="int32"),
    v=Spec(like="k", strides=(..., 1), index="int32"),
    offsets=Spec("int32", ("B+1",), contiguous=True),
    scales=Spec("float32", ("B",), contiguous=True),
    out=Spec(like="q", allocate=True, restrict=True),
    log_sums=Spec("float32", ("T", "H"), allocate=True, restrict=True),
)


@signature.op("example::attention")
def attention(
    q: StridedView,
    k: StridedView,
    v: StridedView,
    offsets: StridedView,
    scales: StridedView,
    out: StridedView,
    log_sums: StridedView,
    *,
    B: int,
    H: int,
    G: int,
) -> None:
    """Sequence b has the tokens from offsets[b] to offsets[b + 1], and its own softmax scale."""
    for b in range(B):
        tokens = slice(*offsets.numpy()[b : b + 2])
        keys, values = (array.numpy()[tokens].repeat(H // G, 1) for array in (k, v))
        scores = np.einsum("thd,shd->ths", q.numpy()[tokens], keys) * scales.numpy()[b]
        log_sums.numpy()[tokens] = totals = np.logaddexp.reduce(scores, -1)
        out.numpy()[tokens] = np.einsum("ths,shd->thd", np.exp(scores - totals[..., None]), values)


def main() -> None:
    q, k, v = torch.randn(9, 4 + 2 + 2, 8).split([4, 2, 2], 1)
    offsets, scales = torch.tensor([0, 2, 3, 9], dtype=torch.int32), torch.tensor([0.5, 1, 0.25])
    out, _ = attention(q, k, v, offsets, scales)
    for start, end, scale in zip(offsets[:-1], offsets[1:], scales.tolist(), strict=True):
        heads_first = (x[start:end].transpose(0, 1) for x in (q, k, v))
        expected = torch.nn.functional.scaled_dot_product_attention(
            *heads_first, scale=scale, enable_gqa=True
        )
        torch.testing.assert_close(out[start:end], expected.transpose(0, 1))
    print("the attention agrees with torch")


if __name__ == "__main__":
    main()
