#!/usr/bin/env python3
"""Exchanges tensors with PyTorch in one process, on the CPU and on a GPU if there is one.

usage: dlpack_test.py LIBDLPACK_SHIM
"""

import ctypes
import gc
import sys
import unittest
from pathlib import Path

try:
    import torch
except ImportError:
    print("Skipped: this Python has no PyTorch")
    sys.exit(77)

POINTER = ctypes.c_void_p
FRESH, USED = b"dltensor", b"used_dltensor"
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def declare(function, result, *arguments):
    function.restype, function.argtypes = result, arguments
    return function


api = ctypes.pythonapi
unwrap = declare(api.PyCapsule_GetPointer, POINTER, ctypes.py_object, ctypes.c_char_p)
rename = declare(api.PyCapsule_SetName, ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
wrap = declare(api.PyCapsule_New, ctypes.py_object, POINTER, ctypes.c_char_p, POINTER)
shim = ctypes.CDLL(str(Path(sys.argv.pop(1)).resolve()))
pass_through = declare(shim.pass_through, POINTER, POINTER)
add_to_itself = declare(shim.add_to_itself, POINTER, POINTER, POINTER)
assign = declare(shim.assign, None, POINTER, POINTER, POINTER)
bytes_in_use = declare(shim.bytes_in_use, ctypes.c_int64)


def give(tensor):
    capsule = torch.utils.dlpack.to_dlpack(tensor)
    pointer = unwrap(capsule, FRESH)
    rename(capsule, USED)
    return pointer


def take(pointer):
    return torch.from_dlpack(wrap(pointer, FRESH, None))


class Dlpack(unittest.TestCase):
    def test_every_dtype_and_view_comes_back_at_the_same_address(self):
        names = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 half bfloat16 float double"
        for device in DEVICES:
            for name in names.split():
                x = torch.arange(60, device=device).reshape(6, 10).to(getattr(torch, name))
                for view in x, x.T, x[1:, 3::2], x[2, 3], x[1].expand(4, 10):
                    back = take(pass_through(give(view)))
                    self.assertEqual(
                        (back.data_ptr(), back.stride(), back.dtype, back.device, back.tolist()),
                        (view.data_ptr(), view.stride(), view.dtype, view.device, view.tolist()),
                    )

    def test_a_result_lives_in_our_memory_until_pytorch_drops_it(self):
        for device in DEVICES:
            for dtype in torch.float32, torch.bfloat16, torch.int8:
                x = torch.arange(64 * 67, device=device).to(dtype).reshape(64, 67)[:, 3:]
                before = bytes_in_use()
                y = take(add_to_itself(give(x), None))
                self.assertTrue(torch.equal(y, x + x))
                self.assertEqual(bytes_in_use() - before, y.nbytes)
                del y
                gc.collect()
                self.assertEqual(bytes_in_use(), before)

    def test_eval_into_writes_pytorchs_memory(self):
        for device in DEVICES:
            x = torch.arange(60.0, device=device).reshape(6, 10)
            expected = x.clone()
            expected[1:, 2:7] = x[:5, :5].T
            assign(give(x[1:, 2:7]), give(x[:5, :5].T), None)
            self.assertTrue(torch.equal(x, expected))

    @unittest.skipUnless("cuda" in DEVICES, "there is no GPU")
    def test_work_is_ordered_on_pytorchs_stream_and_keeps_its_input_alive(self):
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            x = torch.ones(1 << 26, device="cuda")
            for _ in range(10):
                x = take(add_to_itself(give(x + 1), stream.cuda_stream))
            self.assertTrue(bool((x == 3070).all()))
        del x
        bytes_in_use()
        self.assertEqual(torch.cuda.memory_allocated(), 0)


if __name__ == "__main__":
    unittest.main()
