"""What the tests of CUDA source share."""

import pytest
from operators import names

from torchbridge import Signature, Spec
from torchbridge._cuda import compiler

SIGNATURE = Signature(
    x=Spec(shape="N"),
    a=float,
    out=Spec(like="x", allocate=True),
    bias=Spec(like="x", optional=True),
)
SOURCE = "template <class T> __global__ void k(const T* x, T* out, int n, float a) {}\n"
LAUNCH = "k<dtype(x)><<<cdiv(N, 256), 256>>>(x, out, N, a)"


def define(source=SOURCE, *launches, signature=SIGNATURE, **keywords):
    decorator = signature.cuda(next(names), source, *launches or [LAUNCH], **keywords)
    return decorator(lambda x, a=2.0, bias=None: None)


def with_body(body, before=""):
    return f"{before}\n{SOURCE.replace('{}', '{ ' + body + ' }')}"


def entries(folder):
    return [one for one in folder.rglob("*") if one.is_file()]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Of an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiled(monkeypatch):
    """Gains each request that NVRTC compiles, with its result."""
    found, real = [], compiler.compile_module

    def noting(request):
        found.append((request, real(request)))
        return found[-1][1]

    monkeypatch.setattr(compiler, "compile_module", noting)
    return found
