"""Exchanges DLPack 1.x tensors with NumPy in one process.

usage: dlpack_numpy_test.py LIBDLPACK_SHIM
"""

import ctypes
import sys
import unittest

try:
    import numpy as np
except ImportError as error:
    print(f"Skipped: {error}. scripts/setup installs it.")
    sys.exit(77)

POINTER = ctypes.c_void_p
FRESH, USED = b"dltensor_versioned", b"used_dltensor_versioned"
api, shim = ctypes.pythonapi, ctypes.PyDLL(sys.argv.pop(1))
api.PyCapsule_GetPointer.restype = shim.pass_versioned_through.restype = POINTER
api.PyCapsule_New.restype = ctypes.py_object
shim.fill_with_ones.restype = ctypes.c_bool


def give(array):
    capsule = ctypes.py_object(array.__dlpack__(max_version=(1, 0)))
    pointer = api.PyCapsule_GetPointer(capsule, FRESH)
    api.PyCapsule_SetName(capsule, USED)
    return POINTER(pointer)


class Lent:
    def __init__(self, pointer):
        self.pointer = POINTER(pointer)

    def __dlpack__(self, **_):
        return api.PyCapsule_New(self.pointer, FRESH, None)


class VersionedDlpack(unittest.TestCase):
    def test_what_comes_back_is_read_only_and_has_no_negative_stride(self):
        x = np.arange(60.0).reshape(6, 10)
        for view in x, x.T, x[::-1, 3::2]:
            back = np.from_dlpack(Lent(shim.pass_versioned_through(give(view))))
            self.assertEqual(back.tolist(), view.tolist())
            self.assertFalse(back.flags.writeable)
            self.assertGreater(min(back.strides), 0)
            self.assertEqual(np.shares_memory(back, x), min(view.strides) > 0)

    def test_only_a_writable_array_is_written(self):
        for writable in True, False:
            x = np.zeros(3, np.int16)
            x.flags.writeable = writable
            self.assertEqual(shim.fill_with_ones(give(x)), writable)
            self.assertEqual(x.tolist(), [int(writable)] * 3)


if __name__ == "__main__":
    unittest.main()
