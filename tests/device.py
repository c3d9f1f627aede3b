"""A device that computes on the CPU, and refuses what CUDA or MPS refuses.

Its tensors say that they are on `meta`, the one device besides the CPU that every build of torch has, and each wraps
a CPU tensor with the values. It finds tensors that are left on the wrong device, and says nothing of kernels or speed.
"""

from collections import Counter
from contextlib import contextmanager
from copy import deepcopy
from functools import cache

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from vitcl.models import backbone
from vitcl.system import devices

DEVICE, CPU, aten = torch.device("meta"), torch.device("cpu"), torch.ops.aten
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class Refused(RuntimeError):
    pass


class OnDevice(torch.Tensor):
    kind, is_meta = "cuda", False
    is_cuda = property(lambda self: self.kind == "cuda")
    is_mps = property(lambda self: self.kind == "mps")
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        if cls.kind == "mps" and inner.dtype == torch.float64:
            raise Refused("MPS has no float64")
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset(), "dtype": inner.dtype}
        wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape, device=DEVICE, **layout)
        wrapper.inner = inner
        return wrapper

    def __repr__(self):
        return f"OnDevice({self.inner})"

    def __deepcopy__(self, memo):
        copied = OnDevice(self.inner.clone()).requires_grad_(self.requires_grad)
        vars(copied).update({key: value for key, value in vars(self).items() if key != "inner"})
        return copied

    def __reduce_ex__(self, protocol):
        return self.inner.__reduce_ex__(protocol)

    def tolist(self):
        return self.inner.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise Refused("A tensor on a device cannot become an array")
        return self.inner.numpy(force=True)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return computed(func, args, kwargs or {})


def require_one_device(func, args, kwargs):
    if func.overloadpacket is aten.copy_:
        if args[1].is_mps and args[0].dtype == torch.float64:
            raise Refused("A copy from MPS into float64 writes nothing")
        return
    if func.overloadpacket in INDEXING and isinstance(args[0], OnDevice):
        args = [args[0], *args[2:]]  # the indices may be on the CPU
    tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor | torch.Generator)]
    elsewhere = [one for one in tensors if not isinstance(one, OnDevice)]
    written = func._schema.is_mutable and isinstance(args[0], torch.Tensor) and not isinstance(args[0], OnDevice)
    if written or any(isinstance(one, torch.Generator) or one.dim() or not one.is_cpu for one in elsewhere):
        raise Refused(f"{func} has tensors on two devices")


def computed(func, args, kwargs):
    ours = any(isinstance(one, OnDevice) for one in tree_leaves((args, kwargs)))
    if ours and not (func.overloadpacket is aten._to_copy or func.overloadpacket.__name__.endswith("_like")):
        require_one_device(func, args, kwargs)
    stays = ours if kwargs.get("device") is None else kwargs["device"] == DEVICE
    if not (ours or stays):
        return func(*args, **kwargs)
    if ours and not stays and args[0].is_mps and kwargs.get("dtype") == torch.float64:
        raise Refused("A copy from MPS into float64 writes nothing")
    if kwargs.get("generator") is not None:
        raise Refused("A CPU generator cannot draw on a device")
    plain_args, plain_kwargs = tree_map_only(OnDevice, lambda one: one.inner, (args, kwargs))
    found = func(*plain_args, **plain_kwargs | ({"device": CPU} if kwargs.get("device") else {}))
    if func.overloadpacket is aten.copy_:
        return args[0]
    if not stays or found is None:
        return found
    return return_and_correct_aliasing(func, args, kwargs, tree_map_only(torch.Tensor, OnDevice, found))


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.counts[func.overloadpacket.__name__] += OnDevice in types
        return computed(func, args, kwargs or {})


class Literals(TorchFunctionMode):
    """Makes tensors from Python values on the CPU first, since `meta` would drop the values."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.Tensor.new_tensor:
            func, args, kwargs = torch.tensor, args[1:], {"dtype": args[0].dtype, "device": args[0].device} | kwargs
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return func(*args, **kwargs | {"device": CPU}).to(DEVICE)
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], OnDevice):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.as_tensor(one) if isinstance(one, list | np.ndarray) else one for one in index)
            args = (args[0], index, *args[2:])
        return func(*args, **kwargs)


@contextmanager
def pretending(kind):
    """Within the block, `device=auto` is the test device, as `cuda` or `mps`. Yields counts of its operations."""
    loaded = backbone._network  # in a thread of its own, which the modes do not reach
    with pytest.MonkeyPatch.context() as patch, Literals(), Operations() as operations:
        patch.setattr(OnDevice, "kind", kind)
        patch.setattr(devices, "_choose_device", lambda name: CPU if name == "cpu" else DEVICE)
        patch.setattr(backbone, "_network", cache(lambda which, device: deepcopy(loaded(which, CPU)).to(device)))
        yield operations.counts
